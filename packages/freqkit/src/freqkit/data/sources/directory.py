"""Image files in a directory, or a single image file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from freqkit.data.file_listing import FileListing
from freqkit.data.file_trees.tree_splits import select_split_images
from freqkit.data.options import Request
from freqkit.data.row_storage import SplitContents, Store
from freqkit.filesystem import get_sort_key
from freqkit.images import has_image_content


@dataclass(frozen=True)
class DirectoryStore(Store):
    root: Path
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def read(self, row: int) -> Path:
        return self.root / self.names[row]

    def get_name(self, row: int) -> str:
        return self.names[row]

    def iterate_signature(self) -> Iterator[bytes]:
        for name in self.names:
            yield os.fsencode(get_sort_key(name))
            with suppress(OSError):  # The error is logged when the image is read.
                yield b"%d" % os.stat(f"{self.root}/{name}").st_size  # noqa: PTH116 (a Path would double the cost)


def open_directory(listing: FileListing, request: Request) -> SplitContents | None:
    """Open the requested split. Return None if `listing` has no image file."""
    if not listing.images and not has_image_content(listing.path):
        return None
    return open_image_files(listing.root, listing.images or listing.files, request)


def open_image_files(root: Path, images: list[str], request: Request) -> SplitContents:
    """Open the requested split of `images`, which are sorted paths relative to `root`."""
    split, images, labels = select_split_images(images, request, lambda name: (root / name).read_bytes())
    return SplitContents("folder", split, DirectoryStore(root, images), labels)
