"""Decoding of MP4, QuickTime, Matroska and WebM files with PyAV, as upright RGB frames."""

import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import ColorTrc, Interpolation, VideoReformatter
from PIL import Image

from freqkit.errors import UserError, get_first_line
from freqkit.images.decoding import MAX_PIXELS
from freqkit.images.video.frames import UNSPECIFIED, Clip, ColorTags, Frame
from freqkit.images.video.matroska import find_invalid_offset

# The default rounding darkens each conversion between YUV and RGB by about one level.
INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_RGB_MATRIX, _BT709, _BT601 = 0, 1, 5
# FFmpeg gets a file object and no protocol, so a playlist or a reference cannot make it open anything else.
_INPUT_OPTIONS = {"format_whitelist": "mov,matroska", "protocol_whitelist": "none"}
_DEFAULT_FRAME_RATE = 25


def open_video(path: Path) -> Clip:
    """Check the container and decode the first frame. Raise `UserError` for a truncated, damaged or HDR video."""
    with open_container(path) as container:
        stream = _get_video_stream(container, path)
        # FFmpeg treats a truncation as the end of the video.
        indexed_size = max((x.pos + x.size for track in container.streams for x in track.index_entries), default=0)
        if indexed_size > path.stat().st_size:
            raise _create_damage_error(path, "the file ends before its last frame")
        if (offset := find_invalid_offset(path)) is not None:
            raise _create_damage_error(path, f"invalid element at byte {offset}")
        first_frame, frame_count = None, 0
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise _create_damage_error(path, f"packet {frame_count} is incomplete")
            frame_count += bool(packet.size) and not packet.is_discard
            first_frame = first_frame or next(iter(stream.decode(packet)), None)
        if first_frame is None:
            raise _create_damage_error(path, "no frame can be decoded")
        if first_frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            raise UserError(f"{path}: HDR video (PQ or HLG) is not supported; export it as SDR")
        transpositions = _get_transpositions(first_frame)
        size, pixel_aspect = (first_frame.width, first_frame.height), _to_fraction(stream.sample_aspect_ratio or 1)
        read_frames = partial(_read_frames, path, size, transpositions)
        if Image.Transpose.TRANSPOSE in transpositions:
            size, pixel_aspect = size[::-1], 1 / pixel_aspect
        return Clip(
            read_frames,
            size,
            frame_count,
            frame_rate=_to_fraction(stream.average_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE),
            time_base=_to_fraction(stream.time_base),
            pixel_aspect=pixel_aspect,
            color_tags=_get_color_tags(first_frame),
            audio_file=path if container.streams.audio else None,
        )


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Open `path` for demuxing, with errors converted as `wrap_decoding_errors` does."""
    with (
        wrap_decoding_errors(path),
        path.open("rb") as file,
        av.open(file, "r", container_options=dict(_INPUT_OPTIONS)) as container,
    ):
        yield container


@contextmanager
def wrap_decoding_errors(path: Path) -> Iterator[None]:
    """Convert FFmpeg and I/O errors into a `UserError` that names `path`."""
    try:
        yield
    except av.FFmpegError as error:
        raise _create_damage_error(path, str(error.strerror).lower()) from error
    except OSError as error:
        raise UserError(f"{path}: {(error.strerror or get_first_line(error)).lower()}") from error


def resolve_matrix(matrix: int, size: tuple[int, int]) -> int:
    """Return `matrix`, or if it is unspecified, the one that players assume for frames of `size`."""
    if matrix != UNSPECIFIED:
        return matrix
    return _BT709 if max(size) >= 1280 or min(size) > 576 else _BT601


def _read_frames(
    path: Path, size: tuple[int, int], transpositions: list[Image.Transpose]
) -> Generator[Frame, None, None]:
    """Each frame is yielded one step late, because only the next timestamp gives its duration reliably."""
    reformatter, previous = VideoReformatter(), None
    with open_container(path) as container:
        stream = _get_video_stream(container, path)
        time_base = _to_fraction(stream.time_base)
        default_duration = 1 / _to_fraction(stream.average_rate or _DEFAULT_FRAME_RATE)
        for index, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise _create_damage_error(path, f"frame {index} has errors")
            frame.colorspace = resolve_matrix(frame.colorspace, size)
            pixels = reformatter.reformat(frame, *size, "rgb24", interpolation=INTERPOLATION).to_ndarray()
            image = Image.fromarray(pixels)
            for transposition in transpositions:
                image = image.transpose(transposition)
            time = (frame.pts or 0) * time_base
            if previous:
                time = time if time > previous.time else previous.time + time_base
                yield Frame(previous.image, previous.time, time - previous.time)
            previous = Frame(image, time, frame.duration * time_base or default_duration)
    if previous:
        yield previous


def _get_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams or streams[0].codec_context is None:
        raise UserError(f"{path}: no video stream in a supported codec")
    streams[0].codec_context.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
    return streams[0]


def _get_transpositions(frame: av.VideoFrame) -> list[Image.Transpose]:
    """Return the steps that apply the display matrix, which maps (x, y) to (a x + c y, b x + d y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
    is_transposed = abs(b) > abs(a)
    steps = {
        Image.Transpose.TRANSPOSE: is_transposed,
        Image.Transpose.FLIP_LEFT_RIGHT: (c if is_transposed else a) < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: (b if is_transposed else d) < 0,
    }
    return [step for step, is_needed in steps.items() if is_needed]


def _get_color_tags(frame: av.VideoFrame) -> ColorTags:
    if frame.format.is_rgb or frame.colorspace == _RGB_MATRIX:
        return ColorTags(_BT709, primaries=frame.color_primaries, transfer=frame.color_trc)
    return ColorTags(frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc)


def _to_fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator)


def _create_damage_error(path: Path, cause: str) -> UserError:
    return UserError(f"{path}: truncated or damaged video ({cause})")
