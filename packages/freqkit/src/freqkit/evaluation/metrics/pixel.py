"""Metrics of an output's pixels against its reference. Each maps two `(B, 3, H, W)` batches in [0, 1] to B values."""

import math

import torch
from torch import Tensor

from freqkit.errors import UserError
from freqkit.evaluation.metrics.definitions import Annotations

SSIM_RADIUS = 5
MAX_PSNR = 100.0


def compute_mse(outputs: Tensor, references: Tensor) -> Tensor:
    """Return the mean squared error of each pair."""
    return (outputs - references).square().mean((1, 2, 3))


def compute_mae(outputs: Tensor, references: Tensor) -> Tensor:
    """Return the mean absolute error of each pair."""
    return (outputs - references).abs().mean((1, 2, 3))


def compute_psnr(outputs: Tensor, references: Tensor) -> Tensor:
    """Return the PSNR in dB, capped at `MAX_PSNR` so that one exact output does not make a mean infinite."""
    return (-10 * compute_mse(outputs, references).log10()).clamp(max=MAX_PSNR)


def annotate_exact_outputs(psnr_values: Tensor) -> Annotations:
    """Return a protocol entry and a warning if any of `psnr_values` was capped."""
    exact_count = int((psnr_values >= MAX_PSNR).sum())
    warning = (
        f"{exact_count:,} of {len(psnr_values):,} outputs equal their references; "
        f"each counts as a PSNR of {MAX_PSNR:g} dB."
    )
    return ({"exact outputs": exact_count}, [warning]) if exact_count else ({}, [])


def compute_ssim(outputs: Tensor, references: Tensor) -> Tensor:
    """Return the SSIM of Wang et al.: an 11x11 Gaussian window with sigma 1.5, without padding."""
    require_min_side_length(outputs, 2 * SSIM_RADIUS + 1, "SSIM")
    # In float32, E[x^2] - E[x]^2 of a bright area has an error of 1e-6, beside a stabilising constant of 9e-4.
    device = "cpu" if outputs.is_mps else outputs.device  # MPS has no float64
    pairs = zip(outputs.to(device), references.to(device), strict=True)
    return torch.stack([_compute_image_ssim(output.double(), reference.double()) for output, reference in pairs])


def _compute_image_ssim(x: Tensor, y: Tensor) -> Tensor:
    mean_x, mean_y, mean_squares, mean_product = _apply_window(torch.stack([x, y, x * x + y * y, x * y]))
    squared_means, product_of_means = mean_x.square() + mean_y.square(), mean_x * mean_y
    luminance = (2 * product_of_means + 0.01**2) / (squared_means + 0.01**2)
    structure = (2 * (mean_product - product_of_means) + 0.03**2) / (mean_squares - squared_means + 0.03**2)
    return (luminance * structure).mean()


def _apply_window(maps: Tensor) -> Tensor:
    """Filter `maps` separably, as sums of slices: a float64 `conv2d` on a CPU would unfold them 121 times."""
    taps = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-SSIM_RADIUS, SSIM_RADIUS + 1)]
    for dim in (-2, -1):
        length = maps.shape[dim] - 2 * SSIM_RADIUS
        total = torch.zeros_like(maps.narrow(dim, 0, length))
        for start, tap in enumerate(taps):
            total.add_(maps.narrow(dim, start, length), alpha=tap / sum(taps))
        maps = total
    return maps


def require_min_side_length(images: Tensor, min_side_length: int, metric_title: str) -> None:
    """Raise `UserError` if the height or the width of `images` is below `min_side_length`."""
    height, width = images.shape[-2:]
    if min(height, width) < min_side_length:
        raise UserError(
            f"{metric_title} needs at least {min_side_length}x{min_side_length} pixels, got {width}x{height}"
        )
