"""The `generate` command's files: several images per reference, or one grid as in the paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from freqencoder.generate import GuidedGenerator
from freqkit.filesystem import OutputGuard
from freqkit.images import read_square, to_images, to_tensors
from freqkit.inference import (
    BatchInferenceRunner,
    InferenceInput,
    assign_input_names,
    assign_output_paths,
    resolve_output_directory,
)
from freqkit.runtime import create_sample_keys


def write_files(
    guard: OutputGuard,
    model: GuidedGenerator,
    references: Sequence[str],
    out: str,
    count: int,
    seed: int,
    truncation: float,
    format: str,
) -> None:
    """Write `count` images for each file in `references` into the directory `out`."""
    outputs = assign_output_paths(references, out, [f"_seed{seed}-{index}.{format}" for index in range(count)])
    guard.reserve_paths(
        {
            path: {"reference": file, "index": str(index)}
            for file, paths in outputs.items()
            for index, path in enumerate(paths)
        }
    )
    _create_runner(model, count, seed, truncation).write_files(guard, outputs)


def write_grid(
    guard: OutputGuard,
    model: GuidedGenerator,
    references: Sequence[str],
    out: str,
    count: int,
    seed: int,
    truncation: float,
    format: str,
) -> None:
    """Write one grid into `out`, with a row per reference and a column per style, headed by its unguided image."""
    files, path = list(assign_input_names(references, out)), resolve_output_directory(out) / f"grid_seed{seed}.{format}"
    guard.reserve_paths({path: {"reference": tuple(files)}})
    keys = create_sample_keys(seed, range(count), model.runtime.device).split(
        model.runtime.get_batch_size(model.size**2)
    )
    unguided_images = (image for batch_keys in keys for image in to_images(model.unguided(batch_keys, truncation)))
    _create_runner(model, count, seed, truncation).write_grid(guard, files, unguided_images, model.size, path)


def _create_runner(model: GuidedGenerator, count: int, seed: int, truncation: float) -> BatchInferenceRunner:
    def read_input(file: Path) -> InferenceInput:
        return InferenceInput(file, read_square(file, model.size), (model.size, model.size))

    def generate_batch(batch: Sequence[InferenceInput]) -> Iterator[Image]:
        for images in model.batches(to_tensors([item.image for item in batch]), count, seed, truncation):
            yield from to_images(images)

    return BatchInferenceRunner(read_input, generate_batch, count, model.runtime)
