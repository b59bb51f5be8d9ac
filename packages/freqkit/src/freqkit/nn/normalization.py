"""Group and instance normalisation, with a scale and a shift for each sample."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freqkit.runtime import is_functorch_active

# Scales the sum of two independent branches to the variance of one branch.
SQRT_HALF = 1 / math.sqrt(2)


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` on `group_norm`."""

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


def group_norm(x: Tensor, groups: int, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """Normalise `x`, (B, C, H, W), in `groups` channel groups, and apply `scale` and `shift`, each (C,) or (B, C).

    The result has the dtype of `x`, also under autocast.
    """
    if torch.compiler.is_compiling():
        return fused_group_norm(x, groups, scale, shift, eps)
    with torch.autocast(x.device.type, enabled=False):
        if x.is_cpu and x.stride(1) == 1 and not is_functorch_active():
            scale, shift = scale.expand(x.shape[:2]), shift.expand(x.shape[:2])
            return _ChannelsLastNorm.apply(x, groups, scale, shift, eps, torch.is_grad_enabled())
        return _apply_affine(F.group_norm(x, groups, eps=eps), scale, shift)


def fused_group_norm(x: Tensor, groups: int, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """Compute `group_norm` for the compiler: one sequential pass for the channels' moments, and one affine map."""
    x_float = x.float()
    mean, mean_square = (_average_groups(power.mean((2, 3)), groups) for power in (x_float, x_float.square()))
    gain = scale.float() * ((mean_square - mean.square()).clamp_min(0) + eps).rsqrt()
    return (x_float * _unsqueeze_spatial(gain) + _unsqueeze_spatial(shift.float() - mean * gain)).to(x.dtype)


class _ChannelsLastNorm(torch.autograd.Function):
    """Group normalisation for channels-last tensors on a CPU.

    PyTorch's kernel vectorises within a group, so it is several times slower if a group has few channels.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, groups: int, scale: Tensor, shift: Tensor, eps: float, is_grad_enabled: bool
    ) -> Tensor:
        # Centring each channel first keeps the variance accurate in bf16.
        centre = _average_pixels(x).to(x.dtype)
        centred = x - _unsqueeze_spatial(centre)
        offset = centre - _average_groups(centre.to(torch.promote_types(x.dtype, torch.float32)), groups)
        # Unlike a square, `row_norms` is small. A single norm over all pixels would accumulate rounding error.
        row_norms = torch.linalg.vector_norm(centred.permute(0, 2, 3, 1), dim=2)
        variance = row_norms.to(offset.dtype).square().mean(1) / x.shape[3]
        inverse_std = (_average_groups(variance + offset.square(), groups) + eps).rsqrt()
        gain = scale * inverse_std
        if is_grad_enabled:
            ctx.save_for_backward(centred, offset, inverse_std, scale)
            ctx.groups = groups
        return _apply_affine(centred, gain, shift + gain * offset, out=None if is_grad_enabled else centred)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        centred, offset, inverse_std, scale = ctx.saved_tensors
        shift_gradient, pixel_count = _average_pixels(gradient), centred[0, 0].numel()
        scale_gradient = (_average_pixels(gradient * centred) + offset * shift_gradient) * inverse_std
        intercept, slope = (
            -inverse_std * _average_groups(scale * term, ctx.groups)
            for term in (shift_gradient, scale_gradient * inverse_std)
        )
        x_gradient = _apply_affine(centred, slope, intercept + slope * offset).addcmul_(
            gradient, _unsqueeze_spatial(scale * inverse_std).to(gradient.dtype)
        )
        return x_gradient, None, scale_gradient * pixel_count, shift_gradient * pixel_count, None, None


def _average_pixels(x: Tensor) -> Tensor:
    return x.sum((2, 3)).to(torch.promote_types(x.dtype, torch.float32)) / x[0, 0].numel()


def _apply_affine(x: Tensor, gain: Tensor, shift: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.addcmul(_unsqueeze_spatial(shift).to(x.dtype), x, _unsqueeze_spatial(gain).to(x.dtype), out=out)


def _average_groups(x: Tensor, groups: int) -> Tensor:
    grouped = x.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


def _unsqueeze_spatial(x: Tensor) -> Tensor:
    return x[..., None, None]
