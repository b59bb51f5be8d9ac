"""A thread-safe LRU cache of filters, bounded by entry count and by bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from freqcore._threads import run_in_new_thread
from freqcore._torch_internals import assume_constant_result, get_tree_leaves

MAX_BYTES = 512 * 2**20
MAX_ENTRIES = 256

_entries: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
_captured_values: dict[int, Any] = {}  # A CUDA graph stores raw addresses, so its inputs are never freed.
_lock = threading.Lock()


class CacheMissDuringCaptureError(RuntimeError):
    """Building a cache entry copies it to the device, which would invalidate the current CUDA graph capture."""


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def get_cached_capture_safe[T](build: Callable[..., T], *arguments: Any) -> T:
    """Call `get_cached`, but raise `CacheMissDuringCaptureError` on a miss during a CUDA graph capture."""
    if (build, arguments) not in _entries and is_capturing():
        raise CacheMissDuringCaptureError
    return get_cached(build, *arguments)


def get_cached[T](build: Callable[..., T], *arguments: Any) -> T:
    """Return `build(*arguments)` from the cache, building it on a miss. The caller must not modify the result."""
    return _get_or_build(build, *arguments)[0]


@assume_constant_result
def _get_or_build[T](build: Callable[..., T], *arguments: Any) -> tuple[T]:
    """Return the value in a tuple: torch.compile treats bare tensors from one function as one dynamic tensor."""
    key = build, arguments
    with _lock:
        if entry := _entries.get(key):
            _entries.move_to_end(key)
    # Outside the lock, since one filter may be built from another.
    value = entry[0] if entry else _store_entry(key, run_in_new_thread(build, *arguments))
    if is_capturing():
        _captured_values[id(value)] = value
    return (value,)


def _store_entry[T](key: Any, value: T) -> T:
    """Insert `value`, evict entries over the limits, and return the cached value: the first one in a race."""
    byte_count = sum(leaf.nbytes for leaf in get_tree_leaves(value) if isinstance(leaf, torch.Tensor))
    with _lock:
        cached_value, _ = _entries.setdefault(key, (value, byte_count))
        while len(_entries) > MAX_ENTRIES or (len(_entries) > 1 and count_cached_bytes() > MAX_BYTES):
            _entries.popitem(last=False)
    return cached_value


def count_cached_bytes() -> int:
    return sum(byte_count for _, byte_count in _entries.values())
