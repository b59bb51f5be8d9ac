"""Prints the speed of `stylize` on a 720p video, and the flicker of a static scene with noise.

Run it as `python -m benchmarks.video`. Further arguments, such as `--model` or `--device`, go to `stylize`.
"""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image, ImageOps

from benchmarks.adain import EXAMPLE_DIRECTORY
from freq_styletransfer import cli
from freqkit.images import open_clip, read_image

FRAME_SIZE = 1280, 720
FRAME_COUNT = 50
FRAME_RATE = 25
NOISE_SIGMA = 3
PAN_PIXELS_PER_FRAME = 6


def create_frames(noise_sigma: float, pan_step: int) -> Iterator[Image.Image]:
    (width, height), generator = FRAME_SIZE, np.random.default_rng(0)
    scene = np.asarray(
        ImageOps.fit(read_image(EXAMPLE_DIRECTORY / "chelsea.jpg"), (width + pan_step * FRAME_COUNT, height))
    )
    for index in range(FRAME_COUNT):
        pixels = scene[:, index * pan_step :][:, :width] + generator.normal(0, noise_sigma, (height, width, 3))
        yield Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def write_video(path: Path, images: Iterable[Image.Image]) -> None:
    with av.open(str(path), "w") as container:
        # The quality is high enough to retain the noise.
        stream = container.add_stream("libx264", Fraction(FRAME_RATE), {"preset": "ultrafast", "crf": "14"})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))


def compute_flicker(path: Path) -> float:
    """Return the mean absolute difference between consecutive frames, in levels of 255."""
    frames = (np.asarray(frame.image, np.int16) for frame in open_clip(path).read_frames())
    return float(np.mean([np.abs(first - second).mean() for first, second in pairwise(frames)]))


def main(arguments: Sequence[str]) -> None:
    with TemporaryDirectory() as directory:
        for name, pan_step in (("static", 0), ("pan", PAN_PIXELS_PER_FRAME)):
            source, output = Path(directory, f"{name}.mp4"), Path(directory, f"{name}_stylized.mp4")
            write_video(source, create_frames(NOISE_SIGMA, pan_step))
            flags = ["--style", str(EXAMPLE_DIRECTORY / "starry_night.jpg"), "--out", str(output), *arguments]
            start_time = time.perf_counter()
            cli.main(["stylize", str(source), *flags])
            print(f"{name}: {FRAME_COUNT / (time.perf_counter() - start_time):.1f} frames per second at 720p")
            if not pan_step:
                print(f"{name}: flicker of {compute_flicker(output):.2f} levels; input {compute_flicker(source):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
