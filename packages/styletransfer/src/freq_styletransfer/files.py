"""The `stylize` command's file handling: output paths, batched images, clips and grids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL.Image import Image

from freq_styletransfer.stylize import Code, Stylizer
from freqkit.config import Compile
from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard, expand_path
from freqkit.images import (
    CLIP_SUFFIXES,
    Clip,
    detect_clip_suffix,
    has_image_suffix,
    has_video_suffix,
    list_images_and_videos,
    open_clip,
    read_first_frame,
    read_image,
    read_reduced,
    resize_image,
    write_clip,
)
from freqkit.inference import (
    BatchInferenceRunner,
    InferenceInput,
    assign_input_names,
    assign_output_paths,
)
from freqkit.runtime import wrap_out_of_memory_errors

DEFAULT_GRID_CELL_SIZE = 512
# Maps a clip and its frames to the stylised frames.
ClipTransform = Callable[[Clip, Iterator[Image]], Iterator[Image]]


def get_output_file(out: str, format: str | None) -> Path | None:
    """Return `out` as a path if it names an image or video file, or None if it names a directory."""
    path = expand_path(out)
    if path.is_dir() or not (has_image_suffix(path.name) or has_video_suffix(path)):
        return None
    if format and path.suffix.lower().replace("jpeg", "jpg") != f".{format}":
        raise UserError(f"--out {out} contradicts --format {format}")
    return path


def plan_output_paths(
    contents: Sequence[str], style_names: Sequence[str], out: str, format: str | None
) -> dict[Path, list[Path]]:
    """Map each file in `contents` to its output paths, one for each of `style_names`."""
    if (path := get_output_file(out, format)) is None:
        suffixes = [f"_{name}.{format or 'png'}" for name in style_names]
        outputs = assign_output_paths(contents, out, suffixes, list_images_and_videos)
        for file, paths in outputs.items():
            if not format and (suffix := detect_clip_suffix(file)):
                outputs[file] = [output.with_suffix(suffix) for output in paths]
        return outputs
    files = list(assign_input_names(contents, list_inputs=list_images_and_videos))
    if len(files) * len(style_names) > 1:
        raise UserError(f"--out must be a directory for {len(files) * len(style_names)} results, got the file {out}")
    if has_video_suffix(path) and files[0].exists() and not detect_clip_suffix(files[0]):
        raise UserError(f"--out {out} names a video, but {files[0]} is not a video or an animation")
    return {files[0]: [path]}


def create_runner(
    model: Stylizer, style_groups: Sequence[Sequence[Code]], size: int | None, **options: Any
) -> BatchInferenceRunner:
    """Return a runner that stylises each content once for each of `style_groups`, whose styles are blended."""

    def read_input(file: Path) -> InferenceInput:
        if has_video_suffix(file):
            image = _downscale_image(read_first_frame(file), size)
        else:
            image = read_reduced(file, size, keep_alpha=True)
        return InferenceInput(file, image, image.size)

    def stylize_batch(batch: Sequence[InferenceInput]) -> Iterator[Image]:
        for codes in style_groups:
            yield from model.stylize_images([item.image for item in batch], codes, **options)

    return BatchInferenceRunner(read_input, stylize_batch, len(style_groups), model.runtime)


def create_frame_transform(
    model: Stylizer, codes: Sequence[Code], size: int | None, compile: Compile, **options: Any
) -> ClipTransform:
    """Return a transform that limits each frame's short side to `size`, and stylises it with the blend of `codes`."""

    def transform(clip: Clip, images: Iterator[Image]) -> Iterator[Image]:
        model.optimize(compile, clip.frame_count)
        # Most players require a video's width and height to be even.
        multiple = 2 if clip.frame_rate else 1
        with wrap_out_of_memory_errors(f"give a --size below {min(size or min(clip.size), *clip.size)}"):
            yield from model.stylize_frames((_downscale_image(x, size, multiple) for x in images), codes, **options)

    return transform


def write_files(
    guard: OutputGuard,
    runner: BatchInferenceRunner,
    transforms: Sequence[ClipTransform],
    outputs: Mapping[Path, Sequence[Path]],
) -> None:
    """Write the still images in batches, and then each clip. A bad input is reported, and the rest are written."""

    def write_clips(file: Path) -> None:
        clip = open_clip(file)
        for transform, path in zip(transforms, outputs[file], strict=True):
            write_clip(guard, clip, partial(transform, clip), path)

    clip_files = [
        x for x, paths in outputs.items() if paths[0].suffix.lower() in CLIP_SUFFIXES and detect_clip_suffix(x)
    ]
    runner.write_files(guard, outputs, {file: partial(write_clips, file) for file in clip_files})


def write_grid(
    guard: OutputGuard,
    runner: BatchInferenceRunner,
    contents: Sequence[Path],
    styles: Sequence[Path],
    path: Path,
    size: int | None,
) -> None:
    """Write a grid to `path` with a row for each content and a column for each style, in cells of at most `size`."""
    cell_size = size or DEFAULT_GRID_CELL_SIZE

    def read(file: Path) -> InferenceInput:
        is_video = has_video_suffix(file)
        image = read_first_frame(file) if is_video else read_image(file, min_side=cell_size, keep_alpha=True)
        scale = min(cell_size / max(image.size), 1)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        return InferenceInput(file, resize_image(image, size), size)

    replace(runner, read=read).write_grid(guard, contents, (read(file).image for file in styles), cell_size, path)


def _downscale_image(image: Image, size: int | None, multiple: int = 1) -> Image:
    """Limit the short side of `image` to `size`. If it is resized, both sides become multiples of `multiple`."""
    if not size or min(image.size) <= size:
        return image
    width, height = (round(length * size / min(image.size)) // multiple * multiple for length in image.size)
    return resize_image(image, (width, height))
