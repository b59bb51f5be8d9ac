"""A table that is read on demand, in shards: the row groups of its parquet files."""

import hashlib
import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import datasets
import numpy as np
import pyarrow as pa

from freqkit.data.labels import find_name_index
from freqkit.data.options import Request
from freqkit.data.records import Record
from freqkit.data.sampling import SamplingSchedule, get_epoch_permutation
from freqkit.data.source_types import Source, StreamingSource, create_empty_source_error, get_spaced_indices
from freqkit.data.tables.columns import Columns, read_cell
from freqkit.errors import UserError, get_first_line
from freqkit.runtime import derive_seed

SHUFFLE_BUFFER_SIZE = 500  # records per reader


@dataclass(frozen=True, eq=False)
class TableStream(StreamingSource):
    """The rows of `dataset`, filtered by `label` and by membership in the `held_out` subset unless those are None.

    `row_count` is the number of rows before filtering, if it is known.
    """

    dataset: datasets.IterableDataset = field(repr=False)
    columns: Columns
    row_count: int | None
    label: str | None
    held_out: bool | None

    @property
    def count(self) -> int | None:
        return self.row_count if self.label is None and self.held_out is None else None

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(
            repr((self.row_count, self.dataset.num_shards, self.label_names, self.held_out)).encode()
        )
        for _, record in self.iterate_records(8, 0, 1):
            digest.update(record.read_content())
        return digest.hexdigest()[:16]

    def iterate_records(self, limit: int | None, rank: int, world: int) -> Iterator[tuple[int, Record]]:
        all_records = itertools.chain.from_iterable(map(self._iterate_shard, range(self.dataset.num_shards)))
        return itertools.islice(enumerate(all_records), rank, limit, world)

    def iterate_shuffled(self, schedule: SamplingSchedule, reader_index: int, reader_count: int) -> Iterator[Record]:
        """Permute the shards in each epoch, and assign them to the readers in rotation.

        If there are more readers than shards, each shard is divided into interleaved parts.
        """
        parts_per_shard = -(-reader_count // self.dataset.num_shards)
        part_count = parts_per_shard * self.dataset.num_shards
        finished_part_count, skip_count = self._estimate_position(
            schedule.start * schedule.batch_size / reader_count, parts_per_shard
        )
        for epoch, part_numbers in itertools.groupby(
            itertools.count(finished_part_count * reader_count + reader_index, reader_count),
            lambda number: number // part_count,
        ):
            order = get_epoch_permutation(schedule.seed, schedule.name, epoch, part_count)
            shard_parts = (divmod(int(order[number % part_count]), parts_per_shard) for number in part_numbers)
            records = (
                item
                for shard, part in shard_parts
                for item in itertools.islice(self._iterate_shard(shard), part, None, parts_per_shard)
            )
            seed = derive_seed(schedule.seed, schedule.name, "buffer", epoch, reader_index)
            yield from itertools.islice(_shuffle_records(records, random.Random(seed)), skip_count, None)
            skip_count = 0

    def _estimate_position(self, read_count: float, parts_per_shard: int) -> tuple[int, int]:
        """Return how many parts a reader has finished after `read_count` images, and its offset in the next part."""
        if read_count == 0:
            return 0, 0
        if self.count:
            rows_per_shard = self.count / self.dataset.num_shards
        else:
            rows_per_shard = float(
                np.mean(
                    [
                        sum(1 for _ in self._iterate_shard(number))
                        for number in get_spaced_indices(4, self.dataset.num_shards)
                    ]
                )
            )
        finished_part_count, remainder = divmod(read_count, max(rows_per_shard / parts_per_shard, 1))
        return int(finished_part_count), int(remainder)

    def _iterate_shard(self, shard: int) -> Iterator[Record]:
        cells = itertools.chain.from_iterable(map(self._get_labeled_cells, self._iterate_tables(shard)))
        for row, (cell, label) in enumerate(cells):
            if label is not None:
                yield Record.fetch(f"shard {shard}, row {row}", label, read_cell, cell.as_py())

    def _iterate_tables(self, shard: int) -> Iterator[pa.Table]:
        try:
            yield from self.dataset.shard(self.dataset.num_shards, shard).with_format("arrow").iter(64)
        except Exception as error:  # `datasets` has already retried.
            raise UserError(f"{self.name}: the stream was interrupted ({get_first_line(error)})") from error

    def _get_labeled_cells(self, table: pa.Table) -> Iterable[tuple[pa.Scalar, int | None]]:
        """Return each image cell with its label, which is None if the row is filtered out."""
        labels = self.columns.read_labels(table)
        is_selected = (
            np.full(len(table), True)
            if self.held_out is None
            else self.columns.get_held_out_mask(table) == self.held_out
        )
        if self.label is not None:
            is_selected &= labels.values == labels.names.index(self.label) if self.label in labels.names else False
        values = labels.values if self.label is None and self.label_names else np.zeros_like(labels.values)
        return zip(
            table[self.columns.image],
            [int(value) if selected else None for value, selected in zip(values, is_selected, strict=True)],
            strict=True,
        )


def create_table_stream(
    name: str,
    kind: str,
    split: str | None,
    dataset: datasets.IterableDataset,
    columns: Columns,
    row_count: int | None,
    request: Request,
    held_out: bool | None,
) -> Source:
    """Create a `TableStream`, and raise `UserError` if the filters leave no row."""
    label, names = request.label, columns.label_names
    if names is None and label is None and request.label_column is not None:
        raise UserError(f"a stream cannot list the labels in column {columns.label!r}: set label, or disable streaming")
    if names is not None and label is not None:
        find_name_index(label, names, "label")
    names = (names or ()) if label is None else (label,)
    stream = TableStream(
        name, f"{kind}, streamed", split, names, dataset.reshard(), columns, row_count, label, held_out
    )
    if next(stream.iterate_records(1, 0, 1), None) is None:
        raise create_empty_source_error(label)
    return stream


def _shuffle_records(records: Iterable[Record], generator: random.Random) -> Iterator[Record]:
    buffer: list[Record] = []
    for record in records:
        buffer.append(record)
        if len(buffer) == SHUFFLE_BUFFER_SIZE:
            yield buffer.pop(generator.randrange(SHUFFLE_BUFFER_SIZE))
    generator.shuffle(buffer)
    yield from buffer
