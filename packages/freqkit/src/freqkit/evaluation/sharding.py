"""Splits an evaluation's samples over the ranks of torch.distributed, if there are several, and gathers the results."""

from collections.abc import Iterable, Iterator

import safetensors.torch
import torch
from torch import Tensor

from freqkit.progress import create_progress_bar
from freqkit.runtime import get_distributed_context

Columns = dict[str, Tensor]
"""Tensors on the CPU with one row for each sample. The column "index" holds the samples' global indices."""


class SampleSharder:
    """Every rank must create this at the same point, and call `gather_columns` as often as the others."""

    def __init__(self) -> None:
        self.rank, self.world_size = get_distributed_context().join_cpu_group()

    def track_progress[T](self, items: Iterable[T], total: int, unit: str) -> Iterator[T]:
        """Yield `items`, with a progress bar on rank 0. A `total` of 0 means that the count is unknown."""
        with create_progress_bar(total, unit, visible=self.rank == 0 and total != 1) as bar:
            bar.leave = False
            for item in items:
                yield item
                bar.update()

    def iterate_batches(self, count: int, batch_size: int, unit: str) -> Iterator[range]:
        """Yield this rank's batches of `range(count)`. Their boundaries do not depend on the number of ranks."""
        starts = range(0, count, batch_size)[self.rank :: self.world_size]
        return (range(i, min(i + batch_size, count)) for i in self.track_progress(starts, len(starts), unit))

    def gather_columns(self, batches: list[Columns]) -> Columns:
        """Return the `batches` of all ranks as one table, sorted by index."""
        if self.world_size > 1:
            payloads = get_distributed_context().exchange_bytes(map(safetensors.torch.save, batches))
            batches = [*batches, *map(safetensors.torch.load, payloads)]
        return merge_batches(batches)


def merge_batches(batches: list[Columns]) -> Columns:
    """Return `batches` as one table, sorted by index."""
    if not batches:
        return {}
    if any(batch.keys() != batches[0].keys() for batch in batches):
        raise ValueError("every batch must come with the same references, clusters, values and timing")
    all_indices = torch.cat([batch["index"] for batch in batches])
    indices, row_indices, counts = all_indices.unique(return_inverse=True, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"sample {int(indices[counts.argmax()])} was added twice: indices count over all processes")
    table = {name: column.new_empty(len(indices), *column.shape[1:]) for name, column in batches[0].items()}
    for batch, rows in zip(batches, row_indices.split([len(batch["index"]) for batch in batches]), strict=True):
        for name, column in batch.items():
            table[name][rows] = column
    return table
