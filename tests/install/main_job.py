"""Runs one installed package's main job in an empty directory: `python main_job.py PACKAGE`. nox calls it."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

TRAIN_ARGUMENTS = "train --preset smoke --out run --steps 7"
# Each task's command, and the arguments of each of its runs.
JOBS = {
    "styletransfer": ("freq-styletransfer", ["stylize data/a/0.png --style data/b/0.png --out out"]),
    "cwdiffusion": (
        "cwdiffusion",
        [
            f"{TRAIN_ARGUMENTS} --data data",
            "sample --model run --count 1 --out out",
            "edit data/a --model run --out out",
            "sample --label daisy --count 4 --grid --out default",
        ],
    ),
    "freqencoder": (
        "freqencoder",
        [
            f"{TRAIN_ARGUMENTS} --data data",
            "generate data/a/0.png --model run --out out",
            "sample --grid --out default",
        ],
    ),
    "inversion": (
        "freq-inversion",
        [
            "invert data/a/0.png --preset smoke --generator generator --out out",
            "invert data/a/0.png --steps 0 --out default",
        ],
    ),
    "translation": (
        "freq-translation",
        [
            f"{TRAIN_ARGUMENTS} --data data",
            "translate data/a/0.png --model run --to b --out out",
            "translate data/a --to roses --out default",
        ],
    ),
}


def run_freqcore_job():
    import torch

    import freqcore

    x = torch.rand(2, 3, 32, 32, requires_grad=True)
    freqcore.WDIGLoss()(x, freqcore.iwbct(freqcore.wbct(x.detach())) / 2).backward()
    assert x.grad.abs().sum() > 0


def run_freqkit_job():
    """Also write the images and the generator that the tasks' jobs read."""
    from freqkit.data.sources.registry import open_source
    from freqkit.images import save_image, to_images
    from freqkit.stylegan2.generator import StyleGAN2
    from freqkit.stylegan2.shape import GeneratorShape

    StyleGAN2(GeneratorShape(widths=(8, 8, 8, 8), z_width=8, w_width=8)).save_pretrained("generator")
    for index, image in enumerate(to_images(StyleGAN2.from_pretrained("generator").generate(8))):
        save_image(image, f"data/{'ab'[index % 2]}/{index // 2}.png")
    assert open_source("data").label_names == ("a", "b")


def run_task_job(package):
    run_freqkit_job()
    command, argument_strings = JOBS[package]
    for arguments in argument_strings:
        subprocess.run([command, *arguments.split()], check=True)
    assert list(Path("out").glob("*.png"))
    assert not find_spec("torchmetrics"), "the extra [eval] was installed although it was not requested"


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    {"freqcore": run_freqcore_job, "freqkit": run_freqkit_job}.get(name, lambda: run_task_job(name))()
