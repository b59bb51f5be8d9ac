"""Keeps inference independent of the host program's torch modes, and leaves its random state and memory intact."""

import ctypes
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

RECENT_SHAPE_COUNT = 16
# Trimmed pages must be faulted in again, so a trim after every call would slow inference down.
NEW_SHAPES_PER_TRIM = 4

# Only glibc has it.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


@contextmanager
def use_plain_no_grad(device: torch.device) -> Iterator[None]:
    """Enter `no_grad`, and suspend the caller's `inference_mode` and autocast, in this thread only.

    A tensor created under `inference_mode` can later be neither updated in place nor saved for a backward pass.
    """
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


class SkipWeightInitialization(TorchFunctionMode):
    """Leaves the weights of new layers uninitialised, in this thread only, for a model that loads them afterwards.

    That is faster, and draws nothing from the global generator. `fork_rng` would rewind other threads' draws.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.normal_, Tensor.uniform_, nn.init.kaiming_uniform_, nn.init.normal_, nn.init.uniform_):
            return args[0] if args else kwargs["tensor"]
        return (torch.empty if func in (torch.rand, torch.randn) else func)(*args, **kwargs or {})


@lru_cache(maxsize=RECENT_SHAPE_COUNT)
def trim_heap_for_new_shapes(shapes: Hashable) -> None:
    """Return free heap pages to the operating system, once the input `shapes` of CPU inference keep changing.

    oneDNN caches small objects for each new shape. They fragment glibc's heap, so that freed activations stay
    resident: 1.5 GB after 100 sizes. The cache runs this body only for shapes that are not recent, so a workload
    with few shapes keeps its pages.
    """
    if _malloc_trim and trim_heap_for_new_shapes.cache_info().misses % NEW_SHAPES_PER_TRIM == 0:
        _malloc_trim(ctypes.c_size_t(0))
