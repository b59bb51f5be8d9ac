"""Conversion to sRGB from ICC profiles and CICP code points."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from block_image import GREY_PIXELS, RGB_IMAGE, RGB_PIXELS, compute_mean_error
from freqkit.errors import UserError
from freqkit.images import read_image, to_rgb
from freqkit.images.color_spaces import _create_profile
from image_files import BT2020_TO_SRGB, P3_TO_SRGB, encode, encode_with_code_points
from runs import create_image

# Linear RGB to XYZ under D50, as ICC profiles store it.
SRGB_TO_XYZ = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
ADOBE_RGB_TO_XYZ = np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]])


def create_icc_profile(gamma, primaries=None):
    """Return a minimal ICC profile: RGB with `primaries`, or else greyscale."""

    def encode_xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))

    white, curve = encode_xyz((0.9642, 1, 0.8249)), b"curv\0\0\0\0" + struct.pack(">IHxx", 1, round(gamma * 256))
    tags = {b"wtpt": white, b"kTRC": curve}
    if primaries is not None:
        tags = {b"wtpt": white, b"rTRC": curve, b"gTRC": curve, b"bTRC": curve}
        tags |= dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(encode_xyz, primaries.T), strict=True))
    table, offset = b"", 132 + 12 * len(tags)
    for name, data in tags.items():
        table, offset = table + name + struct.pack(">II", offset, len(data)), offset + len(data)
    space = b"GRAY" if primaries is None else b"RGB "
    header = struct.pack(">I4xI4s4s4s12x4s28x12s48x", offset, 0x2100000, b"mntr", space, b"XYZ ", b"acsp", white[8:])
    return header + struct.pack(">I", len(tags)) + table + b"".join(tags.values())


def encode_srgb(linear):
    linear = linear.clip(0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


COLOR = np.array([200, 60, 40])


def decode_srgb(levels):
    return np.where(levels <= 10, levels / 255 / 12.92, ((levels / 255 + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_wide_gamut_profile_is_converted_to_srgb(mode):
    expected = encode_srgb((RGB_PIXELS / 255) ** 2.2 @ (np.linalg.inv(SRGB_TO_XYZ) @ ADOBE_RGB_TO_XYZ).T)
    image = RGB_IMAGE.quantize(6) if mode == "P" else RGB_IMAGE.convert(mode)
    assert compute_mean_error(RGB_IMAGE, expected) > 5
    assert (
        compute_mean_error(
            read_image(encode(image, "PNG", icc_profile=create_icc_profile(2.2, ADOBE_RGB_TO_XYZ))), expected
        )
        < 1
    )


def test_grey_profile_is_applied_only_to_grey_images():
    linear = create_icc_profile(1.0)
    assert (
        compute_mean_error(
            read_image(encode(Image.fromarray(GREY_PIXELS), "PNG", icc_profile=linear)), encode_srgb(GREY_PIXELS / 255)
        )
        < 1
    )
    assert compute_mean_error(read_image(encode(RGB_IMAGE, "PNG", icc_profile=linear)), RGB_PIXELS) == 0


@pytest.mark.parametrize("format", ["AVIF", "HEIF", "PNG"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "to_srgb"),
    [(9, 13, BT2020_TO_SRGB), (9, 14, BT2020_TO_SRGB), (12, 13, P3_TO_SRGB), (1, 8, np.eye(3)), (2, 2, np.eye(3))],
    ids=["bt2020", "bt2020-curve", "display-p3", "linear", "unspecified"],
)
def test_code_points_are_converted_to_srgb(format, primaries, transfer, to_srgb):
    linear = np.linalg.solve(to_srgb, decode_srgb(COLOR))
    stored = (255 * linear if transfer == 8 else encode_srgb(linear)).round().astype(int)
    data = encode_with_code_points(Image.new("RGB", (64, 64), tuple(stored)), format, primaries, transfer)
    tolerance = 8 if transfer == 8 else 3  # One linear level spans several sRGB levels in the shadows.
    assert np.abs(np.asarray(read_image(data)) - COLOR).max() <= tolerance
    if format != "HEIF":
        assert to_rgb(Image.open(io.BytesIO(data))) == read_image(data)


@pytest.mark.parametrize("format", ["AVIF", "HEIF", "PNG"])
@pytest.mark.parametrize(("transfer", "cause"), [(16, r"HDR image \(PQ"), (18, r"HDR image \(HLG"), (9, "unsupported")])
def test_hdr_is_refused(format, transfer, cause):
    with pytest.raises(UserError, match=rf"^phone: {cause}[^\n]*$"):
        read_image(encode_with_code_points(create_image(64, 64), format, 9, transfer), name="phone")


def test_a_png_keeps_a_profile_above_pillows_limit():
    profile = _create_profile(9, 13)
    expected, actual = (
        read_image(encode(create_image(8, 8), "PNG", icc_profile=profile + bytes(padding)))
        for padding in (0, 2 * PngImagePlugin.MAX_TEXT_CHUNK)
    )
    assert actual == expected != create_image(8, 8)
