"""The commands that render saved latents: unchanged, interpolated, style-mixed or moved along a direction."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from PIL.Image import Image

from freq_inversion.invert import Inverter
from freq_inversion.latents import Latent
from freqkit.errors import UserError, prefix_errors
from freqkit.filesystem import OutputGuard, expand_path, list_files_by_suffix
from freqkit.images import create_grid, require_grid_fits, to_image
from freqkit.inference import (
    assign_output_paths,
    convert_files,
    require_frames_fit,
    resolve_output_directory,
    save_frames,
    shorten_name,
    write_image,
)

logger = logging.getLogger(__name__)
GRID_FRACTIONS = (-1, -0.5, 0, 0.5, 1)


def render_files(guard: OutputGuard, model: Inverter, latents: Sequence[str], out: str, format: str) -> None:
    """Render the files or directories `latents` into the directory `out`, then raise if any file failed."""
    render_latent = model.drawer()
    _convert_latent_files(guard, latents, out, [f".{format}"], lambda latent: [to_image(render_latent(latent))])


def edit_files(
    guard: OutputGuard,
    model: Inverter,
    latents: Sequence[str],
    out: str,
    direction: int,
    amount: float,
    styles: tuple[int, int] | None,
    format: str,
) -> None:
    """Write into `out` each of the files or directories `latents` after `edit_latent`, as an image and as a latent."""
    model.require_valid_edit(direction, styles)

    def create_outputs(latent: Latent) -> list[Image | Latent]:
        edited_latent = model.edit_latent(latent, direction, amount, styles)
        return [model.render(edited_latent), edited_latent]

    name = f"_direction{direction}{amount:+g}{_describe_styles(styles)}"
    _convert_latent_files(guard, latents, out, [f"{name}.{format}", f"{name}.safetensors"], create_outputs)


def explore_files(
    guard: OutputGuard,
    model: Inverter,
    latents: Sequence[str],
    out: str,
    count: int,
    amount: float,
    styles: tuple[int, int] | None,
    format: str,
) -> None:
    """Write a grid for each latent: a row for each of `count` directions, from -`amount` to `amount`."""
    if count > (w_width := model.config.generator.w_width):
        raise UserError(f"--count must be at most the length of w, {w_width}, got {count}")
    model.require_valid_edit(count - 1, styles)
    require_grid_fits(count, len(GRID_FRACTIONS), model.size, format)

    render_latent = model.drawer()

    def create_outputs(latent: Latent) -> list[Image]:
        rows = [
            [
                to_image(render_latent(model.edit_latent(latent, direction, fraction * amount, styles)))
                for fraction in GRID_FRACTIONS
            ]
            for direction in range(count)
        ]
        return [create_grid(rows)]

    _convert_latent_files(guard, latents, out, [f"_directions{_describe_styles(styles)}.{format}"], create_outputs)


def morph_files(guard: OutputGuard, model: Inverter, files: Sequence[str], out: str, frames: int, format: str) -> None:
    """Write the interpolation through the latent `files` into `out`, with `frames` images per consecutive pair."""
    require_frames_fit(frames * (len(files) - 1), model.size, format)
    latents = [Latent.load(file) for file in files]
    path = shorten_name(resolve_output_directory(out) / f"{_join_stems(files)}_morph.{format}")
    guard.reserve_paths({path: {"latents": tuple(map(expand_path, files))}})
    interpolated_latents = (
        first.morph(second, index / (frames - 1)) for first, second in pairwise(latents) for index in range(frames)
    )
    save_frames(guard, [to_image(image) for image in map(model.drawer(), interpolated_latents)], path)
    logger.info("wrote %s", path)


def mix_files(
    guard: OutputGuard, model: Inverter, content: str, style: str, out: str, crossover: int | None, format: str
) -> None:
    """Write the style mix of the latent files `content` and `style` into `out`, as an image and as a latent."""
    mixed_latent = Latent.load(content).mix(Latent.load(style), crossover)
    name = f"{_join_stems([content, style])}_mix{'' if crossover is None else crossover}.{format}"
    path = shorten_name(resolve_output_directory(out) / name)
    latent_path = path.with_suffix(".safetensors")
    inputs = {"content": expand_path(content), "style": expand_path(style)}
    guard.reserve_paths({path: inputs, latent_path: inputs})
    write_image(guard, model.render(mixed_latent), path)
    with guard.open_output(latent_path) as temporary_path:
        mixed_latent.save(temporary_path)
    logger.info("wrote %s", path)


def _convert_latent_files(
    guard: OutputGuard,
    latents: Sequence[str],
    out: str,
    suffixes: Sequence[str],
    create_outputs: Callable[[Latent], Sequence[Image | Latent]],
) -> None:
    """Write `create_outputs` of each latent under its name with `suffixes`, then raise if any file failed."""

    def convert_file(file: Path) -> Sequence[Image | Latent]:
        latent = Latent.load(file)
        with prefix_errors(file):
            return create_outputs(latent)

    list_latents = partial(list_files_by_suffix, suffixes=(".safetensors",))
    outputs = assign_output_paths(latents, out, suffixes, list_inputs=list_latents)
    guard.reserve_paths({path: {"latent": file} for file, paths in outputs.items() for path in paths})
    convert_files(guard, outputs, out, convert_file)


def _describe_styles(styles: tuple[int, int] | None) -> str:
    return f"_styles{styles[0]}-{styles[1]}" if styles else ""


def _join_stems(files: Sequence[str]) -> str:
    return f"{Path(files[0]).stem}_{Path(files[-1]).stem}"
