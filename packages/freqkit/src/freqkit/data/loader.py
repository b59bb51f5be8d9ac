"""Infinite batches on a device, in which a sample depends only on the seed, the step and its batch position."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from freqkit.data.crops import DecodedBatch, Feed, iterate_indexed_crops, iterate_resized_images, iterate_streamed_crops
from freqkit.data.device_cache import DeviceImageCache, copy_to_device
from freqkit.data.sampling import SamplingSchedule
from freqkit.data.source_types import BrokenImageTracker, IndexedSource, Source, StreamingSource
from freqkit.data.sources.directory import DirectoryStore
from freqkit.data.workers import iterate_round_robin
from freqkit.errors import UserError

__all__ = ["Feed", "batches"]

Batches = Generator[tuple[Tensor, Tensor], None, None]


def batches(
    feed: Feed, *, name: str, seed: int, batch_size: int, places: range, start: int, device: torch.device, workers: int
) -> Batches:
    """Yield one process's shard of each global batch, from step `start` on. Close the generator to stop the workers.

    Unless the source is a stream, a sample and its crop depend only on `seed`, `name`, the step and the position.

    Args:
        feed: The images, and how to crop them.
        name: Distinguishes the feeds of one run, so that each has its own order.
        seed: The run's seed.
        batch_size: The size of the global batch.
        places: This process's contiguous positions in the global batch.
        start: The first step, counted from 0.
        device: The device of the yielded tensors.
        workers: The number of decoding processes; 0 decodes in the calling process.

    Yields:
        Images, (len(places), 3, size, size) float32 in [0, 1], and their int64 labels.

    Raises:
        UserError: Most images are broken, their directory no longer exists, a stream failed, or a worker died.

    Example:
        >>> from PIL import Image
        >>> from freqkit.data import open_source
        >>> Image.new("RGB", (12, 8)).save("black.png")
        >>> feed, cpu = Feed(open_source("black.png"), size=8), torch.device("cpu")
        >>> loader = batches(feed, name="a", seed=0, batch_size=2, places=range(2), start=0, device=cpu, workers=0)
        >>> images, labels = next(loader)
        >>> images.shape
        torch.Size([2, 3, 8, 8])
    """
    schedule = feed.schedule_factory(name, seed, batch_size, places, start)
    with closing(_Loader(feed, schedule, device, workers, BrokenImageTracker(feed.source)).iterate_crops()) as crops:
        for step, (pixels, labels) in enumerate(crops, start):
            images = pixels.permute(0, 3, 1, 2)
            if feed.flip:
                flipped = copy_to_device(schedule.get_crop_draws(step)[:, 2] < 0.5, device)
                images = torch.where(flipped[:, None, None, None], images.flip(-1), images)
            yield images.to(torch.float32, memory_format=torch.contiguous_format).div_(255), labels


@dataclass
class _Loader:
    """Copies 8-bit crops, (B, size, size, 3), to the device, and logs the diagnostics from decoding."""

    feed: Feed
    schedule: SamplingSchedule
    device: torch.device
    worker_count: int
    tracker: BrokenImageTracker
    enlarged_count: int = 0

    def iterate_crops(self) -> Batches:
        feed, schedule, source = self.feed, self.schedule, self.feed.source
        if isinstance(source, StreamingSource):
            yield from self._iterate_decoded(partial(iterate_streamed_crops, feed, source, schedule))
        elif isinstance(source, IndexedSource):
            if feed.is_cacheable:
                # Filling the cache decodes every image, so it waits until the run has read that many.
                step_count = -(-source.count // len(schedule.batch_positions))
                yield from self._iterate_decoded(partial(iterate_indexed_crops, feed, source, schedule), step_count)
                schedule = replace(schedule, start=schedule.start + step_count)
                yield from self._iterate_cached(source, schedule)
            yield from self._iterate_decoded(partial(iterate_indexed_crops, feed, source, schedule))

    def _iterate_decoded(
        self, create_iterator: Callable[[int, int], Iterator[DecodedBatch]], step_count: int | None = None
    ) -> Batches:
        with closing(self._run_workers(create_iterator)) as decoded_batches:
            for batch in itertools.islice(decoded_batches, step_count):
                if len(batch.labels) < len(self.schedule.batch_positions):
                    raise self.tracker.create_error()
                yield (
                    copy_to_device(np.stack(batch.pixels), self.device),
                    copy_to_device(np.array(batch.labels, np.int64), self.device),
                )

    def _iterate_cached(self, source: IndexedSource, schedule: SamplingSchedule) -> Batches:
        """Yield batches from a device cache indefinitely, or nothing if the images exceed its memory budget."""
        with closing(self._run_workers(partial(iterate_resized_images, self.feed, source))) as chunks:
            cache = DeviceImageCache.from_chunks(chunks, source.labels, self.device)
        if cache is not None:
            yield from (cache.get_crops(schedule, step, self.feed.size) for step in itertools.count(schedule.start))

    def _run_workers(
        self, create_iterator: Callable[[int, int], Iterator[DecodedBatch]]
    ) -> Generator[DecodedBatch, None, None]:
        with closing(iterate_round_robin(create_iterator, self.worker_count)) as decoded_batches:
            for batch in decoded_batches:
                self._report_diagnostics(batch)
                yield batch

    def _report_diagnostics(self, batch: DecodedBatch) -> None:
        source, tracker = self.feed.source, self.tracker
        tracker.decoded_count += len(batch.labels)
        for index, message in batch.decode_errors:
            _require_directory(source, index)
            if message not in tracker.errors:
                tracker.add_error(message, index is None or self.schedule.is_first_reader(index, source.count or 0))
        tracker.log_pending()
        for name in batch.animation_names:
            source.warn_of_animation(name)
        self.enlarged_count += batch.enlarged_count
        if self.enlarged_count > tracker.decoded_count / 2 and self.schedule.batch_positions.start == 0:
            source.warn_once(f"most of the images read are smaller than {self.feed.short_side} px, and are enlarged")


def _require_directory(source: Source, index: int | None) -> None:
    """Raise `UserError` if the directory of image `index` is missing: skipping its images would change the data."""
    if index is not None and isinstance(source, IndexedSource) and isinstance(source.store, DirectoryStore):
        directory = source.store.read(int(source.rows[index])).parent
        if not directory.is_dir():
            raise UserError(f"the data directory {directory} was renamed, deleted or unmounted during training")
