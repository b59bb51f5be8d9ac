"""The input of `freqcore bands`. Needs the extra `freqcore[plot]`."""

import io
import re
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

MAX_SIDE_LENGTH = 512
MAX_PIXEL_COUNT = 120_000_000
# An allow-list, because Pillow runs Ghostscript on PostScript content, whatever the file's suffix.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
JPEG_END_MARKER = b"\xff\xd9"
# Code points of ITU-T H.273. The primaries are BT.709, unspecified, and the two of BT.601.
SRGB_LIKE_PRIMARIES = (1, 2, 5, 6)
HDR_TRANSFER_FUNCTIONS = (16, 18)


def read_grey(path: Path) -> tuple[Tensor, int]:
    """Return the first frame and the frame count.

    The frame is upright, composited over white, grey from 0 to 1 in sRGB, and within `MAX_SIDE_LENGTH`.
    """
    try:
        image = _decode_image(path.read_bytes())
        frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a JPEG with previews.
        grey = _convert_high_bit_depth_grey(image) if image.mode[0] in "IF" else _convert_8_bit_image(image)
        with suppress(Exception):  # Damaged metadata does not affect the pixels.
            grey.getexif()[ExifTags.Base.Orientation] = image.getexif()[ExifTags.Base.Orientation]
            grey = ImageOps.exif_transpose(grey)
    except UnidentifiedImageError as error:
        raise OSError(f"cannot read the image {path}: the format is not one of {', '.join(FORMATS)}") from error
    except Exception as error:  # Pillow's decoders raise many exception types for damaged files.
        raise OSError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error
    grey.thumbnail((MAX_SIDE_LENGTH, MAX_SIDE_LENGTH), Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(grey)), frame_count


def _decode_image(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_PIXEL_COUNT:
        raise ValueError(f"{image.width}x{image.height} exceeds the limit of {MAX_PIXEL_COUNT // 10**6} megapixels")
    if image.format == "AVIF" and not image.info.get("icc_profile"):
        _check_colour_code_points(data)
    try:
        image.load()
    except OSError:
        if image.format != "JPEG":
            raise
        # If only the end marker is missing, bytes inserted before it do not change the pixels.
        image, padded = (Image.open(io.BytesIO(data + filler + JPEG_END_MARKER)) for filler in (b"", b"\x55" * 256))
        if image.tobytes() != padded.tobytes():
            raise
    return image


def _check_colour_code_points(data: bytes) -> None:
    """Reject an AVIF whose colours Pillow would misread, because it ignores the `nclx` box."""
    if match := re.search(rb"colrnclx(.{4})", data, re.DOTALL):
        primaries, transfer_function = struct.unpack(">HH", match[1])
        if primaries not in SRGB_LIKE_PRIMARIES or transfer_function in HDR_TRANSFER_FUNCTIONS:
            raise ValueError("HDR and wide-gamut AVIF are not supported: export the image as sRGB")


def _convert_high_bit_depth_grey(image: Image.Image) -> Image.Image:
    """Map the range of a 16-bit or 32-bit grey image to [0, 1]."""
    values, tags = np.nan_to_num(np.asarray(image, np.float32)), getattr(image, "tag_v2", {})
    bit_depth = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    if image.mode == "F" or bit_depth == 32:  # No fixed range: use [0, 1], or the data's range if that is wider.
        black, white = min(float(values.min()), 0), max(float(values.max()), 1)
    else:
        is_signed = tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 2
        black = -(2 ** (bit_depth - 1)) if is_signed else 0
        white = black + 2**bit_depth - 1
    grey = (values - black) / (white - black)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # WhiteIsZero
        grey = 1 - grey
    grey[values == image.info.get("transparency")] = 1
    return Image.fromarray(grey)


def _convert_8_bit_image(image: Image.Image) -> Image.Image:
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = image.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
    if profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):  # Viewers ignore a damaged profile too.
            srgb_profile = ImageCms.createProfile("sRGB")
            colours = ImageCms.buildTransform(io.BytesIO(profile), srgb_profile, colours.mode, "RGB").apply(colours)
    colours = colours.convert("RGB")
    if alpha is not None:
        colours = Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)
    return Image.fromarray(np.asarray(colours.convert("F")) / 255)
