"""Runs each task's `train` command with its smoke preset, on generated inputs in the working directory."""

from importlib import import_module

import torch

from freqkit.stylegan2.generator import StyleGAN2
from freqkit.stylegan2.shape import GeneratorShape
from runs import write_images

# Each trainer's package and flags.
TRAINERS = {
    "bands": ("freq_styletransfer", "--preset bands-smoke --content data --style data"),
    "adain": ("freq_styletransfer", "--preset smoke --content data --style data"),
    "stytr2": ("freq_styletransfer", "--preset stytr2-smoke --content data --style data --transformer.dropout 0"),
    "translation": ("freq_translation", "--preset smoke --data data"),
    "inversion": ("freq_inversion", "--preset smoke --generator generator"),
    "freqencoder": ("freqencoder", "--preset smoke --data data"),
    "diffusion": ("cwdiffusion", "--preset smoke --data data"),
}


def write_training_inputs(directory):
    torch.manual_seed(0)
    for seed, name in enumerate("ab"):
        write_images(directory / "data" / name, count=5, seed=seed)
    StyleGAN2(GeneratorShape(widths=(8, 8, 8), z_width=8, w_width=8)).save_pretrained(directory / "generator")


def run_smoke_training(trainer, *arguments):
    package, flags = TRAINERS[trainer]
    import_module(f"{package}.cli").main(["train", *flags.split(), *map(str, arguments)])
