"""The image reader, which converts every supported file to upright 8-bit sRGB. Imports no torch."""

import io
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from freqkit.errors import UserError, get_first_line
from freqkit.filesystem import expand_path
from freqkit.images.color_spaces import convert_to_srgb
from freqkit.images.pillow_workarounds import (
    PNG_SIGNATURE,
    open_png_with_large_metadata,
    read_code_points,
    restore_jpeg_end_marker,
)
from freqkit.images.warning_filters import ThreadWarningFilter

logger = logging.getLogger(__name__)

MAX_PIXELS = 120_000_000  # above the 102 and 108 megapixel cameras

# An allow-list, because Pillow runs Ghostscript on PostScript content, regardless of the suffix.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# `ImageOps.exif_transpose` serializes the EXIF data again, and raises if any other tag has an unexpected type.
_TRANSPOSITIONS_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIGNED_INTEGER_FORMAT = 2  # a value of TIFF's SampleFormat
_IGNORE_PILLOW_WARNINGS = ThreadWarningFilter("PIL")  # about malformed metadata and Pillow's own pixel limit


def read_image(
    file: str | Path | bytes,
    *,
    min_side: int | None = None,
    name: str | None = None,
    keep_alpha: bool = False,
    on_animation: Callable[[str], None] | None = None,
) -> Image.Image:
    """Decode an image, or the first frame of an animation, and convert it as `to_rgb` does.

    Args:
        file: A path, or the bytes of a file. The content determines the format, not the suffix.
        min_side: Lets a JPEG decode at 1/2, 1/4 or 1/8 scale, if its short side keeps at least this length.
        name: The name of the file in messages; by default, its path.
        keep_alpha: Return RGBA if the file has transparency.
        on_animation: Called with `name` if the file has more frames. By default, a warning is logged once per file.

    Raises:
        UserError: The file is missing, not an image, damaged, HDR, or larger than `MAX_PIXELS`.

    Examples:
        >>> image = read_image(b"P5 2 1 255 " + bytes([0, 255]))  # A greyscale PGM file.
        >>> image.mode, image.size
        ('RGB', (2, 1))
    """
    name = name or ("image data" if isinstance(file, bytes) else str(file))
    try:
        with (
            io.BytesIO(file) if isinstance(file, bytes) else expand_path(file).open("rb") as stream,
            _IGNORE_PILLOW_WARNINGS,
        ):
            image, is_animated = _decode_stream(stream, min_side, keep_alpha)
        if is_animated and on_animation:
            on_animation(name)
        elif is_animated:
            _log_animation_warning(
                name, hash(file) if isinstance(file, bytes) else expand_path(file).stat().st_mtime_ns
            )
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types for damaged files
        raise UserError(f"{name}: {_describe_error(error)}") from error
    return image


def to_rgb(image: Image.Image, keep_alpha: bool = False) -> Image.Image:
    """Return a copy of `image` in 8-bit sRGB, with its EXIF orientation applied and without metadata.

    Args:
        image: A PIL image of any mode.
        keep_alpha: Return RGBA if `image` has transparency. By default, it is composited on white.

    Examples:
        >>> to_rgb(Image.new("RGBA", (1, 1), (0, 0, 0, 0))).getpixel((0, 0))
        (255, 255, 255)
    """
    code_points = read_code_points(image)
    image.load()  # before the orientation is read, because loading a TIFF applies its orientation
    transposition, profile = _get_transposition(image), image.info.get("icc_profile")
    image, alpha = _split_alpha(_to_8_bits(image))
    image = convert_to_srgb(image, profile, code_points)
    if alpha is not None:
        # Even if alpha is kept, the colours of invisible pixels must not reach a network.
        image = Image.composite(
            image, Image.new("RGB", image.size, "white"), alpha.point([0] + [255] * 255) if keep_alpha else alpha
        )
        if keep_alpha:
            image.putalpha(alpha)
    image = image.copy() if transposition is None else image.transpose(transposition)
    image.info = {}
    return image


def ensure_rgb(image: Image.Image) -> Image.Image:
    """Return `image` itself if `to_rgb` would only copy it, and otherwise `to_rgb(image)`."""
    # An image that was opened from a file can have metadata outside `info`.
    is_converted = image.mode == "RGB" and image.format is None and not image.info and not image.getexif()
    return image if is_converted else to_rgb(image)


