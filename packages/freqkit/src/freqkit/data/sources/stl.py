"""STL-10, as its authors publish it and torchvision downloads it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from freqkit.data.file_listing import FileListing
from freqkit.data.labels import Labels
from freqkit.data.options import Request
from freqkit.data.row_storage import SplitContents, Store
from freqkit.data.splits import choose_split
from freqkit.errors import UserError

_IMAGE_FILE_NAMES = ("train_X.bin", "test_X.bin", "unlabeled_X.bin")
_BYTES_PER_IMAGE = 3 * 96 * 96
_STL_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


@dataclass(frozen=True)
class StlStore(Store):
    path: Path

    def __len__(self) -> int:
        return self.path.stat().st_size // _BYTES_PER_IMAGE

    def read(self, row: int) -> Image.Image:
        pixels = np.fromfile(self.path, np.uint8, _BYTES_PER_IMAGE, offset=row * _BYTES_PER_IMAGE)
        return Image.fromarray(pixels.reshape(3, 96, 96).T)  # stored column by column


def open_stl(listing: FileListing, request: Request) -> SplitContents | None:
    """Open the requested split. Return None if `listing` has none of STL-10's image files."""
    directory = next((path.parent for path in listing.marker_paths if path.name in _IMAGE_FILE_NAMES), None)
    if directory is None:
        return None
    split = choose_split([file.name.removesuffix("_X.bin") for file in directory.glob("*_X.bin")], request)
    store, label_path = StlStore(directory / f"{split}_X.bin"), directory / f"{split}_y.bin"
    labels = Labels.create_unlabeled(len(store))
    if label_path.exists():
        labels = Labels.from_indices(np.fromfile(label_path, np.uint8).astype(int) - 1, _STL_CLASSES)
    if store.path.stat().st_size != len(labels.values) * _BYTES_PER_IMAGE:
        raise UserError(f"{store.path.name} is truncated")
    return SplitContents("STL-10", split, store, labels)
