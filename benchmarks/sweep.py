"""Times every command and inference method end to end, on untuned input sizes: `nox -s sweep -- [REGEX]`."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch

import freq_styletransfer
from benchmarks.adain import EXAMPLE_DIRECTORY
from benchmarks.harness import Workload, format_milliseconds, format_row, measure_seconds
from cwdiffusion import ContourDiffusion
from freq_inversion import SEARCHES, Inverter
from freq_translation import StarGAN
from freqencoder import GuidedGenerator
from freqkit.images import read_image, save_image

# Each directory's image count and size. Half are in the subdirectory a, and half in b.
DATASETS = {"few": (10, (101, 75)), "many": (1000, (101, 75)), "large": (10, (2001, 1499))}
EXTRACTOR_FLAGS = "--extractor timm:resnet18.a1_in1k"
GAN_STEP_FLAGS = "--gan.steps 10 --encoder_steps 10"
# All have the preset `small`.
TRAINING_FLAGS = {
    "freq_styletransfer": "--content {data} --style {data} --steps 20",
    "freq_translation": "--data {data} --steps 20",
    "freqencoder": f"--data {{data}} {GAN_STEP_FLAGS}",
    "freq_inversion": "--generator bundled --data {data} --steps 20",
    "cwdiffusion": "--data {data} --steps 20",
}
# `{data}` expands to each of `DATASETS`. The models are the bundled ones.
COMMAND_TEMPLATES = [
    "freq_styletransfer stylize {data} --style large/b/1.jpg",
    "freq_translation translate {data} --to roses",
    "freqencoder generate {data} --count 1",
    *(f"{package} sample --count {count}" for package in ("freqencoder", "cwdiffusion") for count in (10, 1000)),
    "cwdiffusion edit {data}",
    *(f"freq_inversion invert {data} --perceptual_weight 0 --steps 20" for data in ("few", "large")),
    "freq_inversion invert large/a/0.jpg --perceptual_weight 0 --tune_generator true",
    "freq_inversion render latents",
    "freq_inversion edit latents",
    "freq_inversion explore latents/0.safetensors",
    *(f"freq_inversion {command} latents/0.safetensors latents/1.safetensors" for command in ("morph", "mix")),
    "freqkit equalize {data} --gains 1 1 1 2 2",
    "freqkit score {data} {data} --metrics ssim psnr",
    "freq_styletransfer evaluate --content few --style few --size 75 --metrics ssim psnr --style_encoder tiny",
    f"freq_translation evaluate --data flowers --metrics ssim kid {EXTRACTOR_FLAGS}",
    f"freqencoder evaluate --data many --count 100 --metrics fid {EXTRACTOR_FLAGS}",
    "freq_inversion evaluate --data few --steps 20 --metrics ssim lpips --lpips vgg",
    f"cwdiffusion evaluate --data many --count 100 --metrics fid {EXTRACTOR_FLAGS}",
    "freqcore bands large/a/0.jpg",
]


def main(pattern: str = "") -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["XDG_CACHE_HOME"], os.environ["HF_HOME"] = directory, get_hub_home()  # No features are cached yet.
        write_images()
        print(format_row(["Command", "Seconds"]), format_row(["---"] * 2), sep="\n")
        write_latents()
        commands = [
            f"{launch_format.format(package)} {flags.format(data=data)}"
            for package, flags in TRAINING_FLAGS.items()
            for launch_format, data in (("accelerate launch -m {}.train", "many"), ("{} train", "large"))
        ]
        commands += dict.fromkeys(template.format(data=data) for template in COMMAND_TEMPLATES for data in DATASETS)
        for index, command in enumerate(filter(re.compile(pattern).search, commands)):
            time_command(command, f"out{index}")
        print()
        time_calls()


def get_hub_home() -> str:
    from huggingface_hub.constants import HF_HOME

    return HF_HOME


def write_images() -> None:
    for name, (count, size) in DATASETS.items():
        sources = [read_image(EXAMPLE_DIRECTORY / file).resize(size) for file in ("chelsea.jpg", "starry_night.jpg")]
        for index in range(count):
            save_image(sources[index % 2].rotate(20 * index / count), f"{name}/{'ab'[index % 2]}/{index}.jpg")
    for domain in StarGAN.from_pretrained().config.domains:
        shutil.copytree("few/a", f"flowers/{domain}")


def write_latents() -> None:
    latents = Inverter.from_pretrained().invert_batch(torch.rand(2, 3, 64, 64), SEARCHES["smoke"])
    for index in range(1000):
        latents[index % 2].save(f"latents/{index}.safetensors")


def time_command(command: str, output_path: str) -> None:
    arguments = command.split()
    if arguments[0] == "accelerate":
        arguments[:2] = ["accelerate.commands.launch", *([] if torch.cuda.is_available() else ["--cpu"])]
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", *arguments, "--out", output_path], capture_output=True, text=True, check=False
    )
    if process.returncode:
        sys.exit(f"{command}\n{process.stderr}")
    print(format_row([f"`{command}`", f"{time.perf_counter() - start:.1f}"]), flush=True)


def time_calls() -> None:
    stylizer, stargan = freq_styletransfer.load(), StarGAN.from_pretrained()
    guided, diffusion = (GuidedGenerator.from_pretrained(), ContourDiffusion.from_pretrained())
    inverter, style = Inverter.from_pretrained(), stylizer.encode_style(torch.rand(3, 75, 101))
    inference_calls: dict[str, Callable[[torch.Tensor], object]] = {
        "stylize": lambda x: stylizer.stylize(x, style),
        "translate": lambda x: stargan.translate(x, "roses"),
        "generate": guided.generate,
        "invert_batch, preset smoke": lambda x: inverter.invert_batch(x, SEARCHES["smoke"]),
        "edit": diffusion.edit,
        "sample": lambda x: diffusion.sample(len(x)),
    }
    print(
        format_row(["Call", "Batch", "First call, ms", "Later, ms", "For each image, ms"]),
        format_row(["---"] * 5),
        sep="\n",
    )
    for name, run_inference in inference_calls.items():
        for batch_size in (1, 64):
            workload: Workload = partial(run_inference, torch.rand(batch_size, 3, 75, 101))
            first, *later = (measure_seconds(workload, stylizer.runtime.device) for _ in range(4))
            median_seconds = statistics.median(later)
            print(
                format_row(
                    [
                        f"`{name}`",
                        str(batch_size),
                        *map(format_milliseconds, (first, median_seconds, median_seconds / batch_size)),
                    ]
                ),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
