"""Reading a `torch.save` file of any format version, without executing code from it.

Recent torch refuses `weights_only=True` for the format from before 1.6, in which many published weights are stored.
That format is five pickles (a magic number, a version, a machine description, the content, the keys of its storages),
and then each storage as an 8-byte length and its elements.

NVIDIA's StyleGAN2 files are one ordinary pickle. Each storage is nested in it in that old format, and each module is a
dict that holds its source code. Here such a dict stays a dict, and a nested storage is read under the same rules.
"""

import pickle
import struct
import zipfile
from argparse import Namespace
from collections import OrderedDict
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


class _DictSubstitute(dict[Any, Any]):
    """The substitute for a subclass of dict."""


class _DtypeSubstitute:
    """The substitute for `numpy.dtype`, of which the files need only float64."""

    def __init__(self, code: str, *_: Any) -> None:
        if code != "f8":
            raise ForbiddenError(f"numpy.dtype({code!r})")

    def __setstate__(self, state: Any) -> None:
        pass


_ALLOWED_GLOBALS: dict[str, Any] = {
    "builtins.set": set,
    "dnnlib.util.EasyDict": _DictSubstitute,
    "numpy.dtype": _DtypeSubstitute,
    "numpy.core.multiarray.scalar": lambda _, data: struct.unpack("<d", data)[0],
    "numpy._core.multiarray.scalar": lambda _, data: struct.unpack("<d", data)[0],
    "torch.storage._load_from_bytes": lambda data: _load_legacy_format(BytesIO(data)),
    "torch_utils.persistence._reconstruct_persistent_obj": lambda description: description,
    "argparse.Namespace": Namespace,
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": lambda storage, offset, size, stride, *_: storage.as_strided(
        size, stride, offset
    ),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.HalfStorage": torch.float16,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
}


class ForbiddenError(pickle.UnpicklingError):
    """The file references a global that is not in the allow-list."""


def load_restricted(path: Path) -> Any:
    """Load the tensors and plain containers in `path` onto the CPU. Other objects raise `pickle.UnpicklingError`."""
    if zipfile.is_zipfile(path):
        with torch.serialization.safe_globals([Namespace]):  # Training scripts save their flags beside the weights.
            return torch.load(path, map_location="cpu", weights_only=True)
    with path.open("rb") as file:
        return _load_legacy_format(file)


def _load_legacy_format(file: BufferedIOBase) -> Any:
    storages: dict[str, Tensor] = {}
    first_object = _RestrictedUnpickler(file, storages).load()
    if not (isinstance(first_object, int) and first_object == _MAGIC_NUMBER):
        if storages:
            raise pickle.UnpicklingError("a storage is missing")
        return first_object
    _, _, content, keys = (_RestrictedUnpickler(file, storages).load() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("a storage is missing")
    for storage in (storages[key] for key in keys):
        length = int.from_bytes(file.read(8), "little")
        if length != len(storage) or file.readinto(storage.numpy().data) != storage.nbytes:
            raise pickle.UnpicklingError("a storage is truncated")
    return content


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BufferedIOBase, storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED_GLOBALS:
            raise ForbiddenError(f"{module}.{name}")
        return _ALLOWED_GLOBALS[f"{module}.{name}"]

    def persistent_load(self, reference: Any) -> Tensor:
        """Return an uninitialized storage, which `_load_legacy_format` fills after the last pickle."""
        kind, dtype, key, _device, length, view = reference
        if kind != "storage" or view is not None:
            raise pickle.UnpicklingError("only whole storages are allowed")
        return self.storages.setdefault(key, torch.empty(length, dtype=dtype))
