"""A sequence of results as one file: an animation, or one row of a grid."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from freqkit.filesystem import IMAGE_FORMATS, OutputGuard, get_image_format
from freqkit.images import create_grid, require_grid_fits
from freqkit.inference.writing import write_image

FRAME_MILLISECONDS = 80


def save_frames(guard: OutputGuard, frames: Sequence[Image.Image], path: Path) -> None:
    """Write `frames` to the reserved `path`: as a forward-then-reverse loop if its format animates, else as a row."""
    if get_image_format(path).animates_sequences:
        later_frames = [*frames[1:], *frames[-2:0:-1]]
        write_image(
            guard, frames[0], path, save_all=True, append_images=later_frames, duration=FRAME_MILLISECONDS, loop=0
        )
    else:
        write_image(guard, create_grid([frames]), path)


def require_frames_fit(frame_count: int, frame_size: int, format: str) -> None:
    """Raise `UserError` if `save_frames` cannot write `frame_count` square frames in `format`, such as gif."""
    # An animation is limited only by its total pixel count, as a PNG grid is.
    require_grid_fits(1, frame_count, frame_size, "png" if IMAGE_FORMATS[f".{format}"].animates_sequences else format)
