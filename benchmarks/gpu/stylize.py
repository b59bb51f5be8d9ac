"""The README's first command, on its photo and on that photo enlarged to 12 megapixels."""

import math
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from benchmarks.adain import EXAMPLE_DIRECTORY
from benchmarks.gpu.context import StageContext
from benchmarks.harness import COLUMNS, format_milliseconds
from benchmarks.models import assert_images_close
from freq_styletransfer import cli
from freqkit.images import read_image, to_tensor

LARGE_PIXEL_COUNT = 12_000_000


def check_stylize_command(context: StageContext) -> None:
    # A CPU takes too long for the large reference, so that one is the same device's float32 result.
    reference_devices = {EXAMPLE_DIRECTORY / "chelsea.jpg": "cpu"}
    if not context.quick:
        reference_devices[write_enlarged_photo(EXAMPLE_DIRECTORY / "chelsea.jpg")] = context.device.type
    for photo, device in reference_devices.items():
        arguments = [*create_arguments(photo, "expected"), "--device", device, "--precision", "fp32"]
        context.run_check(f"{photo.name}: float32 reference on {device}", cli.main, arguments)
    context.wait_for_exclusive_access()
    for photo in reference_devices:
        if context.run_check(f"{photo.name}: command", time_stylize_command, photo):
            context.run_check(f"{photo.name}: PSNR against the reference", compare_outputs, photo)
    if not context.quick:
        script = f"import torch; torch.ones(1, device={context.device.type!r}).item()"
        context.run_check("start-up of torch", time_process, "`import torch` and one tensor, cold", "", ["-c", script])


def write_enlarged_photo(path: Path) -> Path:
    photo, enlarged_path = read_image(path), Path("enlarged.jpg")
    scale = math.sqrt(LARGE_PIXEL_COUNT / (photo.width * photo.height))
    size = math.ceil(photo.width * scale), math.ceil(photo.height * scale)
    photo.resize(size, Image.Resampling.BICUBIC).save(enlarged_path, quality=95)
    return enlarged_path


def create_arguments(photo: Path, output_directory: str) -> list[str]:
    return ["stylize", str(photo), "--style", str(EXAMPLE_DIRECTORY / "starry_night.jpg"), "--out", output_directory]


def time_stylize_command(photo: Path) -> list[str]:
    size = "x".join(map(str, read_image(photo).size))
    arguments = ["-m", "freq_styletransfer", *create_arguments(photo, "actual")]
    return time_process("`stylize` command, cold", f"{size} photo", arguments)


def time_process(operation: str, input_description: str, arguments: list[str]) -> list[str]:
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdin=subprocess.DEVNULL)
    cells = [operation, input_description, format_milliseconds(time.perf_counter() - start_time)]
    return cells + [""] * (len(COLUMNS) - len(cells))


def compare_outputs(photo: Path) -> str:
    file_name = f"{photo.stem}_starry_night.png"
    return assert_images_close(
        *(to_tensor(read_image(Path(directory, file_name))) for directory in ("actual", "expected"))
    )