def has_image_content(path: Path) -> bool:
    """Return whether the file at `path` starts with the header of a supported image format."""
    with suppress(Exception), path.open("rb") as stream, _IGNORE_PILLOW_WARNINGS:
        return _open_image(stream).format is not None
    return False


def _decode_stream(stream: IO[bytes], min_side: int | None, keep_alpha: bool) -> tuple[Image.Image, bool]:
    """Return the first frame, and whether there are more."""

    def convert_frame(image: Image.Image) -> tuple[Image.Image, bool]:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if min_side:
            image.draft(None, (min_side, min_side))
        return to_rgb(image, keep_alpha), _is_animated(image)

    image = None
    try:
        return convert_frame(image := _open_image(stream))
    except ValueError:
        stream.seek(0)
        if stream.read(len(PNG_SIGNATURE)) != PNG_SIGNATURE:
            raise
        return convert_frame(open_png_with_large_metadata(stream))
    except OSError:
        stream.seek(0)
        if image is None or image.format != "JPEG" or not (data := restore_jpeg_end_marker(stream.read())):
            raise
        return convert_frame(_open_image(io.BytesIO(data)))


def _open_image(stream: IO[bytes]) -> Image.Image:
    try:
        return Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        stream.seek(8)
        if stream.read(4) not in _HEIC_BRANDS:
            raise
    try:
        import pillow_heif
    except ImportError:
        raise UserError("HEIC needs the extra freqkit[heic]: pip install pillow-heif") from None
    stream.seek(0)
    return pillow_heif.HeifImageFile(stream)  # Registering the plugin would change the host program's Pillow.


def _is_animated(image: Image.Image) -> bool:
    with suppress(Exception):  # a damaged second frame does not affect the first
        # The other frames of a camera's MPO are previews, depth maps and gain maps.
        return image.format != "MPO" and getattr(image, "is_animated", False)
    return True


@lru_cache(maxsize=256)
def _log_animation_warning(name: str, revision: int) -> None:
    """Log once for each `name` and `revision`, because a command may read a file more than once."""
    logger.warning("%s has several frames: only its first frame is used", name)


def _describe_error(error: Exception) -> str:
    match error:
        case UserError():
            return str(error)
        case FileNotFoundError():
            return "no such file"
        case UnidentifiedImageError():
            return "not an image (JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP, TIFF, PPM or JPEG 2000)"
        case Image.DecompressionBombError():
            return f"too many pixels: the limit is {MAX_PIXELS // 10**6} megapixels"
        case OSError(strerror=str(reason)):
            return reason.lower()
    return f"truncated or damaged image ({get_first_line(error)})"


def _get_transposition(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # damaged metadata does not affect the pixels
        return _TRANSPOSITIONS_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale high-bit-depth and signed greyscale, which `convert` would clip. Pillow scales colour images itself."""
    tiff_tags = getattr(image, "tag_v2", {})
    is_signed = tiff_tags.get(ExifTags.Base.SampleFormat, (1,))[0] == _SIGNED_INTEGER_FORMAT
    if not image.mode.startswith(("I", "F")) and not (is_signed and image.mode == "L"):
        return image
    values, bit_depth = np.asarray(image), tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    if image.mode == "L" or (image.mode == "I" and bit_depth == 32):  # Pillow's L is always unsigned, and its I signed
        values = values.view(f"{'i' if is_signed else 'u'}{values.itemsize}")
    if image.mode == "F" or bit_depth == 32:
        black, white = _infer_range(values[np.isfinite(values)])
    else:
        black, white = (-(2 ** (bit_depth - 1)), 2 ** (bit_depth - 1) - 1) if is_signed else (0, 2**bit_depth - 1)
    scaled = (np.nan_to_num(values.astype(np.float32)).clip(black, white) - black) * np.float32(255 / (white - black))
    levels = scaled.round().astype(np.uint8)
    grey = Image.fromarray(~levels if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else levels)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _infer_range(values: NDArray[Any]) -> tuple[float, float]:
    """Return the black and white levels of float or 32-bit `values`: the smallest conventional range that fits."""
    minimum, maximum = float(values.min(initial=0)), float(values.max(initial=0))
    white = next((level for level in (1, 255, 65535) if maximum < 1.5 * level), maximum)
    # A smaller negative value is a filter's undershoot, and a larger one marks missing data.
    return (-white if -1.5 * white < minimum < -0.25 * white else 0), white


def _split_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    if not image.has_transparency_data:
        return image, None
    image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
    return image.convert(image.mode[:-1]), image.getchannel("A")
