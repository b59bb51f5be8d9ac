"""The types that `open_source` returns: a source with random access, or a stream."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PIL import Image

from freqkit.data.labels import IntegerArray, find_name_index
from freqkit.data.records import Record
from freqkit.data.row_storage import SplitContents, Store
from freqkit.data.sampling import SamplingSchedule
from freqkit.data.splits import Role, get_declared_role
from freqkit.errors import UserError
from freqkit.filesystem import redact_location

logger = logging.getLogger(__name__)

FINGERPRINT_SAMPLE_COUNT = 32  # images whose bytes are hashed into a fingerprint
MAX_BROKEN_EXCESS = 32  # Reading stops once broken images outnumber decoded ones by this many.
_ANIMATION_WARNING = "only the first frame is used of each file with several"


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """Images in a fixed order, with labels that index `label_names` (all 0 if there are no labels).

    `implied_role` is a role that the name of `split` does not state, such as one from the source's path.
    """

    name: str
    kind: str
    split: str | None
    label_names: tuple[str, ...]
    implied_role: Role | None = field(default=None, kw_only=True)
    _logged_warnings: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def role(self) -> Role | None:
        """Whether the images are for training or held out; None if that is unknown."""
        return self.implied_role or get_declared_role(self.split or "")

    @property
    @abstractmethod
    def count(self) -> int | None:
        """The number of images, including broken ones; None for a stream of unknown length."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """16 hex digits that depend on the images and labels, but not on the source's location."""

    @abstractmethod
    def iterate_records(self, limit: int | None, rank: int, world: int) -> Iterator[tuple[int, Record]]:
        """Yield (index, record) for the indices below `limit` with index % world == rank."""

    def has_fingerprint(self, recorded_fingerprint: str) -> bool:
        """Return whether a run that stored `recorded_fingerprint` read these images."""
        return recorded_fingerprint == self.fingerprint

    def list_item_names(self) -> list[str] | None:
        """Return each image's name in index order, or None for a stream."""
        return None

    def compute_revision(self, limit: int | None = None, rank: int = 0, world: int = 1) -> str:
        """Return a digest that changes with any edit of the selected records. `fingerprint` samples only a few."""
        digest = hashlib.sha256(self.fingerprint.encode())
        for _, record in self.iterate_records(limit, rank, world):
            digest.update(record.get_revision())
        return digest.hexdigest()

    def describe_split(self) -> str:
        """Return the start of `describe`, which does not depend on a selected label."""
        return " ".join(f"{self.name} ({self.kind}{f', {self.split}' if self.split else ''})".split())

    def describe(self) -> str:
        """Return one line for cards and results, without credentials, query strings or absolute paths."""
        image_count = "an unknown number of images" if self.count is None else _format_count(self.count, "image")
        label_list = ", ".join(map(redact_location, self.label_names[:5])) + (
            ", ..." if len(self.label_names) > 5 else ""
        )
        labels = f", {_format_count(len(self.label_names), 'label')} ({label_list})" if self.label_names else ""
        return " ".join(f"{self.describe_split()}: {image_count}{labels}".split())

    def warn_once(self, message: str) -> None:
        """Log `message` unless this source already has: training, previews and evaluation all read it."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning("%s: %s", self.name, message)

    def warn_of_animation(self, name: str) -> None:
        """Log one line for the source, however many animations it has."""
        if _ANIMATION_WARNING not in self._logged_warnings:
            self._logged_warnings.add(_ANIMATION_WARNING)
            logger.warning("%s: %s, such as %s", self.name, _ANIMATION_WARNING, name)

    def images(
        self, limit: int | None = None, *, min_side: int | None = None, rank: int = 0, world: int = 1
    ) -> Iterator[tuple[int, str, Image.Image]]:
        """Decode the images in index order. Broken images are logged and skipped.

        Args:
            limit: Read only the indices below this.
            min_side: Allow a JPEG to be decoded at a reduced size whose short side is at least this.
            rank: With `world`, read only the indices with index % world == rank.
            world: The number of processes that share the source.

        Yields:
            The index, the name and the RGB image.

        Raises:
            UserError: Most of the images are broken.
        """
        tracker = BrokenImageTracker(self)
        for index, record in self.iterate_records(limit, rank, world):
            try:
                image = record.decode(min_side, self.warn_of_animation)
            except UserError as error:
                tracker.add_error(str(error))
            else:
                tracker.decoded_count += 1
                tracker.log_pending()
                yield index, record.name, image
        if world == 1 and len(tracker.errors) > tracker.decoded_count:
            raise tracker.create_error()
        tracker.log_pending()


@dataclass(frozen=True, eq=False)
class IndexedSource(Source):
    """A source with random access: image i is row `rows[i]` of a store."""

    store: Store = field(repr=False)
    rows: IntegerArray = field(repr=False)
    labels: IntegerArray = field(repr=False)
    label_bits: bool = False
    legacy_labels: IntegerArray | None = field(default=None, repr=False)

    @property
    def count(self) -> int:
        return len(self.rows)

    @cached_property
    def fingerprint(self) -> str:
        return self._compute_fingerprint(self.labels)

    def has_fingerprint(self, recorded_fingerprint: str) -> bool:
        return recorded_fingerprint == self.fingerprint or (
            self.legacy_labels is not None and recorded_fingerprint == self._compute_fingerprint(self.legacy_labels)
        )

    def list_item_names(self) -> list[str]:
        return [self.store.get_name(row) for row in self.rows.tolist()]

    def compute_revision(self, limit: int | None = None, rank: int = 0, world: int = 1) -> str:
        return self.fingerprint if self.store.has_checksums else super().compute_revision(limit, rank, world)

    def _compute_fingerprint(self, labels: IntegerArray) -> str:
        digest = hashlib.sha256(self.rows.tobytes() + labels.tobytes())
        for part in self.store.iterate_signature():
            digest.update(part + b"\0")
        for index in get_spaced_indices(FINGERPRINT_SAMPLE_COUNT, self.count):
            digest.update(self.get_record(index).read_content())
        return digest.hexdigest()[:16]

    def get_record(self, index: int) -> Record:
        row = int(self.rows[index])
        return Record.fetch(self.store.get_name(row), int(self.labels[index]), self.store.read, row)

    def iterate_records(self, limit: int | None, rank: int, world: int) -> Iterator[tuple[int, Record]]:
        return ((index, self.get_record(index)) for index in range(self.count)[:limit][rank::world])


class StreamingSource(Source):
    """A source that supports only sequential reads."""

    @abstractmethod
    def iterate_shuffled(self, schedule: SamplingSchedule, reader_index: int, reader_count: int) -> Iterator[Record]:
        """Yield one reader's shard of the shuffled images indefinitely, starting near step `schedule.start`."""


