"""Encoders for image files that Pillow does not write by default."""

import io
import struct

import numpy as np
from PIL import PngImagePlugin

# Between linear RGB spaces, as ITU-R BT.2407 and SMPTE EG 432-1 imply.
BT2020_TO_SRGB = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]])


def encode(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def encode_with_code_points(image, format, primaries, transfer):
    """Return an AVIF, HEIF or PNG file that names its colour space by CICP code points."""
    if format == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return encode(image, format, pnginfo=chunks)
    if format == "AVIF":
        head, tail = encode(image, format, quality=100, subsampling="4:4:4").split(b"colrnclx")
        return head + b"colrnclx" + struct.pack(">HH", primaries, transfer) + tail[4:]
    import pillow_heif

    file, options = io.BytesIO(), {"color_primaries": primaries, "transfer_characteristics": transfer}
    pillow_heif.from_pillow(image).save(
        file, quality=-1, chroma=444, matrix_coefficients=6, full_range_flag=1, **options
    )
    return file.getvalue()


def encode_integer_tiff(values):
    """Return an uncompressed grey TIFF of the `(H, W)` array `values`, in its own integer type."""
    (height, width), sample_format = values.shape, 2 if values.dtype.kind == "i" else 1
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 262: 1, 273: 8, 279: values.nbytes, 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    pixels = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return struct.pack("<4sI", b"II*\0", 8 + len(pixels)) + pixels + struct.pack("<H", len(tags)) + entries + bytes(4)
