"""Decoding and cropping records into 8-bit batches. This runs in the workers, and imports no torch."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from freqkit.data.labels import IntegerArray
from freqkit.data.records import Record
from freqkit.data.sampling import MAX_REPLACEMENT_ATTEMPTS, SamplingSchedule
from freqkit.data.source_types import IndexedSource, Source, StreamingSource
from freqkit.errors import UserError

Pixels = NDArray[np.uint8]
CropDraws = NDArray[np.float64]

MAX_CACHED_BYTES = 2**30
MAX_ASPECT_RATIO = 16  # An image with a higher ratio is centre-cropped to this one.
CHUNK_SIZE = 64


@dataclass(frozen=True)
class Feed:
    """A source, and how its images are cropped to squares.

    Args:
        source: The images.
        size: The side length of the square crop, whose position is random.
        load_size: The short side is first resized to this length; by default, to `size`.
        flip: Flip half of the crops horizontally.
        schedule_factory: Creates the `SamplingSchedule`. By default, each epoch is a permutation of all images.
    """

    source: Source
    size: int
    load_size: int | None = None
    flip: bool = False
    schedule_factory: Callable[..., SamplingSchedule] = SamplingSchedule

    def __post_init__(self) -> None:
        if not 0 < self.size <= self.short_side:
            raise UserError(f"crop size must be from 1 to load_size ({self.short_side}), got {self.size}")

    @property
    def short_side(self) -> int:
        return self.size if self.load_size is None else self.load_size

    @property
    def is_cacheable(self) -> bool:
        """Whether the resized images are small enough to cache on the device."""
        return isinstance(self.source, IndexedSource) and self.source.count * 3 * self.short_side**2 <= MAX_CACHED_BYTES


@dataclass
class DecodedBatch:
    """Images of shape (H, W, 3), their labels, and the diagnostics from decoding them."""

    pixels: list[Pixels] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    enlarged_count: int = 0
    animation_names: list[str] = field(default_factory=list)
    decode_errors: list[tuple[int | None, str]] = field(default_factory=list)

    def add_first_decodable(
        self, candidates: Iterable[tuple[int | None, Record]], feed: Feed, draw: CropDraws | None
    ) -> None:
        """Append a crop of the first candidate that decodes, or the whole resized image if `draw` is None."""
        for index, record in candidates:
            try:
                image = record.decode(feed.short_side, self.animation_names.append)
            except UserError as error:
                self.decode_errors.append((index, str(error)))
                continue
            self.enlarged_count += min(image.size) < feed.short_side
            self.labels.append(record.label)
            self.pixels.append(_resize_image(image, feed) if draw is None else _crop_image(image, feed, draw))
            return


def iterate_indexed_crops(
    feed: Feed, source: IndexedSource, schedule: SamplingSchedule, worker_index: int, worker_count: int
) -> Iterator[DecodedBatch]:
    """Yield the batch of every `worker_count`-th step, from step `schedule.start + worker_index` on."""
    for step in itertools.count(schedule.start + worker_index, worker_count):
        batch = DecodedBatch()
        for position, first_index, draw in zip(
            schedule.batch_positions,
            schedule.get_indices(step, source.count),
            schedule.get_crop_draws(step),
            strict=True,
        ):
            indices = itertools.chain([first_index], schedule.iterate_replacements(step, position, source.count))
            batch.add_first_decodable(((index, source.get_record(index)) for index in indices), feed, draw)
        yield batch


def iterate_streamed_crops(
    feed: Feed, source: StreamingSource, schedule: SamplingSchedule, worker_index: int, worker_count: int
) -> Iterator[DecodedBatch]:
    """Yield the batch of every `worker_count`-th step. Each worker of each process reads its own shard."""
    rank, world_size = (
        schedule.batch_positions.start // len(schedule.batch_positions),
        schedule.batch_size // len(schedule.batch_positions),
    )
    records = source.iterate_shuffled(schedule, worker_index * world_size + rank, worker_count * world_size)
    for step in itertools.count(schedule.start + worker_index, worker_count):
        batch = DecodedBatch()
        for draw in schedule.get_crop_draws(step):
            batch.add_first_decodable(
                ((None, record) for record in itertools.islice(records, MAX_REPLACEMENT_ATTEMPTS)), feed, draw
            )
        yield batch


def iterate_resized_images(
    feed: Feed, source: IndexedSource, worker_index: int, worker_count: int
) -> Iterator[DecodedBatch]:
    """Yield every `worker_count`-th chunk of the source, resized but not cropped."""
    for first_index in range(worker_index * CHUNK_SIZE, source.count, worker_count * CHUNK_SIZE):
        chunk = DecodedBatch()
        for index in range(source.count)[first_index : first_index + CHUNK_SIZE]:
            chunk.add_first_decodable([(index, source.get_record(index))], feed, None)
        yield chunk


def compute_crop_corners(shapes: IntegerArray, size: int, draws: CropDraws) -> IntegerArray:
    """Return (top, left) of a crop of side `size` for each (height, width) in `shapes` and each draw."""
    return (draws[..., :2] * (shapes - size + 1)).astype(np.int64)


def _resize_image(image: Image.Image, feed: Feed) -> Pixels:
    return _resize_window(image, feed, np.zeros(2, np.int64), _get_resized_shape(image, feed))


def _crop_image(image: Image.Image, feed: Feed, draw: CropDraws) -> Pixels:
    top, left = corner = compute_crop_corners(_get_resized_shape(image, feed), feed.size, draw)
    if feed.is_cacheable:  # Match the device cache, which resizes whole images: a window can round differently.
        return _resize_image(image, feed)[top : top + feed.size, left : left + feed.size]
    return _resize_window(image, feed, corner, np.full(2, feed.size))


def _get_resized_shape(image: Image.Image, feed: Feed) -> IntegerArray:
    """Return (height, width) after resizing."""
    return (_get_usable_shape(image) * feed.short_side / min(image.size)).round().astype(np.int64)


def _get_usable_shape(image: Image.Image) -> IntegerArray:
    return np.minimum(image.size[::-1], MAX_ASPECT_RATIO * min(image.size))


def _resize_window(image: Image.Image, feed: Feed, corner: IntegerArray, shape: IntegerArray) -> Pixels:
    """Return the window at `corner` of the resized image, resizing only that window."""
    usable_shape, resized_shape = _get_usable_shape(image), _get_resized_shape(image, feed)
    margin = (image.size[::-1] - usable_shape) // 2
    (top, left), (bottom, right) = (margin + edge * usable_shape / resized_shape for edge in (corner, corner + shape))
    return np.asarray(
        image.resize((int(shape[1]), int(shape[0])), Image.Resampling.BICUBIC, (left, top, right, bottom))
    )
