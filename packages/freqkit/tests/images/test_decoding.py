"""Formats, modes, orientations and transparency in the image reader, and its errors."""

import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import EpsImagePlugin, Image, ImageFile, ImageOps

from block_image import GREY_PIXELS, RGB_IMAGE, RGB_PIXELS, compute_mean_error
from freqkit.errors import UserError
from freqkit.images import MAX_PIXELS, ensure_rgb, read_image, to_rgb
from image_files import encode, encode_integer_tiff, encode_with_code_points
from runs import create_image


def create_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def encode_png(width, height, depth, colour_type, rows=b"", extra=()):
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)), *extra]
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    packed = (struct.pack(">I", len(d)) + k + d + struct.pack(">I", zlib.crc32(k + d)) for k, d in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def encode_16_bit_png(values, colour_type, extra=()):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return encode_png(*values.shape[1::-1], 16, colour_type, rows, extra)


# What a camera stores for each orientation, from the table in the EXIF standard.
PIXELS_BY_ORIENTATION = {
    1: RGB_PIXELS,
    2: RGB_PIXELS[:, ::-1],
    3: RGB_PIXELS[::-1, ::-1],
    4: RGB_PIXELS[::-1],
    5: RGB_PIXELS.swapaxes(0, 1),
    6: np.rot90(RGB_PIXELS),
    7: RGB_PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB_PIXELS, -1),
}
GREY_16_BIT_PIXELS = GREY_PIXELS.astype(np.uint16) * 257


@pytest.mark.parametrize(
    ("format", "options", "tolerance"),
    [
        *[(format, {}, 0) for format in ("PNG", "BMP", "TIFF", "PPM", "GIF", "JPEG2000")],
        ("TIFF", {"compression": "tiff_lzw"}, 0),
        ("TIFF", {"compression": "jpeg"}, 3),
        ("WEBP", {"lossless": True}, 0),
        ("WEBP", {}, 4),
        ("AVIF", {}, 4),
        ("JPEG", {"quality": 95}, 3),
        ("JPEG", {"quality": 95, "progressive": True}, 3),
        ("JPEG", {"quality": 95, "keep_rgb": True}, 3),
    ],
)
def test_format_is_detected_from_content(tmp_path, format, options, tolerance):
    path = tmp_path / "été à la plage.JPG"
    path.write_bytes(encode(RGB_IMAGE, format, **options))
    assert compute_mean_error(read_image(path), RGB_PIXELS) <= tolerance
    assert read_image(str(path)) == read_image(path.read_bytes())


@pytest.mark.parametrize("orientation", PIXELS_BY_ORIENTATION)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_orientation_is_applied_once(format, orientation):
    pillow_heif.register_heif_opener()
    data = encode(Image.fromarray(PIXELS_BY_ORIENTATION[orientation]), format, exif=create_exif(orientation))
    for image in read_image(data), to_rgb(Image.open(io.BytesIO(data))):
        assert compute_mean_error(image, RGB_PIXELS) < 5
        assert to_rgb(image) == image
        assert read_image(encode(image, "PNG")) == image


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [{"exif": create_exif(0)}, {"exif": create_exif(6)[:17]}, {"exif": b"Exif\0\0junk"}, {"icc_profile": b"junk"}],
)
def test_damaged_metadata_is_ignored_without_warnings(options):
    assert compute_mean_error(read_image(encode(RGB_IMAGE, "JPEG", quality=95, **options)), RGB_PIXELS) < 3


def test_png_with_megabytes_of_metadata_is_decoded():
    history = b"zTXt", b"History\0\0" + zlib.compress(b"a" * 3_000_000)
    assert compute_mean_error(read_image(encode_16_bit_png(GREY_16_BIT_PIXELS, 0, [history])), GREY_PIXELS) == 0


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encode(Image.fromarray(GREY_PIXELS), "JPEG", quality=100), GREY_PIXELS),
        (encode(Image.fromarray(GREY_PIXELS > 100), "PNG"), (GREY_PIXELS > 100) * 255),
        (encode(RGB_IMAGE.quantize(6), "PNG"), RGB_PIXELS),
        (encode(RGB_IMAGE.convert("CMYK"), "JPEG", quality=100), RGB_PIXELS),
        (encode(RGB_IMAGE.convert("CMYK"), "TIFF"), RGB_PIXELS),
        (encode(RGB_IMAGE.convert("LAB"), "TIFF"), RGB_PIXELS),
        (encode_16_bit_png(GREY_16_BIT_PIXELS, 0), GREY_PIXELS),
        (encode_16_bit_png(RGB_PIXELS.astype(np.uint16) * 257, 2), RGB_PIXELS),
        (encode_16_bit_png(GREY_16_BIT_PIXELS // 100, 0), GREY_PIXELS / 100),
        (encode(Image.fromarray(GREY_16_BIT_PIXELS), "TIFF"), GREY_PIXELS),
        (encode(Image.fromarray(GREY_16_BIT_PIXELS.astype(">u2")), "TIFF"), GREY_PIXELS),
        (encode(Image.fromarray(~GREY_16_BIT_PIXELS), "TIFF", tiffinfo={262: 0}), GREY_PIXELS),
        (b"P5 96 64 1023\n" + (GREY_PIXELS * (1023 / 255)).round().astype(">u2").tobytes(), GREY_PIXELS),
        (encode(Image.fromarray(GREY_PIXELS / np.float32(255)), "TIFF"), GREY_PIXELS),
        (encode(Image.fromarray(GREY_PIXELS.astype(np.float32)), "TIFF"), GREY_PIXELS),
        (encode(Image.fromarray(GREY_PIXELS.astype(np.int32)), "TIFF"), GREY_PIXELS),
    ],
    ids=[
        *("grey", "1-bit", "palette", "cmyk-jpeg", "cmyk-tiff", "lab", "grey16", "rgb16", "dark16", "tiff16"),
        *("big-endian", "white-is-zero", "10-bit", "float-to-1", "float-to-255", "bytes-in-int32"),
    ],
)
def test_modes_and_bit_depths_are_converted(data, expected):
    assert compute_mean_error(read_image(data), expected) < 1


