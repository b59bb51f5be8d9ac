"""The frames of a video or an animation, as readers and writers exchange them."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from PIL.Image import Image

# FFmpeg's code for a matrix, primaries or transfer function that a file does not state.
UNSPECIFIED = 2


@dataclass(frozen=True)
class Frame:
    """An upright RGB or RGBA image, with its presentation time and duration in seconds."""

    image: Image
    time: Fraction
    duration: Fraction


@dataclass(frozen=True)
class ColorTags:
    """A video's colour description, in FFmpeg's codes."""

    matrix: int = UNSPECIFIED
    range: int = 0
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


@dataclass(frozen=True)
class Clip:
    """A video or an animation.

    Attributes:
        read_frames: Decodes the file from its start. It raises `UserError` at a damaged frame.
        size: Width and height of the upright frames.
        play_count: How often an animation plays; 0 is forever.
        frame_rate: The average, for a video.
        time_base: The unit of the timestamps, in seconds.
        pixel_aspect: A pixel's width divided by its height.
        audio_file: The video to take the audio from.
    """

    read_frames: Callable[[], Generator[Frame, None, None]]
    size: tuple[int, int]
    frame_count: int
    play_count: int = 0
    frame_rate: Fraction | None = None
    time_base: Fraction = Fraction(1, 1000)
    pixel_aspect: Fraction = Fraction(1)
    color_tags: ColorTags = ColorTags()
    audio_file: Path | None = None
