"""The LMDB layouts of LSUN, stylegan2-pytorch, and DDGAN and WaveDiff."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from PIL import Image

from freqkit.data.file_listing import FileListing
from freqkit.data.labels import Labels, find_name_index
from freqkit.data.options import Request
from freqkit.data.records import StoredImage
from freqkit.data.row_storage import PerProcess, SplitContents, Store
from freqkit.data.splits import choose_split, find_split_word
from freqkit.errors import UserError

# A process may open a database only once. Without locks, a forked worker can reuse its parent's handle.
_OPEN_DATABASES: WeakValueDictionary[Path, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class LmdbStore(Store):
    """Encoded images, or raw RGB squares if `raw_side_length` is set."""

    database: PerProcess[Any]
    keys: list[bytes]
    raw_side_length: int | None

    def __len__(self) -> int:
        return len(self.keys)

    def read(self, row: int) -> StoredImage:
        with self.database.get().begin() as transaction:
            value = transaction.get(self.keys[row])
        if self.raw_side_length and len(value) == 3 * self.raw_side_length**2:
            return Image.frombytes("RGB", (self.raw_side_length, self.raw_side_length), value)
        return value

    def get_name(self, row: int) -> str:
        return self.keys[row].decode("ascii", "backslashreplace")

    def iterate_signature(self) -> Iterator[bytes]:
        return iter(self.keys)


def open_lmdb(listing: FileListing, request: Request) -> SplitContents | None:
    """Open the database whose name has the requested split. Return None if `listing` has no database."""
    files = [path for path in listing.marker_paths if path.name.endswith(("data.mdb", ".lmdb"))]
    if not files:
        return None
    paths = [path.parent if path.name == "data.mdb" else path for path in files]
    split = choose_split({split for path in paths if (split := find_split_word(path.name))}, request)
    path, *other_paths = (path for path in paths if find_split_word(path.name) == split)
    if other_paths:
        raise UserError(
            f"the directory contains {1 + len(other_paths)} databases; pass one of them, such as {path.name}"
        )
    database = PerProcess(partial(_open_database, path))
    with database.get().begin() as transaction:
        if transaction.get(b"__len__") is not None:
            raise UserError("this LMDB needs pyarrow.deserialize, which no longer exists: pass the original images")
        keys = _select_image_keys(list(transaction.cursor().iternext(values=False)), request.config)
        raw_side_length = _infer_raw_side_length({len(transaction.get(key)) for key in keys[:8]})
    return SplitContents("LMDB", split, LmdbStore(database, keys, raw_side_length), Labels.create_unlabeled(len(keys)))


def _select_image_keys(keys: list[bytes], size: str | None) -> list[bytes]:
    if b"length" in keys:  # stylegan2-pytorch: 256-00042
        keys.remove(b"length")
        if sizes := sorted({key.decode().split("-")[0] for key in keys if b"-" in key}, key=int):
            prefix = f"{sizes[find_name_index(size, sizes, 'size') if size else -1]}-".encode()
            return sorted((key for key in keys if key.startswith(prefix)), key=len)
    return sorted(keys, key=len)  # LMDB has sorted them as text, so this puts 2 before 10


def _infer_raw_side_length(lengths: set[int]) -> int | None:
    raw_side_length = math.isqrt(max(lengths, default=0) // 3)
    return raw_side_length if lengths == {3 * raw_side_length**2} else None


def _open_database(path: Path) -> Any:
    try:
        import lmdb
    except ImportError:
        raise UserError("LMDB needs the extra freqkit[lmdb]: pip install lmdb") from None
    if (database := _OPEN_DATABASES.get(path.resolve())) is None:
        database = lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False, readahead=False)
        expected_bytes = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
        if (path / "data.mdb" if path.is_dir() else path).stat().st_size < expected_bytes:  # avoids a SIGBUS
            database.close()
            raise UserError("the database is truncated")
        _OPEN_DATABASES[path.resolve()] = database
    return database
