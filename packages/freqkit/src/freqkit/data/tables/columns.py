"""Images and labels in the columns of an Arrow table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets.utils.file_utils import xopen
from numpy.typing import NDArray

from freqkit.data.labels import IntegerArray, Labels, find_name_index, get_attribute_label_names
from freqkit.data.options import Request
from freqkit.data.records import StoredImage
from freqkit.errors import UserError, get_first_line

HELD_OUT_MODULUS = 19  # a prime, so that it is independent of any alignment padding in a file format


@dataclass(frozen=True)
class Columns:
    """The names of a table's image, label and attribute columns.

    `label_names` come from the schema. They are None for a text or integer column, whose values must be read first.
    """

    image: str
    label: str | None
    label_names: tuple[str, ...] | None
    attributes: tuple[str, ...] = ()

    @classmethod
    def from_features(cls, features: datasets.Features, request: Request) -> Self:
        image = request.image_column or next(iter(find_image_columns(features)), None)
        if image is None:
            raise UserError(f"no column holds images; the columns are {', '.join(features)}")
        if not _may_hold_images(features.arrow_schema.types[find_name_index(image, list(features), "column")]):
            raise UserError(f"column {image!r} does not hold images")
        boolean_columns = tuple(name for name, feature in features.items() if getattr(feature, "dtype", None) == "bool")
        if request.attributes and boolean_columns and request.label_column is None:
            return cls(image, None, (), boolean_columns)
        label = request.label_column or next(
            (name for name in ("label", "labels") if _is_label_feature(features.get(name))), None
        )
        if label is None:
            return cls(image, None, ())
        find_name_index(label, list(features), "column")
        if not _is_label_feature(feature := features[label]):
            raise UserError(f"column {label!r} does not hold classes, text, integers or booleans")
        if isinstance(feature, datasets.ClassLabel):
            return cls(image, label, tuple(feature.names))
        return cls(image, label, get_attribute_label_names(label) if feature.dtype == "bool" else None)

    def read_labels(self, table: pa.Table) -> Labels:
        if self.attributes:
            columns = [table[name].fill_null(False).to_numpy() for name in self.attributes]
            return Labels.from_attributes(self.attributes, np.stack(columns, 1))
        if self.label is None:
            return Labels.create_unlabeled(len(table))
        if self.label_names is None:
            return Labels.from_values(table[self.label].to_pylist())
        return Labels.from_indices(table[self.label].cast(pa.int64()).fill_null(-1).to_numpy(), self.label_names)

    def get_image_sizes(self, table: pa.Table) -> IntegerArray:
        """Return each image's length in bytes without reading it; 0 if the cell is a path."""
        cells = table[self.image]
        data = pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells
        return pc.binary_length(data).fill_null(0).to_numpy().astype(np.int64)

    def get_held_out_mask(self, table: pa.Table) -> NDArray[np.bool_]:
        """Select a fixed 5% of the rows by image size, which also works in a stream, where rows have no index."""
        return self.get_image_sizes(table) % HELD_OUT_MODULUS == 0


def find_image_columns(features: datasets.Features) -> list[str]:
    """Return the declared image columns, or else the columns with a binary type."""
    fields = features.arrow_schema
    return [name for name, feature in features.items() if isinstance(feature, datasets.Image)] or [
        field.name for field in fields if _may_hold_images(field.type)
    ]


def read_cell(cell: dict[str, Any] | bytes | None) -> StoredImage:
    """Return a cell's bytes. In a repository of image files or zips, the cell holds a path, which is resolved."""
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if data is not None:
        return data
    if not path or not all(
        url_part.startswith(("hf://", "zip://")) or "://" not in url_part for url_part in path.split("::")
    ):
        raise UserError("the row holds no image")  # A table must not trigger requests to other hosts.
    if "://" not in path:
        return Path(path)
    try:
        with xopen(path, "rb") as file:
            return file.read()
    except Exception as error:
        raise UserError(f"cannot be fetched ({get_first_line(error)})") from error


def _may_hold_images(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return "bytes" in data_type.names
    return pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type)


def _is_label_feature(feature: Any) -> bool:
    return isinstance(feature, datasets.ClassLabel) or (
        isinstance(feature, datasets.Value) and any(kind in feature.dtype for kind in ("int", "string", "bool"))
    )
