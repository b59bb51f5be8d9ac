"""The image writer. The formats and their options are in `freqkit.filesystem.output_formats`."""

from pathlib import Path
from typing import Any

from PIL import Image

from freqkit.errors import UserError, get_first_line
from freqkit.filesystem import expand_path, get_image_format, write_atomically
from freqkit.images.decoding import to_rgb


def save_image(image: Image.Image, path: str | Path, **options: Any) -> None:
    """Write `image` to `path` atomically, in the format that the suffix selects.

    Args:
        image: The image. If the format has no alpha channel, an RGBA image is composited on white.
        path: The output file. Missing parent directories are created.
        **options: Arguments of Pillow's encoder, which override the format's defaults.

    Raises:
        UserError: The suffix is not that of a writable format, or writing failed.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     save_image(Image.new("RGB", (4, 2)), path := Path(directory, "black.png"))
        ...     path.read_bytes()[1:4]
        b'PNG'
    """
    path = expand_path(path)
    image_format = get_image_format(path)
    if image.mode == "RGBA" and not image_format.supports_alpha:
        image = to_rgb(image)
    try:
        with write_atomically(path, durable=False) as temporary_path:
            image.save(temporary_path, image_format.pillow_name, **{**image_format.save_options, **options})
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write {path}: {getattr(error, 'strerror', None) or get_first_line(error)}") from error
