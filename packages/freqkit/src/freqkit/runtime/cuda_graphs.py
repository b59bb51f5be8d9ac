"""The CUDA calls behind `CapturedFunction`: a side stream, a shared memory pool, and recording."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from freqkit.runtime.torch_private import clear_cublas_workspaces


class _MemoryPool:
    """The working memory of a device's graphs. It is freed with the last of them, and its handle must not be reused."""

    def __init__(self) -> None:
        self.handle = torch.cuda.graph_pool_handle()


_pools: WeakValueDictionary[torch.device, _MemoryPool] = WeakValueDictionary()


class CudaGraph:
    """One recorded call of `function`. Recording executes nothing."""

    def __init__(self, function: Callable[..., Tensor], inputs: dict[str, Tensor], device: torch.device) -> None:
        gc.collect()  # Freeing another graph during the capture would invalidate it.
        self._graph, self._inputs = torch.cuda.CUDAGraph(), {name: x.clone() for name, x in inputs.items()}
        self._pool, self._device = _pools.setdefault(device, _MemoryPool()), device
        # The loader's and NCCL's threads continue to call CUDA during the capture.
        capture = torch.cuda.graph(
            self._graph, self._pool.handle, _get_stream(device), capture_error_mode="thread_local"
        )
        with torch.cuda.device(device), _use_private_cublas_workspace(), capture:
            self._output = function(**self._inputs)

    @staticmethod
    def supports(device: torch.device) -> bool:
        return device.type == "cuda"

    @staticmethod
    def run_uncaptured(function: Callable[..., Tensor], inputs: dict[str, Tensor], device: torch.device) -> Tensor:
        """Run `function` on the capturing stream. Compilation and cuDNN's search must happen here, before a capture."""
        # The capture also gets copies: other strides or flags would cause a recompilation.
        inputs = {name: x.clone() for name, x in inputs.items()}
        stream, current_stream = _get_stream(device), torch.cuda.current_stream(device)
        stream.wait_stream(current_stream)
        try:
            with torch.cuda.stream(stream):
                output = function(**inputs)
        finally:
            current_stream.wait_stream(stream)
        output.record_stream(current_stream)
        return output

    def replay(self, inputs: dict[str, Tensor]) -> Tensor:
        """Run the graph on `inputs`, and return a copy of its output."""
        with torch.cuda.device(self._device):
            for name, x in inputs.items():
                self._inputs[name].copy_(x)
            self._graph.replay()
            return self._output.clone()


@contextmanager
def _use_private_cublas_workspace() -> Iterator[None]:
    """Allocate cuBLAS's workspace in the graphs' pool. Some PyTorch releases free a stream's own with any graph."""
    clear_cublas_workspaces()
    try:
        yield
    finally:
        clear_cublas_workspaces()


@cache
def _get_stream(device: torch.device) -> "torch.cuda.Stream":
    return torch.cuda.Stream(device)
