"""Animated GIF and WebP files. Pillow's writers hold all frames in memory, so these write one frame at a time."""

import io
import struct
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import IO

from PIL import GifImagePlugin, Image, ImageChops, ImageSequence, ImageStat

from freqkit.errors import UserError, get_first_line
from freqkit.images.decoding import MAX_PIXELS, to_rgb
from freqkit.images.video.frames import Clip, Frame

_FORMATS = ("GIF", "WEBP")
_MAX_UINT16 = 2**16 - 1
_TRANSPARENT_INDEX = 255
# A GIF's palette is replaced when its mean error exceeds this multiple of its first error, plus one level.
_MAX_PALETTE_ERROR_RATIO = 1.5


def detect_animation_suffix(path: Path) -> str | None:
    """Return `.gif` or `.webp` if the content of `path` is such an animation. The image reader reports bad files."""
    if path.is_file():  # A pipe can be read only once.
        with suppress(Exception), Image.open(path, formats=_FORMATS) as image:
            suffix = f".{str(image.format).lower()}"
            with suppress(Exception):  # A damaged second frame is reported when it is read.
                return suffix if getattr(image, "is_animated", False) else None
            return suffix
    return None


def open_animation(path: Path) -> Clip:
    """Open the GIF or WebP animation at `path`."""
    with _open_image(path) as image:
        loop_count = image.info.get("loop")
        # GIF counts the repetitions after the first play, and WebP counts all plays.
        play_count = 1 if loop_count is None else loop_count and loop_count + (image.format == "GIF")
        frame_count = getattr(image, "n_frames", 1)
        return Clip(partial(_read_frames, path), image.size, frame_count, play_count)


def write_gif(path: Path, frames: Iterable[Frame], clip: Clip) -> None:
    """Write `frames` as a GIF, with the play count and pixel aspect of `clip`."""
    quantizer = _StableQuantizer()
    with path.open("wb") as file:
        for index, (image, centiseconds) in enumerate(_convert_frames(frames, clip, 100)):
            if not index:
                file.write(b"GIF89a" + struct.pack("<HH3x", *image.size))
                if clip.play_count != 1:
                    file.write(b"!\xff\x0bNETSCAPE2.0\x03\x01" + struct.pack("<Hx", max(clip.play_count - 1, 0)))
            indexed = quantizer.quantize_image(image.convert("RGB"))
            options = {"duration": 10 * min(centiseconds, _MAX_UINT16), "include_color_table": True, "disposal": 1}
            if image.mode == "RGBA":
                indexed.putpalette(bytes(indexed.getpalette() or ()).ljust(768, b"\0"))
                indexed.paste(_TRANSPARENT_INDEX, mask=image.getchannel("A").point([255] * 128 + [0] * 128))
                options |= {"transparency": _TRANSPARENT_INDEX, "disposal": 2}
            blocks = GifImagePlugin.getdata(indexed, (0, 0), **options)
            file.writelines(blocks)
            blocks.clear()  # The list belongs to a class, which only the garbage collector frees.
        file.write(b";")


def write_webp(path: Path, frames: Iterable[Frame], clip: Clip) -> None:
    """Write `frames` as an animated WebP, with the play count and pixel aspect of `clip`."""
    with path.open("wb") as file:
        file.write(b"RIFF\0\0\0\0WEBP")
        for index, (image, milliseconds) in enumerate(_convert_frames(frames, clip, 1000)):
            size = b"".join((length - 1).to_bytes(3, "little") for length in image.size)
            if not index:
                _write_chunk(file, b"VP8X", b"\x12\0\0\0" + size)  # The flags allow animation and alpha.
                _write_chunk(file, b"ANIM", struct.pack("<4xH", min(clip.play_count, _MAX_UINT16)))
            image.save(buffer := io.BytesIO(), "WEBP", quality=90, method=2)
            chunks = buffer.getvalue()[12:]
            chunks = chunks[18:] if chunks.startswith(b"VP8X") else chunks
            # The last byte makes the frame replace the canvas instead of blending with it.
            _write_chunk(file, b"ANMF", bytes(6) + size + milliseconds.to_bytes(3, "little") + b"\x02" + chunks)
        byte_count = file.tell() - 8
        file.seek(4)
        file.write(struct.pack("<I", byte_count))


class _StableQuantizer:
    """Keeps one palette for as long as it fits the frames, and does not dither: either change would flicker."""

    def __init__(self) -> None:
        self._palette, self._max_error = Image.new("RGB", (1, 1)).quantize(1), -1.0

    def quantize_image(self, image: Image.Image) -> Image.Image:
        if image.getcolors(_TRANSPARENT_INDEX):
            return image.quantize(_TRANSPARENT_INDEX)  # lossless
        indexed, error = self._apply_palette(image)
        if error > self._max_error:
            self._palette = image.quantize(_TRANSPARENT_INDEX)
            indexed, error = self._apply_palette(image)
            self._max_error = _MAX_PALETTE_ERROR_RATIO * error + 1
        return indexed

    def _apply_palette(self, image: Image.Image) -> tuple[Image.Image, float]:
        indexed = image.quantize(palette=self._palette, dither=Image.Dither.NONE)
        return indexed, sum(ImageStat.Stat(ImageChops.difference(image, indexed.convert("RGB"))).mean) / 3


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(f"{path}: too many pixels: the limit is {MAX_PIXELS // 10**6} megapixels")
            yield image
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many exception types for damaged files.
        raise UserError(f"{path}: truncated or damaged animation ({get_first_line(error)})") from error


def _read_frames(path: Path) -> Generator[Frame, None, None]:
    time = Fraction(0)
    with _open_image(path) as source:
        for image in ImageSequence.Iterator(source):
            upright = to_rgb(image, keep_alpha=True)  # Loading a WebP frame sets its duration.
            milliseconds = round(image.info.get("duration", 0))
            yield Frame(upright, time, Fraction(milliseconds, 1000))
            time += Fraction(milliseconds if milliseconds > 10 else 100, 1000)  # as browsers play it


def _convert_frames(frames: Iterable[Frame], clip: Clip, tick_rate: int) -> Iterator[tuple[Image.Image, int]]:
    """Yield each image with square pixels, and its duration in ticks. Rounding errors do not accumulate."""
    elapsed = Fraction(0)
    for frame in frames:
        start, elapsed = elapsed, elapsed + frame.duration * tick_rate
        size = max(round(frame.image.width * clip.pixel_aspect), 1), frame.image.height
        yield frame.image.resize(size), round(elapsed) - round(start)


def _write_chunk(file: IO[bytes], name: bytes, data: bytes) -> None:
    file.write(name + struct.pack("<I", len(data)) + data)
