"""Loading a directory of large JPEGs. `python -m benchmarks.data` prints the start-up time by file count."""

import itertools
import statistics
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

from benchmarks.harness import Case, assert_results_close, format_row
from freqkit.data import Feed, Source, batches, open_source
from freqkit.images import to_image

BATCH_SIZE, STEP_COUNT, WORKER_COUNT = 8, 48, 2


def create_cases(device: torch.device) -> Iterator[Case]:
    """Each call starts its own workers, so that neither loader prefetches while the other is timed."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_dataset(Path(temporary_directory), 10_000, (1500, 2000))  # Too many for the device cache.
        source, megabytes = open_source(directory), next(directory.rglob("*.jpg")).stat().st_size / 1e6
        for load_size, size in (256, 256), (512, 256):
            transforms = [v2.Resize(load_size, InterpolationMode.BICUBIC), v2.RandomCrop(size), v2.PILToTensor()]
            # The two loaders crop differently, so only the statistics are compared.
            yield Case(
                f"Load JPEGs, resize to {load_size}, crop {size}",
                f"{BATCH_SIZE * STEP_COUNT} of 2000x1500 and {megabytes:.1f} MB, {WORKER_COUNT} workers",
                partial(load_with_freqkit, source, size, load_size, device),
                {"ImageFolder": partial(load_with_torchvision, ImageFolder(directory, v2.Compose(transforms)), device)},
                target=2,
                check=lambda a, b: assert_results_close([a.mean(), a.std()], [b.mean(), b.std()], 0.1),
            )


def load_with_freqkit(
    source: Source, size: int, load_size: int, device: torch.device, steps: int = STEP_COUNT
) -> Tensor:
    options = {"name": "data", "seed": 0, "batch_size": BATCH_SIZE, "places": range(BATCH_SIZE), "start": 0}
    with closing(batches(Feed(source, size, load_size), device=device, workers=WORKER_COUNT, **options)) as loader:
        return get_last_item(images for images, _ in itertools.islice(loader, steps))


def load_with_torchvision(dataset: ImageFolder, device: torch.device) -> Tensor:
    order = torch.randperm(len(dataset))[: BATCH_SIZE * STEP_COUNT].tolist()
    loader = DataLoader(dataset, BATCH_SIZE, sampler=order, num_workers=WORKER_COUNT, pin_memory=device.type == "cuda")
    return get_last_item(images.to(device, non_blocking=True) / 255 for images, _ in loader)


def get_last_item(items: Iterator[Tensor]) -> Tensor:
    return deque(items, maxlen=1).pop()


def write_dataset(directory: Path, file_count: int, shape: tuple[int, int]) -> Path:
    """Create `file_count` hard links to 8 JPEGs, 1,000 in each subdirectory."""
    originals = [directory / f".{index}.original" for index in range(8)]
    for original in originals:
        to_image(create_photo_noise(*shape)).save(original, "JPEG", quality=90)
    for index in range(file_count):
        path = directory / f"class{index // 1000}" / f"{index:06}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.hardlink_to(originals[index % 8])
    return directory


def create_photo_noise(height: int, width: int) -> Tensor:
    """Return noise that compresses like a detailed photograph, because a JPEG's size determines its decoding time."""
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)).clamp(min=0.002)
    noise = torch.fft.irfft2(torch.fft.rfft2(torch.randn(4, height, width)) / frequency**1.33, (height, width))
    return 0.5 + (0.15 * noise[0] + 0.05 * noise[1:]) / noise.std()


def load_first_batch(directory: Path) -> None:
    """Do all the data processing that precedes a run's first step."""
    source = open_source(directory)
    assert source.fingerprint
    load_with_freqkit(source, 256, 256, torch.device("cpu"), steps=1)


def measure_time_and_memory(workload: Callable[[], object]) -> list[str]:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        workload()
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    workload()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"{statistics.median(times) * 1e3:.0f}", f"{peak / 1e6:.1f}"]


def print_start_up_table() -> None:
    columns = ["Files", "To the first batch, ms", "Peak MB", "ImageFolder's listing, ms", "Peak MB"]
    print(format_row(columns), format_row(["---"] * len(columns)), sep="\n")
    for file_count in 10_000, 100_000:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = write_dataset(Path(temporary_directory), file_count, (256, 256))
            print(
                format_row(
                    [
                        f"{file_count:,}",
                        *measure_time_and_memory(partial(load_first_batch, directory)),
                        *measure_time_and_memory(partial(ImageFolder, directory)),
                    ]
                )
            )


if __name__ == "__main__":
    print_start_up_table()
