"""The files under a local source's path, from which its layout is detected."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from freqkit.filesystem import list_files
from freqkit.images import has_image_suffix, is_image


@dataclass(frozen=True)
class FileListing:
    """The files of a directory, or a single file.

    Args:
        path: The absolute path of the source.
        root: `path` if it is a directory, or else its parent.
        files: All files, as sorted POSIX paths relative to `root`.
        images: The image files among `files`.
    """

    path: Path
    root: Path
    files: list[str]
    images: list[str]

    @classmethod
    def scan(cls, path: Path) -> Self:
        root, files = (path, list_files(path)) if path.is_dir() else (path.parent, [path.name])
        return cls(path, root, files, [file for file in files if is_image(root, file)])

    @property
    def name(self) -> str:
        """The source's name, without the query string, and any token in it, that wget keeps in a file name."""
        return self.path.name.partition("?")[0]

    @cached_property
    def marker_paths(self) -> list[Path]:
        """The files that can identify a layout: those in `root` or one level below it, except images."""
        return [self.root / file for file in self.files if file.count("/") <= 1 and not has_image_suffix(file)]
