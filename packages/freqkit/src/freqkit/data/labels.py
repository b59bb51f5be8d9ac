"""The labels of a source's images."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from freqkit.errors import UserError

IntegerArray = NDArray[np.int64]
MAX_ATTRIBUTE_COUNT = 63  # the value bits of an int64


@dataclass(frozen=True)
class Labels:
    """Each row's label, as an index into `names`; -1 where a labelled source has none for a row.

    With `is_bitmask`, a row may have any number of labels, and bit i of its value says whether it has `names[i]`.
    `legacy_values` are the values that release 0.1 assigned to the same rows, if they may differ.
    """

    names: tuple[str, ...]
    values: IntegerArray
    is_bitmask: bool = False
    legacy_values: IntegerArray | None = None

    @classmethod
    def create_unlabeled(cls, count: int) -> Self:
        return cls((), np.zeros(count, np.int64))

    @classmethod
    def from_values(cls, values: Sequence[Any], names: Sequence[Any] | None = None) -> Self:
        """Encode `values` as indices into `names`, which defaults to the sorted distinct values."""
        indices = {name: index for index, name in enumerate(names or sorted(set(values) - {None}))}
        return cls.from_indices([indices.get(value, -1) for value in values], list(map(str, indices)))

    @classmethod
    def from_attributes(cls, names: Sequence[str], table: Any) -> Self:
        """Pack a boolean `table` of shape (rows, len(names)) into one bitmask per row."""
        if len(names) > MAX_ATTRIBUTE_COUNT:
            raise UserError(f"at most {MAX_ATTRIBUTE_COUNT} attributes are supported, got {len(names)}")
        return cls(tuple(names), np.asarray(table, np.int64) @ (1 << np.arange(len(names))), is_bitmask=True)

    @classmethod
    def from_indices(cls, values: Any, names: Sequence[str]) -> Self:
        """Wrap indices into `names`. If all are negative, the result is unlabeled."""
        values = np.asarray(values, np.int64)
        return cls(tuple(names), values) if (values >= 0).any() else cls.create_unlabeled(len(values))


def get_attribute_label_names(attribute: str) -> tuple[str, str]:
    """Return the label names for the values False and True of a boolean attribute."""
    return f"not_{attribute}", attribute


def find_name_index(requested: str, names: Sequence[str], noun: str) -> int:
    """Return the index of `requested` in `names`, or raise a `UserError` that suggests the closest names.

    `noun` says what the names are, such as "label" or "column".
    """
    if requested not in names:
        suggestions = ", ".join(get_close_matches(requested, names, 10, 0) if len(names) > 30 else names)
        raise UserError(
            f"no {noun} {requested!r}; " + (f"try {suggestions}" if names else f"the source has no {noun}s")
        )
    return names.index(requested)
