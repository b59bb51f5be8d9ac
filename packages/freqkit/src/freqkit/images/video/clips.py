"""Videos and animations as inputs and outputs of a command. Only videos need PyAV."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from PIL.Image import Image

from freqkit.errors import UserError, prefix_errors, require_extra
from freqkit.filesystem import IMAGE_SUFFIXES, OutputGuard, list_files_by_suffix
from freqkit.images.decoding import has_image_content
from freqkit.images.video.animations import detect_animation_suffix, open_animation, write_gif, write_webp
from freqkit.images.video.frames import Clip, Frame
from freqkit.progress import create_progress_bar
from freqkit.runtime import is_main_process

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
_ANIMATION_WRITERS = {".gif": write_gif, ".webp": write_webp}
CLIP_SUFFIXES = (*VIDEO_SUFFIXES, *_ANIMATION_WRITERS)
# Yields one image for each input image, in order and all of one size.
FrameTransform = Callable[[Iterator[Image]], Iterator[Image]]


def has_video_suffix(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def detect_clip_suffix(path: Path) -> str | None:
    """Return the suffix of the format of `path` if it is a video or an animation."""
    return path.suffix.lower() if has_video_suffix(path) else detect_animation_suffix(path)


def list_images_and_videos(directory: Path) -> list[Path]:
    """Return the paths of the images and videos under `directory`, as `list_images` does. Raise `UserError` if none."""
    if not (paths := list_files_by_suffix(directory, (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES), has_image_content)):
        raise UserError(f"{directory} contains no images or videos")
    return paths


def open_clip(path: Path) -> Clip:
    """Open the video or animation at `path`. Raise `UserError` if it is damaged or unsupported."""
    if not has_video_suffix(path):
        return open_animation(path)
    _require_pyav(path)
    from freqkit.images.video.decoding import open_video

    return open_video(path)


def read_first_frame(path: Path) -> Image:
    """Return the first frame of a video, with square pixels, and log that the others are unused."""
    clip = open_clip(path)
    with closing(clip.read_frames()) as frames:
        image = next(frames).image
    logger.warning("%s has several frames: only its first frame is used", path)
    return image.resize((max(round(image.width * clip.pixel_aspect), 1), image.height))


def write_clip(guard: OutputGuard, clip: Clip, transform: FrameTransform, path: Path) -> None:
    """Write the transformed frames of `clip` to `path`, which `guard` has reserved, in the format of its suffix."""
    if has_video_suffix(path):
        _require_pyav(path)
        from freqkit.images.video.encoding import write_video
    write = _ANIMATION_WRITERS.get(path.suffix.lower()) or write_video
    with guard.open_output(path) as temporary_path, closing(_transform_frames(clip, transform)) as frames:
        write(temporary_path, frames, clip)


def _transform_frames(clip: Clip, transform: FrameTransform) -> Generator[Frame, None, None]:
    pending_frames = deque[Frame]()

    def read_images() -> Iterator[Image]:
        for frame in frames:
            pending_frames.append(frame)
            yield frame.image

    with (
        closing(clip.read_frames()) as frames,
        create_progress_bar(clip.frame_count, "frame", visible=is_main_process()) as bar,
    ):
        for image in transform(read_images()):
            yield replace(pending_frames.popleft(), image=image)
            bar.update()


def _require_pyav(path: Path) -> None:
    with prefix_errors(path):
        require_extra("video", "av")
