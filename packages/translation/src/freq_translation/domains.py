"""Selection of a data source's domains, and sampling that is uniform over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from freqkit.data import (
    Feed,
    IndexedSource,
    IntegerArray,
    SamplingSchedule,
    Source,
    create_empty_source_error,
    find_name_index,
)
from freqkit.errors import UserError, prefix_errors
from freqkit.runtime import derive_seed


def select_domains(source: Source, names: Sequence[str] = ()) -> IndexedSource:
    """Return the images with the labels `names`, relabelled in that order. The default is every non-empty label."""
    if not isinstance(source, IndexedSource):
        raise UserError(f"{source.name}: a stream cannot be sampled by label")
    names = names or [name for label, name in enumerate(source.label_names) if (source.labels == label).any()]
    labels = np.full_like(source.labels, -1)
    for new_label, name in enumerate(names):
        with prefix_errors(source.name):
            if not (has_label := source.labels == find_name_index(name, source.label_names, "label")).any():
                raise create_empty_source_error(name)
        labels[has_label] = new_label
    rows, labels = source.rows[labels >= 0], labels[labels >= 0]
    return replace(source, label_names=tuple(names), rows=rows, labels=labels, legacy_labels=None)


def create_balanced_feed(source: IndexedSource, role: str, size: int, load_size: int | None = None) -> Feed:
    """Return a feed that samples domains uniformly. Feeds with one `role` share their domains, not their images."""
    domains = tuple(np.flatnonzero(source.labels == label) for label in range(len(source.label_names)))
    return Feed(
        source, size, load_size, flip=True, schedule_factory=partial(_BalancedSchedule, domains=domains, role=role)
    )


@dataclass(frozen=True)
class _BalancedSchedule(SamplingSchedule):
    """For each batch position, samples a domain uniformly, and then an image of that domain."""

    domains: tuple[IntegerArray, ...]
    role: str

    def get_indices(self, step: int, image_count: int) -> list[int]:
        return [
            next(self.iterate_replacements(step, batch_position, image_count))
            for batch_position in self.batch_positions
        ]

    def iterate_replacements(self, step: int, batch_position: int, image_count: int) -> Iterator[int]:
        image_indices = self.domains[derive_seed(self.seed, self.role, step, batch_position) % len(self.domains)]
        return (
            int(image_indices[index])
            for index in super().iterate_replacements(step, batch_position, len(image_indices))
        )

    def is_first_reader(self, index: int, image_count: int) -> bool:
        return True  # Sampling is with replacement, so every process reports its own corrupt images.
