"""CIFAR-10, as its authors publish it and torchvision downloads it."""

import codecs
import pickle
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from freqkit.data.file_listing import FileListing
from freqkit.data.labels import Labels
from freqkit.data.options import Request
from freqkit.data.row_storage import SplitContents, Store
from freqkit.data.splits import choose_split
from freqkit.errors import UserError

_BATCH_FILE_NAMES = ("data_batch_1", "data_batch_1.bin", "test_batch", "test_batch.bin")
_CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class CifarStore(Store):
    pixels: NDArray[np.uint8]
    has_checksums = True

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row].reshape(3, 32, 32).transpose(1, 2, 0))

    def iterate_signature(self) -> Iterator[bytes]:
        yield b"%d" % zlib.crc32(self.pixels.data)


def open_cifar(listing: FileListing, request: Request) -> SplitContents | None:
    """Open the Python or the binary version. Return None if `listing` has no batch file."""
    directory = next((path.parent for path in listing.marker_paths if path.name in _BATCH_FILE_NAMES), None)
    if directory is None:
        return None
    files = {"train": sorted(directory.glob("data_batch_*")), "test": sorted(directory.glob("test_batch*"))}
    split = choose_split([split for split in files if files[split]], request) or "train"
    pixels, labels = map(np.concatenate, zip(*map(_read_batch, files[split]), strict=True))
    return SplitContents("CIFAR-10", split, CifarStore(pixels), Labels.from_indices(labels, _CIFAR_CLASSES))


def _read_batch(path: Path) -> tuple[NDArray[np.uint8], Any]:
    if path.suffix == ".bin":
        rows = np.fromfile(path, np.uint8).reshape(-1, 1 + 3072)
        return rows[:, 1:], rows[:, 0]
    with path.open("rb") as file:
        batch = _CifarUnpickler(file, encoding="bytes").load()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
    return np.frombuffer(batch["data"].data, np.uint8).reshape(len(batch["labels"]), 3072), batch["labels"]


class _ArrayStub:
    """Replaces NumPy's classes during unpickling. It only stores an array's bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.data = arguments[0] if arguments else None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.data = state[-1]


class _CifarUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _ArrayStub
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise UserError(f"refusing a pickle that imports {f'{module}.{name}'!r}: a CIFAR-10 batch holds only arrays")