def create_indexed_source(name: str, contents: SplitContents, label: str | None) -> IndexedSource:
    """Create a source from `contents`, restricted to the images with `label` unless that is None."""
    rows = np.arange(len(contents.store)) if contents.rows is None else contents.rows
    labels, names = contents.labels.values[rows], contents.labels.names
    if label is not None:
        if contents.labels.is_bitmask:
            raise UserError(f"label={label!r} cannot be selected when all attributes are read")
        rows = rows[labels == find_name_index(label, names, "label")]
        labels, names = np.zeros_like(rows), (label,)
    if len(rows) == 0:
        raise create_empty_source_error(label)
    bits, legacy_labels = contents.labels.is_bitmask, contents.labels.legacy_values if label is None else None
    return IndexedSource(name, contents.kind, contents.split, names, contents.store, rows, labels, bits, legacy_labels)


def create_empty_source_error(label: str | None) -> UserError:
    return UserError("no images found" + ("" if label is None else f" with the label {label!r}"))


@dataclass
class BrokenImageTracker:
    """Logs each broken image once, and raises `UserError` if most images of a source are broken."""

    source: Source
    decoded_count: int = 0
    errors: dict[str, None] = field(default_factory=dict)  # an ordered set
    pending_messages: list[str] = field(default_factory=list)

    def add_error(self, message: str, should_log: bool = True) -> None:
        self.errors[message] = None
        if should_log:
            self.pending_messages.append(message)
        count = self.source.count
        if len(self.errors) >= self.decoded_count + MAX_BROKEN_EXCESS or (count and len(self.errors) > count / 2):
            raise self.create_error()

    def log_pending(self) -> None:
        """Log the new errors. This is separate from `add_error`, so that a fully broken source prints one line."""
        for message in self.pending_messages:
            self.source.warn_once(f"skipping {message}")
        self.pending_messages.clear()

    def create_error(self) -> UserError:
        return UserError(f"{self.source.name}: most of its images are broken, such as {next(iter(self.errors))}")


def get_spaced_indices(max_count: int, stop: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices below `stop`."""
    return np.unique(np.linspace(0, stop - 1, max_count, dtype=int)).tolist()


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
