"""Conversion to sRGB, from an ICC profile or from the code points (CICP) of ITU-T H.273. Uses LittleCMS."""

import io
import struct
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from freqkit.errors import UserError

CodePoints = tuple[int, int]
"""The colour primaries and the transfer characteristics."""

_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
_BT709 = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65)
_SMPTE_170 = ((0.630, 0.340), (0.310, 0.595), (0.155, 0.070), _D65)
_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
# The (x, y) of red, green, blue and white. Codes 0 and 2 are reserved and unspecified.
_CHROMATICITIES = {
    **dict.fromkeys((0, 1, 2), _BT709),
    4: ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), _ILLUMINANT_C),
    5: ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060), _D65),
    **dict.fromkeys((6, 7), _SMPTE_170),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    11: (*_P3, (0.314, 0.351)),
    12: (*_P3, _D65),
}
# (g, a, b, c, d) of ICC's parametric curve: (a x + b)^g from d up, and c x below.
_SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
_CURVES = {
    **dict.fromkeys((0, 1, 2, 6, 13, 14, 15), _SRGB_CURVE),  # Browsers show BT.709's and BT.2020's as sRGB's.
    **{code: (gamma, 1.0, 0.0, 0.0, 0.0) for code, gamma in ((4, 2.2), (5, 2.8), (8, 1.0))},
}
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
_D50_XYZ = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def convert_to_srgb(image: Image.Image, profile: bytes | None, code_points: CodePoints | None) -> Image.Image:
    """Return an RGB image in sRGB. `code_points` take precedence over `profile`."""
    if code_points:
        image, profile = image.convert("RGB"), _create_profile(*code_points)
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _create_transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def _create_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if the profile is damaged, is for another mode, or is sRGB already (as most are)."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"), int)
    return transform if np.abs(change).max() > 1 else None


@lru_cache(maxsize=32)
def _create_profile(primaries: int, transfer: int) -> bytes:
    """Return the ICC matrix profile that the code points describe."""
    if transfer in _HDR_TRANSFERS:
        raise UserError(f"HDR image ({_HDR_TRANSFERS[transfer]} transfer function): export it as SDR first")
    if primaries not in _CHROMATICITIES or transfer not in _CURVES:
        raise UserError(f"unsupported colour space (CICP primaries {primaries}, transfer {transfer}): export as sRGB")
    curve = b"para" + struct.pack(">4xH2x", 3) + _pack_fixed_point(np.array(_CURVES[transfer]))
    colors = zip((b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt"), (*_compute_xyz_matrix(primaries).T, _D50_XYZ), strict=True)
    tags = {name: b"XYZ \0\0\0\0" + _pack_fixed_point(xyz) for name, xyz in colors}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    table, offset = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table, offset = table + struct.pack(">4sII", name, offset, len(data)), offset + len(data)
    fields = offset, 0x04000000, b"mntrRGB XYZ ", b"acsp", _pack_fixed_point(_D50_XYZ)
    return struct.pack(">I4xI12s12x4s28x12s48x", *fields) + table + b"".join(tags.values())


def _compute_xyz_matrix(primaries: int) -> NDArray[np.float64]:
    """Return the matrix from linear RGB to XYZ, adapted to D50 as ICC requires."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in _CHROMATICITIES[primaries]]).T
    colors, white = xyz[:, :3], xyz[:, 3]
    adaptation = np.linalg.inv(_BRADFORD) @ np.diag(_BRADFORD @ _D50_XYZ / (_BRADFORD @ white)) @ _BRADFORD
    return adaptation @ (colors * np.linalg.solve(colors, white))


def _pack_fixed_point(values: NDArray[np.float64]) -> bytes:
    return (values * 65536).round().astype(">i4").tobytes()
