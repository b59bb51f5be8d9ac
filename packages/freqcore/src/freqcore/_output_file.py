"""The output of `freqcore bands`. A marker in its metadata identifies the command and the input image."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

METADATA_KEYS = {"png": "Description", "svg": "Description", "pdf": "Subject", "eps": "Creator", "ps": "Creator"}
EXIF_FORMATS = ("jpg", "jpeg", "webp", "tif", "tiff", "avif")
EXIF_DESCRIPTION_TAG = 0x010E
MAX_FILE_BYTES = 2**30  # Of the input image.
MAX_OUTPUT_BYTES = 2**26  # A larger file is not an output of the command.


def create_marker(image_path: Path) -> str:
    """Return the text that identifies outputs made from the contents of `image_path`."""
    try:
        if image_path.stat().st_size > MAX_FILE_BYTES or not image_path.is_file():
            raise OSError(f"not a regular file of at most {MAX_FILE_BYTES // 2**30} GiB")
        with image_path.open("rb") as stream:
            return f"freqcore-bands-sha256-{hashlib.file_digest(stream, 'sha256').hexdigest()}"
    except OSError as error:
        raise OSError(f"cannot read the image {image_path}: {error.strerror or error}") from error


def check_output_path(path: Path, image_path: Path, marker: str, overwrite: bool) -> None:
    """Raise a `ValueError` if `path` has an unsupported format, or exists and must not be replaced."""
    formats = (*METADATA_KEYS, *EXIF_FORMATS)
    if _get_format(path) not in formats:
        raise ValueError(f"--out {path}: the suffix must be one of {', '.join(formats)}")
    if not path.exists():
        return
    if path.samefile(image_path):
        raise ValueError(f"--out would overwrite the image {image_path}")
    if not path.is_file():
        raise ValueError(f"--out {path} is not a regular file")
    if not overwrite and (path.stat().st_size > MAX_OUTPUT_BYTES or marker.encode() not in path.read_bytes()):
        raise ValueError(f"--out {path} exists and is not an output for {image_path}: pass --overwrite to replace it")


def get_save_options(path: Path, description: str) -> dict[str, Any]:
    """Return the arguments of `Figure.savefig` that store `description`, uncompressed, in the format of `path`."""
    file_format = _get_format(path)
    if file_format in METADATA_KEYS:
        return {"format": file_format, "metadata": {METADATA_KEYS[file_format]: description}}
    from PIL import Image

    exif = Image.Exif()
    exif[EXIF_DESCRIPTION_TAG] = description
    return {"format": file_format, "pil_kwargs": {"exif": exif.tobytes()}}


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` only if the block succeeds."""
    target_path = path.resolve()
    temporary_path = target_path.with_name(f".freqcore-{uuid.uuid4().hex}.tmp")
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        stream = temporary_path.open("x+b")
        try:
            with stream:
                yield stream
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"cannot write --out {path}: {error.strerror or error}") from error


def _get_format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"
