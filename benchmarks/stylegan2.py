"""StyleGAN2 in the `paper256` configuration."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from benchmarks.harness import Case, PublishedTiming, Workload, create_lazy_workload, is_gpu
from benchmarks.models import (
    create_inference_cases,
    create_plain_copy,
    create_training_case,
    create_training_workload,
    update_average,
)
from freqencoder import PRESETS, GuidedGenerator
from freqencoder.config import Architecture, GanSettings
from freqencoder.objective import PATH_LENGTH_EMA_RATE, Gan
from freqencoder.train import create_task
from freqkit.config import Adam
from freqkit.stylegan2 import StyleGAN2
from freqkit.training import Task, generate_draws

CONFIG = replace(PRESETS["ffhq"], gan=GanSettings(optimizer=Adam(lr=0), augment=False))
BASELINE_TARGET = 4  # The published times use NVIDIA's tuned kernels, so they have separate targets.


def create_cases(device: torch.device) -> Iterator[Case]:
    has_gpu, generator = is_gpu(device), cache(lambda: create_model().generator.to(device))
    for count, published in (
        (1, PublishedTiming(13.8, 1.7, "H200", True)),
        (32 if has_gpu else 2, PublishedTiming(21, 10.5, "H200", True)),
    ):
        run_inference = partial(StyleGAN2.generate, count=count)
        baseline = create_lazy_workload(
            lambda run_inference=run_inference: partial(run_inference, create_plain_copy(generator()))
        )
        yield from create_inference_cases(
            "StyleGAN2, generate",
            f"{count} of 256 px",
            generator,
            run_inference,
            baseline,
            BASELINE_TARGET,
            published,
            device,
        )

    # On a GPU, all the steps from one R1 penalty to the next; on a CPU, one with both penalties and one with none.
    images, steps = torch.rand(32 if has_gpu else 2, 3, 256, 256, device=device), range(16 if has_gpu else 2)
    candidate = create_training_workload(
        partial(create_benchmark_task, len(images)), {"data": images}, "generator_loss", steps
    )
    baseline, published = (
        create_lazy_workload(partial(create_published_steps, images, steps)),
        PublishedTiming(190, 95, "H200", True),
    )
    yield create_training_case(
        "StyleGAN2, iteration",
        f"batch {len(images)}, 256 px",
        candidate,
        baseline,
        BASELINE_TARGET,
        published,
        device,
        len(steps),
    )


def create_model() -> GuidedGenerator:
    """Scale the output layers to the contrast of real images: at initialisation, most pixels would be clamped."""
    torch.manual_seed(0)
    model = GuidedGenerator(Architecture(CONFIG.gan.generator_shape(CONFIG.size), CONFIG.encoder_shape))
    for layer in model.generator.to_rgbs:
        layer.weight.detach().mul_(0.1)
    return model


def create_benchmark_task(batch_size: int) -> Task:
    return create_task(replace(CONFIG, batch_size=batch_size), create_model(), {})


def create_published_steps(images: Tensor, steps: range) -> Workload:
    settings, gan = CONFIG.gan, Gan(create_model().generator, CONFIG.gan, len(images))
    G, D = (
        network.to(images.device, memory_format=torch.contiguous_format)
        for network in (gan.generator, gan.D.discriminator)
    )
    optimizer, average = {network: torch.optim.Adam(network.parameters(), lr=0) for network in (G, D)}, deepcopy(G)

    def sample_inputs(step: int, phase: str, count: int = len(images)) -> tuple[Tensor, list[Tensor]]:
        return gan.create_generator_inputs(generate_draws(gan.fake_draws, count, images.device, 0, step, phase))

    def step_optimizer(network: torch.nn.Module) -> None:
        optimizer[network].step()
        optimizer[network].zero_grad()

    def compute_path_penalty(ws: Tensor, noise: list[Tensor]) -> Tensor:
        fake = G(ws, noise)
        (gradient,) = torch.autograd.grad((fake * torch.randn_like(fake) / 256).sum(), ws, create_graph=True)
        lengths = gradient.square().sum(2).mean(1).sqrt()
        return (lengths - PATH_LENGTH_EMA_RATE * lengths.mean()).square().mean()

    def compute_r1_penalty(real: Tensor) -> Tensor:
        (gradient,) = torch.autograd.grad(D(real).sum(), real, create_graph=True)
        return gradient.square().sum((1, 2, 3)).mean()

    def run_step(step: int) -> Tensor:
        G.requires_grad_(True), D.requires_grad_(False)
        loss = softplus(-D(G(*sample_inputs(step, "generator")))).mean()
        loss.backward()
        step_optimizer(G)
        if step % settings.path_every == 0:
            compute_path_penalty(*sample_inputs(step, "path", len(images) // 2)).backward()
            step_optimizer(G)
        G.requires_grad_(False), D.requires_grad_(True)
        softplus(D(G(*sample_inputs(step, "discriminator")))).mean().backward()
        softplus(-D(2 * images - 1)).mean().backward()
        step_optimizer(D)
        if step % settings.r1_every == 0:
            compute_r1_penalty((2 * images - 1).requires_grad_()).backward()
            step_optimizer(D)
        update_average(average, G, 0.999)
        return loss.detach()

    return lambda: [run_step(step) for step in steps][-1]
