"""Prints the time and the peak memory of `freqkit score` on two directories of generated images.

Run it as `python -m benchmarks.score [COUNT]`. The extractor is tiny and has random weights, so that the figures are
those of reading the images and comparing the features.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
from PIL import Image
from safetensors.torch import save_file

EXTRACTOR, SIDE_LENGTH = "test_resnet", 64


def write_images(directory: Path, count: int, generator: np.random.Generator) -> None:
    directory.mkdir()
    for index in range(count):
        image = Image.fromarray(generator.integers(0, 256, (4, 4, 3), np.uint8))
        image.resize((SIDE_LENGTH, SIDE_LENGTH)).save(directory / f"{index}.jpg")


def main(count: int = 50_000) -> None:
    with TemporaryDirectory() as name:
        directory, generator = Path(name), np.random.default_rng(0)
        for source in ("outputs", "references"):
            write_images(directory / source, count, generator)
        save_file(timm.create_model(EXTRACTOR, zero_init_last=False).state_dict(), directory / "weights.safetensors")
        flags = ["--extractor", f"timm:{EXTRACTOR}", "--extractor_weights", "weights.safetensors"]
        start_time = time.perf_counter()
        command = [sys.executable, "-m", "freqkit", "score", "outputs", "references", *flags]
        subprocess.run(command, cwd=name, env=os.environ | {"XDG_CACHE_HOME": name}, check=True)
        seconds, kilobytes = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"{count:,} images in each source: {seconds:.0f} s, {kilobytes / 1e6:.2f} GB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
