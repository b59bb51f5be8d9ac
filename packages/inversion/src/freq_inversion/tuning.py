"""Pivotal tuning (Roich et al., 2021): the generator's weights are optimised so that a fixed latent gives the image."""

import copy
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from freq_inversion.config import Search
from freq_inversion.latents import Latent
from freqkit.runtime import Runtime, require_finite, use_plain_no_grad
from freqkit.stylegan2 import StyleGenerator
from freqkit.training import Soap

MIN_TUNED_RESOLUTION = 16
DIFFERENCE_WEIGHT = 4.0


def get_tunable_weights(generator: StyleGenerator) -> dict[str, Tensor]:
    """Return the convolution kernels from `MIN_TUNED_RESOLUTION` up, by their state-dict keys.

    The coarser layers and the affine layers stay fixed, so that a direction in W keeps its effect on the layout. The
    noise strengths stay fixed too, so that the noise cannot encode the image.
    """
    min_resolution = min(MIN_TUNED_RESOLUTION, generator.config.size // 4)  # Fewer than 3 levels fit too little.
    return {
        f"{name}.weight": layer.weight
        for name, layer in generator.named_modules()
        if isinstance(noise := getattr(layer, "noise", None), Tensor)
        and len(noise) >= min_resolution
        and isinstance(layer.weight, Tensor)
    }


def apply_weight_offsets(generator: StyleGenerator, offsets: Mapping[str, Tensor]) -> StyleGenerator:
    """Return a copy of `generator` with `offsets` added to its weights. Other threads may be using the original."""
    tuned_generator = copy.deepcopy(generator)
    for name, offset in offsets.items():
        weight = tuned_generator.get_parameter(name)
        weight.detach().add_(offset.to(weight))
    return tuned_generator


def compute_weight_offsets(
    generator: StyleGenerator,
    pivot: Latent,
    target: Tensor,
    search: Search,
    runtime: Runtime,
    on_step: Callable[[], object] | None = None,
) -> dict[str, Tensor]:
    """Tune a copy of `generator` so that `pivot` gives `target`, (1, 3, size, size) in [0, 1].

    Returns:
        The tuned minus the original weights, on the CPU, in float16 as a latent file stores them.
    """
    with use_plain_no_grad(runtime.device), runtime.set_float32_precision():
        tuned_generator = apply_weight_offsets(generator, pivot.weight_offsets)
        weights = {name: weight.requires_grad_() for name, weight in get_tunable_weights(tuned_generator).items()}
        # A tensor from the caller's `inference_mode` cannot be saved for a backward pass, but its copy can.
        target, ws, *noise = (x.to(runtime.device, copy=True) for x in (target, pivot.ws[None], *pivot.noise))
        settings = search.create_tuning_optimizer()
        optimizer = Soap(weights.values(), settings, torch.float32, synchronize=False)
        # The generator normalises its kernels, so their scale is arbitrary and depends on how it was trained.
        weight_rms = float(torch.cat([weight.detach().flatten() for weight in weights.values()]).square().mean().sqrt())
        for step in range(search.tune_steps):
            with torch.enable_grad(), runtime.autocast():
                loss = _compute_loss((tuned_generator(ws, noise) + 1) / 2 - target)
            for weight, gradient in zip(weights.values(), torch.autograd.grad(loss, [*weights.values()]), strict=True):
                weight.grad = gradient
            optimizer.step(step, weight_rms * settings.rate(step))
            if on_step:
                on_step()
        offsets = {name: (weight - generator.get_parameter(name)).half().cpu() for name, weight in weights.items()}
    for name, offset in offsets.items():
        require_finite(offset, f"the tuned weight {name}")
    return offsets


def _compute_loss(error: Tensor) -> Tensor:
    """Return a Sobolev norm of `error`, (B, 3, H, W).

    A generator's weights fit low frequencies much faster than high ones, so the differences between neighbouring pixels
    get extra weight. The root keeps the gradient's scale constant as the error falls.
    """
    difference_energy = error.diff(dim=2).square().mean() + error.diff(dim=3).square().mean()
    return (error.square().mean() + DIFFERENCE_WEIGHT * difference_energy + 1e-12).sqrt()
