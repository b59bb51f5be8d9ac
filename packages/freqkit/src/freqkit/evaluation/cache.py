"""The on-disk cache of real images' features."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from freqkit.evaluation.sharding import Columns
from freqkit.filesystem import write_atomically


def load_or_compute(key: tuple[object, ...], compute: Callable[[], Columns]) -> Columns:
    """Return the cached result of `compute`, which `key` must determine. Read and write errors are cache misses."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "freqkit", "features")
    path = directory / f"{hashlib.sha256(ascii(key).encode()).hexdigest()}.safetensors"
    with suppress(OSError, SafetensorError):
        return load_file(path)
    columns = compute()
    with suppress(OSError, SafetensorError), write_atomically(path) as temporary_path:
        save_file(columns, temporary_path)
    return columns
