"""The division of the global batch into per-process shards and micro-batches."""

from dataclasses import dataclass

from freqkit.errors import UserError


@dataclass(frozen=True)
class BatchShard:
    """One process's `indices` in the global batch, which it processes `micro_batch_size` at a time."""

    global_batch_size: int
    indices: range
    micro_batch_size: int

    @property
    def micro_batch_offsets(self) -> range:
        """The offset of each micro-batch within the shard."""
        return range(0, len(self.indices), self.micro_batch_size)


def divide_batch(batch_size: int, micro_batch_size: int | None, rank: int, world_size: int) -> BatchShard:
    """Return the shard of `rank`. A `micro_batch_size` of None, or one above the shard's size, means the whole shard.

    Raises:
        UserError: `world_size` does not divide `batch_size`, or `micro_batch_size` does not divide the shard.
    """
    if batch_size % world_size:
        raise UserError(
            f"--batch_size {batch_size} does not divide among {world_size} processes; "
            f"valid process counts: {_format_divisors(batch_size)}"
        )
    shard_size = batch_size // world_size
    micro_batch_size = min(micro_batch_size or shard_size, shard_size)
    if shard_size % micro_batch_size:
        raise UserError(
            f"--micro_batch {micro_batch_size} does not divide the {shard_size} samples of each process; "
            f"valid values: {_format_divisors(shard_size)}"
        )
    return BatchShard(batch_size, range(rank * shard_size, (rank + 1) * shard_size), micro_batch_size)


def _format_divisors(number: int) -> str:
    return ", ".join(str(divisor) for divisor in range(1, number + 1) if number % divisor == 0)
