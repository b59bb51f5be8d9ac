"""Splits a batch into chunks that fit the device."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from freqkit.runtime import Runtime


def map_over_chunks(function: Callable[..., Tensor], batch: Mapping[str, Tensor], runtime: Runtime) -> Tensor:
    """Call `function(**chunk)` on each chunk of `batch`, and concatenate the outputs.

    The first tensor, (B, C, H, W), determines the chunk size. A tensor whose length is not B goes to every call whole.
    """
    image_count, _, height, width = next(iter(batch.values())).shape
    chunk_size = runtime.get_batch_size(height * width)
    outputs = [
        function(**{name: x[start : start + chunk_size] if len(x) == image_count else x for name, x in batch.items()})
        for start in range(0, image_count, chunk_size)
    ]
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
