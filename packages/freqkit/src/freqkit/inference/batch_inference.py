"""Batched inference on image files, for a command that computes one or more variants of each input."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from PIL.Image import Image

from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard
from freqkit.images import create_grid, require_grid_fits
from freqkit.inference.writing import IO_THREAD_COUNT, FailureCollector, ImageWriter, finalize_image, write_image
from freqkit.progress import create_progress_bar
from freqkit.runtime import Runtime, get_rank_shard, is_main_process, wrap_out_of_memory_errors

logger = logging.getLogger(__name__)

MAX_PENDING_BATCHES = 2
# The (width, height) of an input's image and of each of its masks. Inputs with equal sizes can share a batch.
InputSizes = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class InferenceInput:
    """One decoded input file.

    Attributes:
        file: Its path.
        image: The network's input.
        size: The (width, height) to which the results are resized.
        masks: Further inputs of the network.
        alpha: The results' alpha channel, which has `size`.
    """

    file: Path
    image: Image
    size: tuple[int, int]
    masks: Sequence[Image] = ()
    alpha: Image | None = None


@dataclass(frozen=True)
class BatchInferenceRunner:
    """Reads files, groups them into batches of equal size, runs a model on those, and writes the results.

    Attributes:
        read: Decodes one file. It is called on worker threads, concurrently with `infer_batch`.
        infer_batch: Maps a batch to the first variant of each input, then the second variant of each, and so on.
        variant_count: The number of results for each input.
        runtime: The model's runtime, which determines the batch size.
    """

    read: Callable[[Path], InferenceInput]
    infer_batch: Callable[[Sequence[InferenceInput]], Iterable[Image]]
    variant_count: int
    runtime: Runtime

    def write_files(
        self,
        guard: OutputGuard,
        outputs: Mapping[Path, Sequence[Path]],
        file_writers: Mapping[Path, Callable[[], None]] | None = None,
    ) -> None:
        """Write the variants of each input file. The ranks divide the files.

        A file that fails is logged, and `UserError` is raised after the other files are written.

        Args:
            guard: It has reserved all output paths.
            outputs: Maps each input file to one path for each variant.
            file_writers: For the inputs that cannot be batched, such as videos, a function that writes all outputs.
        """
        files, failures = get_rank_shard(list(outputs)), FailureCollector(len(outputs))
        file_writers = file_writers or {}
        batched_files = [file for file in files if file not in file_writers]
        with ImageWriter(guard, failures) as writer:
            for item, variant_index, result in self.iterate_results(batched_files, failures):
                writer.save(result, outputs[item.file][variant_index], item.size, item.file, item.alpha)
        for file in filter(file_writers.__contains__, files):
            with failures.collect_errors(file):
                file_writers[file]()
        failures.raise_if_failed()
        logger.info("wrote %s", os.path.commonpath([path for paths in outputs.values() for path in paths]) or ".")

    def write_grid(
        self, guard: OutputGuard, files: Sequence[Path], headings: Iterable[Image], cell_size: int, path: Path
    ) -> None:
        """Write one grid to the reserved `path`, on the main process only.

        It has a row for each of `files`, with the input and then its variants, below a row of `headings`.
        `cell_size` is an upper bound on the images' side length.
        """
        require_grid_fits(len(files) + 1, self.variant_count + 1, cell_size, path.suffix[1:])
        if not is_main_process():
            return
        header, rows = [None, *headings], {file: list[Image | None]() for file in files}
        failures = FailureCollector(len(files))
        for item, variant_index, result in self.iterate_results(files, failures):
            cells = [result] if variant_index else [item.image, result]
            rows[item.file] += [finalize_image(cell, item.size, item.alpha) for cell in cells]
        if any(rows.values()):
            write_image(guard, create_grid([row for row in (header, *rows.values()) if any(row)]), path)
        failures.raise_if_failed(across_ranks=False)
        logger.info("wrote %s", path)

    def iterate_results(
        self, files: Sequence[Path], failures: FailureCollector | None = None
    ) -> Iterator[tuple[InferenceInput, int, Image]]:
        """Yield (input, variant index, result), with variants in order. Without `failures`, errors propagate."""
        failures, result_count = failures or FailureCollector(1), len(files) * self.variant_count
        with create_progress_bar(result_count, "image", visible=len(files) > 1 and is_main_process()) as bar:
            for batch in self._group_into_batches(self._read_inputs(files, failures)):
                with failures.collect_errors(*(item.file for item in batch)):
                    result_keys = product(range(self.variant_count), batch)
                    for (variant_index, item), result in zip(result_keys, self._run_batch(batch), strict=True):
                        yield item, variant_index, result
                        bar.update()

    def _read_inputs(self, files: Sequence[Path], failures: FailureCollector) -> Iterator[InferenceInput]:
        """Yield the readable inputs in order, prefetching `IO_THREAD_COUNT` files."""
        with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
            pending_reads = deque(pool.submit(self.read, file) for file in files[:IO_THREAD_COUNT])
            for prefetch_index, file in enumerate(files, IO_THREAD_COUNT):
                if prefetch_index < len(files):
                    pending_reads.append(pool.submit(self.read, files[prefetch_index]))
                with failures.collect_errors(file):
                    yield pending_reads.popleft().result()

    def _group_into_batches(self, inputs: Iterable[InferenceInput]) -> Iterator[list[InferenceInput]]:
        """Yield batches of equal sizes. A partial batch is flushed when the buffer exceeds `MAX_PENDING_BATCHES`."""
        buckets: defaultdict[InputSizes, list[InferenceInput]] = defaultdict(list)

        def get_fill_ratio(sizes: InputSizes) -> float:
            return len(buckets[sizes]) / self.runtime.get_batch_size(max(width * height for width, height in sizes))

        for item in inputs:
            buckets[tuple(image.size for image in (item.image, *item.masks))].append(item)
            fullest_key = max(buckets, key=get_fill_ratio)
            if get_fill_ratio(fullest_key) >= 1 or sum(map(get_fill_ratio, buckets)) > MAX_PENDING_BATCHES:
                yield buckets.pop(fullest_key)
        yield from buckets.values()

    def _run_batch(self, batch: Sequence[InferenceInput]) -> Iterator[Image]:
        try:
            with wrap_out_of_memory_errors(f"pass a --size below {min(batch[0].image.size)}"):
                yield from self.infer_batch(batch)
        except UserError as error:
            raise UserError(f"{batch[0].file}: {error}") from error
