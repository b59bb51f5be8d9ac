"""Writing results on worker threads, and continuing after a file fails."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL.Image import Image

from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard
from freqkit.images import resize_image, save_image
from freqkit.runtime import get_distributed_context

logger = logging.getLogger(__name__)

IO_THREAD_COUNT = min(os.cpu_count() or 1, 8)
# The capacity of the write queue, which is several of a GPU's batches.
MAX_PENDING_PIXELS = 2**24


def write_image(guard: OutputGuard, image: Image, path: Path, **options: Any) -> None:
    """Write `image` with its mark to `path`, which `guard` has reserved. `options` go to Pillow's encoder."""
    with guard.open_output(path, durable=False) as temporary_path:
        save_image(image, temporary_path, **options)


def finalize_image(image: Image, size: tuple[int, int], alpha: Image | None = None) -> Image:
    """Return `image` resized to `size`, with `alpha`, which has that size, as its alpha channel."""
    image = resize_image(image, size)
    if alpha is not None:
        image = image.convert("RGBA")
        image.putalpha(alpha)
    return image


class FailureCollector:
    """Logs the errors of individual files, so that a command processes the others and fails at the end.

    Args:
        file_count: The number of input files over all ranks. If it is 1, errors propagate at once.
    """

    def __init__(self, file_count: int) -> None:
        self._file_count, self._failed_files = file_count, set[Path]()

    @contextmanager
    def collect_errors(self, *files: Path) -> Iterator[None]:
        """Log and suppress a `UserError` from the block, and count `files` as failed."""
        try:
            yield
        except UserError as error:
            if self._file_count == 1:
                raise
            logger.error(str(error))
            self._failed_files.update(files)

    def raise_if_failed(self, across_ranks: bool = True) -> None:
        """Raise `UserError` with the number of failed files, if there are any.

        With `across_ranks`, only the main process raises, after the others have finished: a launcher terminates all
        ranks as soon as one fails.
        """
        failure_count = len(self._failed_files)
        if across_ranks:
            failure_count = get_distributed_context().sum_on_main_process(failure_count)
        if failure_count:
            remainder = "; the others were written" if failure_count < self._file_count else ""
            raise UserError(f"{failure_count} of {self._file_count} files failed{remainder}")


class _PendingWrite(NamedTuple):
    source: Path
    pixel_count: int
    future: Future[None]


class ImageWriter:
    """A context manager that encodes and writes images on worker threads. Without `failures`, errors propagate."""

    def __init__(self, guard: OutputGuard, failures: FailureCollector | None = None) -> None:
        self._guard, self._failures = guard, failures or FailureCollector(1)
        self._pool = ThreadPoolExecutor(IO_THREAD_COUNT)
        self._pending_writes = deque[_PendingWrite]()
        self._pending_pixel_count = 0

    def save(
        self,
        image: Image,
        path: Path,
        size: tuple[int, int] | None = None,
        source: Path | None = None,
        alpha: Image | None = None,
    ) -> None:
        """Queue `finalize_image(image, size, alpha)` for `path`. An error is attributed to the input file `source`."""
        width, height = size or image.size
        future = self._pool.submit(
            lambda: write_image(self._guard, finalize_image(image, (width, height), alpha), path)
        )
        self._pending_writes.append(_PendingWrite(source or path, width * height, future))
        self._pending_pixel_count += width * height
        while self._pending_writes and (self._pending_writes[0].future.done() or self._is_queue_full()):
            self._wait_for_oldest_write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        with self._pool:
            while self._pending_writes and exception_type is None:
                self._wait_for_oldest_write()

    def _is_queue_full(self) -> bool:
        return len(self._pending_writes) > 2 and self._pending_pixel_count > MAX_PENDING_PIXELS

    def _wait_for_oldest_write(self) -> None:
        source, pixel_count, future = self._pending_writes.popleft()
        self._pending_pixel_count -= pixel_count
        with self._failures.collect_errors(source):
            future.result()