@pytest.mark.parametrize(
    ("colours", "format"), [(RGB_PIXELS, "PNG"), (RGB_PIXELS, "TIFF"), (RGB_PIXELS, "WEBP"), (GREY_PIXELS, "PNG")]
)
def test_alpha_is_composited_on_white(colours, format):
    alpha = np.broadcast_to(np.linspace(0, 255, 96).astype(np.uint8), GREY_PIXELS.shape)
    data = encode(Image.fromarray(np.dstack([colours, alpha])), format, lossless=True)
    opacity = alpha[..., None] / 255
    assert (
        compute_mean_error(read_image(data), np.atleast_3d(colours) * opacity + np.full(3, 255) * (1 - opacity)) < 0.5
    )


def test_a_transparent_colour_becomes_white():
    palette, is_transparent = RGB_IMAGE.quantize(6), GREY_PIXELS == 200
    for data, colours in [
        (encode(palette, "GIF", transparency=palette.getpixel((0, 0))), RGB_PIXELS),
        (encode(palette, "PNG", transparency=palette.getpixel((0, 0))), RGB_PIXELS),
        (encode(RGB_IMAGE, "PNG", transparency=(200, 60, 50)), RGB_PIXELS),
        (encode(Image.fromarray(GREY_PIXELS), "PNG", transparency=200), GREY_PIXELS),
        (encode_16_bit_png(GREY_16_BIT_PIXELS, 0, [(b"tRNS", struct.pack(">H", 200 * 257))]), GREY_PIXELS),
    ]:
        expected = colours.copy()
        expected[is_transparent] = 255
        assert compute_mean_error(read_image(data), expected) == 0


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO", "AVIF"])
def test_first_frame_of_an_animation_is_returned(format):
    data = encode(RGB_IMAGE, format, save_all=True, append_images=[Image.fromarray(~RGB_PIXELS)])
    assert compute_mean_error(read_image(data), RGB_PIXELS) < 5


def test_a_jpeg_decodes_at_reduced_scale_but_never_below_min_side():
    data = encode(
        Image.fromarray(PIXELS_BY_ORIENTATION[6].repeat(8, 0).repeat(8, 1)), "JPEG", quality=95, exif=create_exif(6)
    )
    assert compute_mean_error(read_image(data, min_side=64), RGB_PIXELS) < 3
    assert [read_image(data, min_side=length).height for length in (65, 256, 257, 9999)] == [128, 256, 512, 512]


