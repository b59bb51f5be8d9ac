"""Which files count as images."""

from pathlib import Path

from freqkit.filesystem import IMAGE_SUFFIXES, list_files_by_suffix, matches_suffix
from freqkit.images.decoding import has_image_content


def list_images(directory: str | Path) -> list[Path]:
    """Return the sorted paths of the images in `directory` and its subdirectories.

    Hidden entries are skipped, and symbolic links are followed. A file without a suffix is identified by its content.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     for name in ("b.JPG", "a.png", ".hidden.png", "notes.txt"):
        ...         Path(directory, name).touch()
        ...     [path.name for path in list_images(directory)]
        ['a.png', 'b.JPG']
    """
    return list_files_by_suffix(directory, IMAGE_SUFFIXES, has_image_content)


def is_image(directory: Path, name: str) -> bool:
    """Return whether `list_images(directory)` would include the relative path `name`."""
    return matches_suffix(directory, name, IMAGE_SUFFIXES, has_image_content)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)
