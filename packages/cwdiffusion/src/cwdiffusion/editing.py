"""Redrawing an image: the sampler, started from the noised image, with a constraint on each prediction."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cwdiffusion.config import Architecture
from freqcore import gaussian_blur
from freqkit.errors import InvalidValueError
from freqkit.images import resize

# With a mask, each step samples this many predictions, and keeps the one that best matches the region's surroundings.
INPAINTING_CANDIDATE_COUNT = 16
# The Gaussian sigma that delimits those surroundings, relative to the side length.
BORDER_SIGMA = 1 / 8
# The Gaussian sigma of the colour correction at the highest noise level, relative to the side length.
MAX_COLOR_SIGMA = 1 / 8

# Maps B images in [0, 1], a timestep and a count N to predictions from their noised versions, (B, N, 3, H, W).
Denoiser = Callable[[Tensor, int, int], Tensor]


def redraw_images(
    denoise: Denoiser,
    images: Tensor,
    config: Architecture,
    strength: float,
    mask: Tensor | None,
    block_size: int | None,
    preserve_colors: bool,
) -> Tensor:
    """Redraw `images`, (B, 3, H, W) in [0, 1], at the model's resolution, and return the result at their own.

    Args:
        denoise: One denoising step.
        images: The originals.
        config: The model's architecture.
        strength: The fraction of the denoising steps to run. A partial step's change is scaled.
        mask: The weight of the redrawn image, (H, W) in [0, 1].
        block_size: Preserve the mean of each square of this side length, which is a Haar low band.
        preserve_colors: Give each prediction the Gaussian low band of its input, which a small model takes from z
            instead. The correction decreases to 0 as `strength` includes the step from pure noise.
    """
    if mask is not None and mask.shape != images.shape[2:]:
        mask_size, image_size = ("x".join(map(str, x.shape[:-3:-1])) for x in (mask, images))
        raise InvalidValueError(f"the mask must have the image's size, {image_size} px, got {mask_size} px")
    if not strength or (mask is not None and not mask.any()):
        return images.clone()
    size, step_count = config.size, strength * config.timesteps
    color_weight = min(config.timesteps - step_count, 1) if preserve_colors else 0
    source = result = resize(images, size, size)
    known = None if mask is None or mask.min() == 1 else 1 - resize(mask[None, None], size, size)
    for t in reversed(range(math.ceil(step_count))):
        previous = result
        if known is None:
            result = denoise(previous, t, 1)[:, 0]
        else:
            result = select_candidates(denoise(previous, t, INPAINTING_CANDIDATE_COUNT), source, known)
        if color_weight:
            sigma = MAX_COLOR_SIGMA * size * (t + 1) / config.timesteps
            result = (result + color_weight * gaussian_blur(previous - result, sigma=sigma)).clamp(0, 1)
        if known is not None:
            # The correction extends into the redrawn region, so that its colours are continuous at the border.
            result = (result + extend_smoothly((source - result) * known, known)).clamp(0, 1)
        if block_size:
            result = replace_low_band(result, source, block_size)
        result = previous.lerp(result, min(step_count - t, 1))
    result = resize(result, *images.shape[2:])
    return result if mask is None else images.lerp(result, mask)


def select_candidates(candidates: Tensor, source: Tensor, known: Tensor) -> Tensor:
    """Return, of each image's `candidates`, (B, N, 3, S, S), the nearest to `source` at the border of `known`."""
    weights = known * gaussian_blur(1 - known, sigma=BORDER_SIGMA * known.shape[2])
    errors = ((candidates - source[:, None]).square() * weights).sum((2, 3, 4))
    return candidates[torch.arange(len(candidates), device=errors.device), errors.argmin(1)]


def extend_smoothly(weighted_values: Tensor, weights: Tensor) -> Tensor:
    """Fill in `weighted_values`, (B, C, S, S), from coarser scales where `weights`, (1, 1, S, S), is below 1."""
    size = weights.shape[2]
    if size == 1:
        return weighted_values / weights.clamp_min(1e-3)
    coarse = extend_smoothly(*(F.adaptive_avg_pool2d(x, size // 2) for x in (weighted_values, weights)))
    return weighted_values + (1 - weights) * F.interpolate(coarse, size, mode="bilinear")


def replace_low_band(images: Tensor, source: Tensor, block_size: int) -> Tensor:
    """Give each block of `images` the mean that it has in `source`. Details shrink where they would leave [0, 1]."""
    # A smooth correction comes first, so that the exact one leaves smaller steps between the blocks.
    images = images + F.interpolate(F.avg_pool2d(source - images, block_size), images.shape[2:], mode="bilinear")
    blocks, source_blocks = (x.unflatten(3, (-1, block_size)).unflatten(2, (-1, block_size)) for x in (images, source))
    low, detail = source_blocks.mean((3, 5), keepdim=True), blocks - blocks.mean((3, 5), keepdim=True)
    max_scale = torch.where(detail > 0, 1 - low, low) / detail.abs().clamp_min(1e-6)
    return (low + detail * max_scale.amin((3, 5), keepdim=True).clamp_max(1)).clamp(0, 1).reshape(images.shape)
