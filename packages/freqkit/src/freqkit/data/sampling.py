"""The order of images, the crops and the replacements for broken images, as functions of the seed and the step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from freqkit.data.labels import IntegerArray
from freqkit.runtime import derive_seed

MAX_REPLACEMENT_ATTEMPTS = 100  # If half of a source is broken, all attempts fail with probability 2**-100.


@dataclass(frozen=True)
class SamplingSchedule:
    """Selects the images and crops for one process's positions in each global batch.

    Args:
        name: The feed's name, which is part of every seed.
        seed: The run's seed.
        batch_size: The size of the global batch.
        batch_positions: This process's contiguous positions in the global batch.
        start: The first step, counted from 0.
    """

    name: str
    seed: int
    batch_size: int
    batch_positions: range
    start: int

    def get_indices(self, step: int, image_count: int) -> list[int]:
        """Return the image index for each batch position. The order is a concatenation of per-epoch permutations."""
        epoch_offsets = (divmod(step * self.batch_size + position, image_count) for position in self.batch_positions)
        return [
            int(get_epoch_permutation(self.seed, self.name, epoch, image_count)[offset])
            for epoch, offset in epoch_offsets
        ]

    def iterate_replacements(self, step: int, position: int, image_count: int) -> Iterator[int]:
        """Yield the image indices to try, in order, if the image at `position` is broken."""
        return (
            derive_seed(self.seed, self.name, "stand-in", step, position, attempt) % image_count
            for attempt in range(MAX_REPLACEMENT_ATTEMPTS)
        )

    def get_crop_draws(self, step: int) -> NDArray[np.float64]:
        """Return (len(batch_positions), 3) uniform numbers in [0, 1), for the crop's top, its left and the flip."""
        generator = np.random.default_rng(derive_seed(self.seed, self.name, "crop", step))
        return generator.random((self.batch_positions.stop, 3))[self.batch_positions.start :]

    def is_first_reader(self, index: int, image_count: int) -> bool:
        """Return whether this process is the first to read image `index` from step `start` on. Exactly one is."""
        first_sample = self.start * self.batch_size
        sample_numbers = (
            epoch * image_count
            + int(np.argmax(get_epoch_permutation(self.seed, self.name, epoch, image_count) == index))
            for epoch in (first_sample // image_count, first_sample // image_count + 1)
        )
        return (
            next(number for number in sample_numbers if number >= first_sample) % self.batch_size
            in self.batch_positions
        )


@lru_cache(maxsize=8)
def get_epoch_permutation(seed: int, name: str, epoch: int, image_count: int) -> IntegerArray:
    return np.random.default_rng(derive_seed(seed, name, "order", epoch)).permutation(image_count)
