"""AdaIN beside a baseline of the same modules: eager, in float32, with the published training step."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from benchmarks.harness import Case, PublishedTiming, Workload, create_lazy_workload, is_gpu
from benchmarks.models import (
    create_frequency_case,
    create_inference_cases,
    create_plain_copy,
    create_training_case,
    create_training_workload,
)
from freq_styletransfer import AdaIN, load
from freq_styletransfer.config import Architecture, Config
from freq_styletransfer.networks.adain import list_convolutions
from freq_styletransfer.train import create_task
from freqkit.config import Adam
from freqkit.images import fit, read_image, save_image, to_tensor
from freqkit.training import Task

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
ALLOWANCE_SECONDS = 1.5
RANDOM_WEIGHT_SCALE, OUTPUT_MEAN, OUTPUT_STD = 0.25, 0.5, 0.2


def create_cases(device: torch.device) -> Iterator[Case]:
    has_gpu = is_gpu(device)
    model, (content, style) = create_seeded_model(device), load_example_pair(512, device)
    baseline = partial(stylize_as_published, create_plain_copy(model), content, style)
    yield from create_inference_cases(
        "AdaIN (VGG-19), stylise",
        "512 px pair",
        lambda: model,
        lambda m: m.stylize(content, style),
        baseline,
        4,
        PublishedTiming(5.3, 1.35),
        device,
    )

    batch_size = 8 if has_gpu else 2
    images, shape = (
        [x.repeat(batch_size, 1, 1, 1) for x in load_example_pair(256, device)],
        f"batch {batch_size}, 256 px",
    )
    baseline = create_lazy_workload(lambda: create_published_step(create_plain_copy(model), *images))
    yield create_training_case(
        "AdaIN, training step",
        shape,
        create_candidate_step(model, None, *images),
        baseline,
        2.5,
        PublishedTiming(26.1, 10.5),
        device,
    )
    yield create_frequency_case("AdaIN, training step", shape, lambda loss: create_candidate_step(model, loss, *images))
    if not has_gpu:
        yield from create_cold_start_cases()


def create_cold_start_cases() -> Iterator[Case]:
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | {"THP_MEM_ALLOC_ENABLE": "1"})
    model, (content, style) = load(device="cpu"), load_example_pair(512, torch.device("cpu"))
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "cat.jpg")
        save_image(fit(read_image(EXAMPLE_DIRECTORY / "chelsea.jpg"), 512), image_path)
        flags = ["stylize", image_path, "--style", image_path, "--out", directory, "--device", "cpu"]

        def run_reference() -> None:
            run([sys.executable, "-c", "import torch"])
            model.stylize(content, style)
            time.sleep(ALLOWANCE_SECONDS)

        candidate = partial(run, [sys.executable, "-m", "freq_styletransfer", *flags])
        peers = {f"`import torch`, the network and {ALLOWANCE_SECONDS} s": run_reference}
        yield Case("`stylize` command, cold", "512 px pair", candidate, peers, 1, None)


@torch.no_grad()
def create_seeded_model(device: torch.device, width: int = 64) -> AdaIN:
    """Return the published architecture with seeded weights, scaled to give images with a photo's contrast.

    Each layer is the identity plus random weights. Like a trained network it then carries the image through, whereas
    random weights alone attenuate the image relative to the rounding errors.
    """
    torch.manual_seed(0)
    model = AdaIN(Architecture(width=width, depth=4)).eval()
    for convolution in list_convolutions(model.encoder) + list_convolutions(model.decoder):
        weight = nn.init.kaiming_normal_(convolution.weight).mul_(RANDOM_WEIGHT_SCALE)
        channels, center = torch.arange(len(weight)), weight.shape[-1] // 2
        weight[channels, channels % weight.shape[1], center, center] += 1
        nn.init.zeros_(convolution.bias)
    output_layer = model.decoder[-1]
    output_layer.weight.abs_()  # Otherwise the channels cancel, and scaling the remainder up amplifies their errors.
    std, mean = torch.std_mean(model(*load_example_pair(96, torch.device("cpu"))), (0, 2, 3))
    output_layer.weight.mul_((OUTPUT_STD / std)[:, None, None, None])
    output_layer.bias.copy_(OUTPUT_MEAN - mean * OUTPUT_STD / std)
    return model.to(device)


def load_example_pair(size: int, device: torch.device) -> list[Tensor]:
    names = ("chelsea.jpg", "starry_night.jpg")
    return [to_tensor(fit(read_image(EXAMPLE_DIRECTORY / name), size))[None].to(device) for name in names]


def compute_mean_and_std(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.flatten(2).mean(2)[..., None, None], (x.flatten(2).var(2) + 1e-5).sqrt()[..., None, None]


def apply_published_adain(content: Tensor, style: Tensor) -> Tensor:
    (mean, std), (style_mean, style_std) = compute_mean_and_std(content), compute_mean_and_std(style)
    return (content - mean) / std * style_std + style_mean


@torch.no_grad()
def stylize_as_published(model: AdaIN, content: Tensor, style: Tensor) -> Tensor:
    return model.decoder(apply_published_adain(model.encoder(content), model.encoder(style))).clamp(0, 1)


def create_published_step(model: AdaIN, content: Tensor, style: Tensor) -> Callable[[], Tensor]:
    optimizer = torch.optim.Adam(model.decoder.parameters(), lr=0)

    def extract_features(x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in model.encoder.stages]

    def step() -> Tensor:
        style_features = extract_features(style)
        target = apply_published_adain(model.encoder(content), style_features[-1])
        output_features = extract_features(model.decoder(target))
        errors = (
            sum(map(mse_loss, compute_mean_and_std(a), compute_mean_and_std(b)))
            for a, b in zip(output_features, style_features, strict=True)
        )
        loss = mse_loss(output_features[-1], target) + 10 * sum(errors)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def create_candidate_step(
    model: AdaIN, frequency: Callable[..., Tensor] | None, content: Tensor, style: Tensor
) -> Workload:
    def create_benchmark_task() -> Task:
        return create_task(Config(optimizer=Adam(lr=0)), deepcopy(model), None, frequency, {})

    return create_training_workload(create_benchmark_task, {"content": content, "style": style}, "total_loss")
