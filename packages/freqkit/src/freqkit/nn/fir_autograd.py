"""The autograd Function behind `fir`, with an eager and a compiled implementation of each operation.

Each operation's adjoint is another of the three, so all derivatives cost one pass. Eager code runs the definitions;
compiled code sums shifted copies instead, which fuses with the operations around it.
"""

from functools import cache
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from freqkit.nn.resampling import upsample

Operation = Literal["down", "up", "blur"]
TAPS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)


def apply_filter(x: Tensor, operation: Operation, padding: int, fused: bool) -> Tensor:
    """Apply `operation` to `x` as an autograd Function. `fused` selects the implementation for compiled code."""
    return _Filter.apply(x, operation, padding, fused)


class _Filter(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, operation: Operation, padding: int, fused: bool) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            if operation == "up":
                return _upsample_fused(x) if fused else _upsample(x)
            return (_blur_fused if fused else _blur)(x, padding, 2 if operation == "down" else 1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.operation, ctx.padding, ctx.fused = inputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.operation == "blur":
            return apply_filter(gradient, "blur", 3 - ctx.padding, ctx.fused), None, None, None
        if ctx.operation == "down":
            return apply_filter(gradient / 4, "up", 1, ctx.fused), None, None, None
        return apply_filter(gradient, "down", 1, ctx.fused) * 4, None, None, None


def _blur(x: Tensor, padding: int, stride: int) -> Tensor:
    return F.conv2d(x, _get_depthwise_kernel(x.shape[1], x.dtype, x.device), None, stride, padding, groups=x.shape[1])


def _upsample(x: Tensor) -> Tensor:
    """Interpolate bilinearly, which equals inserting zeros and filtering."""
    return F.interpolate(F.pad(x, (1, 1, 1, 1)), scale_factor=2.0, mode="bilinear")[..., 2:-2, 2:-2].clone()


@cache
def _get_depthwise_kernel(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    taps = torch.tensor(TAPS)
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1).to(device, dtype)


def _blur_fused(x: Tensor, padding: int, stride: int) -> Tensor:
    padded = F.pad(x, (padding,) * 4).to(torch.promote_types(x.dtype, torch.float32))
    height, width = padded.shape[2] - 3, padded.shape[3] - 3
    copies = [
        a * b * padded[..., i : i + height : stride, j : j + width : stride]
        for i, a in enumerate(TAPS)
        for j, b in enumerate(TAPS)
    ]
    return sum(copies[1:], copies[0]).to(x.dtype)


def _upsample_fused(x: Tensor) -> Tensor:
    """Interpolate along each axis between two inputs, with weight 1/4 at odd output indices and 3/4 at even ones."""
    nearest = upsample(F.pad(x, (1, 1, 1, 1))).to(torch.promote_types(x.dtype, torch.float32))
    row_weight, column_weight = (0.75 - torch.arange(2 * length, device=x.device) % 2 * 0.5 for length in x.shape[2:])
    above, below = (
        row[..., 1:-3] + column_weight * (row[..., 3:-1] - row[..., 1:-3])
        for row in (nearest[:, :, 1:-3], nearest[:, :, 3:-1])
    )
    return (above + row_weight[:, None] * (below - above)).to(x.dtype)
