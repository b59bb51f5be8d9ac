"""Running statistics, such as batch norm's, that do not depend on how micro-batches are assigned to ranks."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from freqkit.runtime import copy_tensors, get_distributed_context


class RunningStatistics:
    def __init__(self, networks: Iterable[nn.Module]) -> None:
        self._buffers = [buffer for network in networks for buffer in network.buffers()]
        self._float_buffers = [buffer for buffer in self._buffers if buffer.is_floating_point()]

    def iterate_with_averaging(self, micro_batch_offsets: range) -> Iterator[int]:
        """Yield each offset with the buffers reset to their initial values, and finally apply their mean change."""
        context, micro_batch_count = get_distributed_context(), len(micro_batch_offsets)
        if not self._float_buffers or micro_batch_count * context.world_size == 1:
            yield from micro_batch_offsets
            return
        initial_buffers = [buffer.clone() for buffer in self._buffers]
        initial_vector = self._flatten_buffers()
        total_change = torch.zeros_like(initial_vector)
        for offset in micro_batch_offsets:
            copy_tensors(self._buffers, initial_buffers)
            yield offset
            # Averaging the change and not the value leaves constant buffers exact.
            total_change += self._flatten_buffers() - initial_vector
        final_vector = initial_vector + context.all_reduce_mean(total_change / micro_batch_count)
        sizes = [buffer.numel() for buffer in self._float_buffers]
        for buffer, values in zip(self._float_buffers, final_vector.split(sizes), strict=True):
            buffer.copy_(values.view_as(buffer))

    def _flatten_buffers(self) -> torch.Tensor:
        return parameters_to_vector(buffer.contiguous() for buffer in self._float_buffers)
