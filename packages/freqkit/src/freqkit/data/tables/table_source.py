"""A source from one split of a `datasets` table."""

from collections.abc import Iterator
from dataclasses import dataclass

import datasets
import numpy as np

from freqkit.data.options import Request
from freqkit.data.records import StoredImage
from freqkit.data.row_storage import SplitContents, Store
from freqkit.data.source_types import Source, create_indexed_source
from freqkit.data.tables.columns import Columns, read_cell
from freqkit.data.tables.streaming import create_table_stream
from freqkit.errors import UserError


@dataclass(frozen=True)
class TableStore(Store):
    """A memory-mapped table, which pickles as the names of its files."""

    table: datasets.table.TableStore
    columns: Columns

    def __len__(self) -> int:
        return len(self.table)

    def read(self, row: int) -> StoredImage:
        return read_cell(self.table.fast_slice(row, 1)[self.columns.image][0].as_py())

    def iterate_signature(self) -> Iterator[bytes]:
        yield self.columns.get_image_sizes(self.table.table).tobytes()


def create_table_source(
    name: str,
    kind: str,
    split: str | None,
    dataset: datasets.Dataset | datasets.IterableDataset,
    row_count: int | None,
    request: Request,
    held_out: bool | None = None,
) -> Source:
    """Create a source from `dataset`. `held_out` selects the held-out subset (True), the rest (False) or all (None)."""
    if dataset.features is None:
        raise UserError("streaming needs declared columns, and the data set declares none")
    columns = Columns.from_features(dataset.features, request)
    if isinstance(dataset, datasets.IterableDataset):
        return create_table_stream(name, kind, split, dataset, columns, row_count, request, held_out)
    table = dataset.data.table
    rows = None if held_out is None else np.flatnonzero(columns.get_held_out_mask(table) == held_out)
    return create_indexed_source(
        name,
        SplitContents(kind, split, TableStore(dataset.data, columns), columns.read_labels(table), rows),
        request.label,
    )