def test_to_rgb_does_not_modify_its_input():
    image = Image.open(io.BytesIO(encode(RGB_IMAGE, "PNG", dpi=(72, 72))))
    to_rgb(image).paste("red", (0, 0, 96, 64))
    assert compute_mean_error(image, RGB_PIXELS) == 0 and "dpi" in image.info


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "no such file"),
        (b"", "not an image"),
        (b"<html>404</html>", "not an image"),
        (encode(RGB_IMAGE, "JPEG")[:-200], "truncated"),
        (encode(RGB_IMAGE, "PNG")[:-60], "truncated"),
        (encode(RGB_IMAGE, "WEBP")[:-60], "truncated"),
        (
            encode_png(MAX_PIXELS // 10_000 + 1, 10_000, 8, 2),
            "too many pixels",
        ),  # has no pixel data, so it was not decoded
        (encode_png(100_000, 100_000, 8, 2), "too many pixels"),
    ],
    ids=[
        "missing",
        "empty",
        "text",
        "truncated-jpeg",
        "truncated-png",
        "truncated-webp",
        "over-max-pixels",
        "over-pillow-limit",
    ],
)
def test_error_names_the_file_and_the_cause(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(UserError, match=rf"^[^\n]*bad\.jpg: {cause}[^\n]*$"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.filterwarnings("error")
def test_a_hundred_megapixels_are_read_without_a_warning():
    data = encode(Image.new("L", (10_000, 10_000), 77), "JPEG")
    assert compute_mean_error(read_image(data, min_side=1250), np.full((1250, 1250), 77)) <= 1


def test_postscript_never_reaches_ghostscript(monkeypatch):
    calls = []
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *arguments: calls.append(arguments))
    with pytest.raises(UserError, match="not an image"):
        read_image(encode(RGB_IMAGE, "EPS"))
    assert not calls


def test_heic_error_names_the_missing_extra(monkeypatch):
    pillow_heif.register_heif_opener()
    data = encode(RGB_IMAGE, "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"freqkit\[heic\]"):
        read_image(data)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_damaged_byte_gives_an_image_or_a_one_line_error(format, relative_offset, value):
    data = bytearray(encode(RGB_IMAGE, format))
    data[int(relative_offset * len(data))] = value
    try:
        assert read_image(bytes(data)).mode == "RGB"
    except UserError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (create_image(160, 120), {}),
        (create_image(160, 120), {"progressive": True}),
        (create_image(160, 120), {"restart_marker_blocks": 1}),
        (Image.new("L", (640, 480), 128), {}),
        (Image.new("L", (640, 480), 128), {"restart_marker_blocks": 1}),
    ],
    ids=["baseline", "progressive", "restart-markers", "flat", "flat-restart-markers"],
)
def test_truncated_jpeg_is_accepted_only_if_all_pixels_are_present(image, options):
    data = encode(image, "JPEG", quality=95, **options)
    for missing_count in 1, 2:
        assert read_image(data[:-missing_count]) == read_image(data)
        assert read_image(data[:-missing_count], min_side=30) == read_image(data, min_side=30)
    for offset in range(8):
        with pytest.raises(UserError, match="truncated or damaged"):
            read_image(data[: len(data) * 2 // 3 + offset])
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int32", "uint32"])
def test_an_integer_tiff_spans_its_full_range(dtype):
    ramp = np.linspace(np.iinfo(dtype).min, np.iinfo(dtype).max, 5).round().astype(dtype)
    actual = np.asarray(read_image(encode_integer_tiff(ramp[None])))[0, :, 0]
    assert actual.tolist() == pytest.approx([0, 64, 128, 191, 255], abs=0 if dtype == "int16" else 1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([-1, 0.5, 1], [0, 191, 255]), ([-9999, np.nan, 0.2, np.inf], [0, 0, 51, 255]), ([-0.01, 1.01], [0, 255])],
    ids=["signed", "missing-data", "overshoot"],
)
def test_a_float_tiff_is_scaled_from_the_range_that_fits(values, expected):
    data = encode(Image.fromarray(np.array([values], np.float32)), "TIFF")
    assert np.asarray(read_image(data))[0, :, 0].tolist() == expected


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_animation_logs_one_warning(tmp_path, caplog, format):
    (tmp_path / "still").write_bytes(encode(create_image(32, 32), format))
    (tmp_path / "animated").write_bytes(
        encode(create_image(32, 32), format, save_all=True, append_images=[create_image(32, 32, 1)])
    )
    for name in "still", "animated", "animated":
        read_image(tmp_path / name)
    expected = [f"{tmp_path / 'animated'} has several frames: only its first frame is used"]
    assert caplog.messages == ([] if format == "MPO" else expected)


def test_orientation_is_applied_where_exif_transpose_raises():
    entries = struct.pack("<HHIH2x", 0x0112, 3, 1, 6) + struct.pack(
        "<HHI4s", 0x011A, 2, 3, b"72"
    )  # XResolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    data = encode(Image.fromarray(PIXELS_BY_ORIENTATION[6]), "JPEG", quality=95, exif=exif, dpi=(72, 72))
    assert compute_mean_error(read_image(data), RGB_PIXELS) < 3
    with pytest.raises(TypeError):  # Once Pillow accepts this file, `to_rgb` can use its function.
        ImageOps.exif_transpose(Image.open(io.BytesIO(data)))


def test_ensure_rgb_skips_only_images_that_are_already_converted():
    decoded = read_image(encode(RGB_IMAGE, "PNG"))
    assert ensure_rgb(decoded) is decoded
    rotated, keyed = RGB_IMAGE.copy(), RGB_IMAGE.copy()
    rotated.getexif()[0x0112] = 6
    keyed.info["transparency"] = (200, 60, 50)
    wide_gamut = encode_with_code_points(RGB_IMAGE, "PNG", 9, 13)
    for image in rotated, keyed, RGB_IMAGE.convert("L"):
        assert ensure_rgb(image) == to_rgb(image) != image
    assert ensure_rgb(Image.open(io.BytesIO(wide_gamut))) == read_image(wide_gamut) != RGB_IMAGE
