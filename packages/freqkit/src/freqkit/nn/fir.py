"""Resampling with the filter [1, 3, 3, 1] and zero padding, as StyleGAN2 and DDGAN do."""

import torch
from torch import Tensor

from freqkit.nn.fir_autograd import Operation, apply_filter


def fir_downsample(x: Tensor) -> Tensor:
    """Filter `x`, (B, C, H, W), and subsample it to (B, C, H / 2, W / 2)."""
    return _dispatch_filter(x, "down", 1)


def fir_upsample(x: Tensor) -> Tensor:
    """Upsample `x`, (B, C, H, W), to (B, C, 2 H, 2 W), with unit gain for a constant image."""
    return _dispatch_filter(x, "up", 1)


def fir_blur(x: Tensor, padding: int) -> Tensor:
    """Filter `x`, (B, C, H, W), at stride 1. H and W decrease by one if `padding` is 1, and increase by one if 2."""
    return _dispatch_filter(x, "blur", padding)


def _dispatch_filter(x: Tensor, operation: Operation, padding: int) -> Tensor:
    if is_compiling := torch.compiler.is_compiling():
        import freqkit.nn._in_graph  # noqa: F401
    return apply_filter(x, operation, padding, is_compiling)
