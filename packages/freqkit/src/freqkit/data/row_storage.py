"""What a layout with random access returns: undecoded images by row number, and their labels."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from freqkit.data.labels import IntegerArray, Labels
from freqkit.data.records import StoredImage


class Store(ABC):
    """Random access to undecoded images. A store must be picklable, so that it can be sent to a worker."""

    has_checksums: ClassVar[bool] = False
    """Whether `iterate_signature` covers every byte of every image."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, row: int) -> StoredImage:
        """Return the undecoded image in `row`, or raise `UserError` if it cannot be read."""

    def get_name(self, row: int) -> str:
        return f"row {row}"

    def iterate_signature(self) -> Iterator[bytes]:
        """Yield metadata that identifies the images without reading them: names, sizes or checksums."""
        return iter(())


class PerProcess[T]:
    """A file handle that is not shared with workers: each process opens its own on first use."""

    def __init__(self, open_handle: Callable[[], T]) -> None:
        self.open_handle = open_handle
        self.handles_by_pid: dict[int, T] = {}

    def get(self) -> T:
        if os.getpid() not in self.handles_by_pid:
            self.handles_by_pid[os.getpid()] = self.open_handle()
        return self.handles_by_pid[os.getpid()]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self.open_handle,)


@dataclass(frozen=True)
class SplitContents:
    """One split of a layout.

    Args:
        kind: The layout's name in descriptions and model cards.
        split: The split's name, or None if the layout has no splits.
        store: The images.
        labels: The label of each row of `store`.
        rows: The rows of `store` that belong to the split; None selects all.
        has_label_columns: Whether the layout supports the option `label_column`.
    """

    kind: str
    split: str | None
    store: Store
    labels: Labels
    rows: IntegerArray | None = None
    has_label_columns: bool = False
