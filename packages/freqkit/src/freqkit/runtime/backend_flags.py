"""Temporary changes to PyTorch's process-wide cuDNN and cuBLAS flags."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.backends import cudnn


class _SharedOverride:
    """Keeps `override` entered while any thread is inside, so overlapping calls restore the host's own values."""

    def __init__(self, override: Callable[[], AbstractContextManager[None]]) -> None:
        self._override, self._stack = override, ExitStack()
        self._lock, self._user_count = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._user_count == 0:
                self._stack.enter_context(self._override())
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if self._user_count == 0:
                    self._stack.close()


@_SharedOverride
@contextmanager
def disable_tf32() -> Iterator[None]:
    """Compute CUDA's float32 convolutions and matrix products with all 23 mantissa bits, instead of TF32's 10."""
    # PyTorch has an old and a new interface for these flags, and the old getters raise once the two disagree.
    backends: list[Any] = [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    with ExitStack() as stack:
        for backend in (*backends, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            stack.callback(_set_precision, backend, backend.fp32_precision)
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                stack.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if (matmul_precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, matmul_precision)
                torch.set_float32_matmul_precision("highest")
        for backend in backends:
            if backend.fp32_precision == "tf32":  # Set by the new interface, perhaps on a parent.
                backend.fp32_precision = "ieee"
        yield


def _set_precision(backend: Any, precision: str) -> None:
    """Leave an equal value unset, so that it goes on following its parent."""
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision


@_SharedOverride
@contextmanager
def enable_cudnn_benchmark() -> Iterator[None]:
    """Let cuDNN search for the fastest algorithm of each convolution, which is worthwhile if shapes repeat."""
    was_enabled, cudnn.benchmark = cudnn.benchmark, True
    try:
        yield
    finally:
        cudnn.benchmark = was_enabled
