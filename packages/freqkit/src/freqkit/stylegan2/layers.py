"""Layers with an equalised learning rate: weights are stored at unit variance, and scaled when they are used."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freqkit.nn import conv2d, fir_blur, transform_weight
from freqkit.stylegan2.shape import GeneratorShape

NEGATIVE_SLOPE, ACTIVATION_GAIN = 0.2, math.sqrt(2)


def apply_activation(x: Tensor, clamp: float | None = None, inplace: bool = False) -> Tensor:
    """Apply the leaky ReLU and clamp to +-`clamp`. The caller folds `ACTIVATION_GAIN` into the preceding weights."""
    return _clamp_magnitude(F.leaky_relu(x, NEGATIVE_SLOPE, inplace), clamp)


def _clamp_magnitude(x: Tensor, clamp: float | None) -> Tensor:
    return x if clamp is None else x.clamp(-clamp, clamp)


def create_kernel(in_channels: int, out_channels: int, kernel_size: int) -> nn.Parameter:
    """Return a channels-last convolution weight of shape (out_channels, in_channels, K, K), drawn from N(0, 1)."""
    return nn.Parameter(
        torch.randn(out_channels, in_channels, kernel_size, kernel_size).contiguous(memory_format=torch.channels_last)
    )


def equalize_weight(weight: Tensor, gain: float = 1.0) -> Tensor:
    """Scale `weight`, (out_channels, ...), by `gain` / sqrt(fan-in)."""
    return weight * (gain / math.sqrt(math.prod(weight.shape[1:])))


class EqualizedLinear(nn.Module):
    """A linear layer that stays in float32 under autocast: it is cheap, and the styles need the precision."""

    def __init__(self, in_channels: int, out_channels: int, lr_multiplier: float = 1.0, bias: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels) / lr_multiplier)
        self.bias, self.lr_multiplier = nn.Parameter(torch.full((out_channels,), float(bias))), lr_multiplier

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            scale = self.lr_multiplier / math.sqrt(self.weight.shape[1])
            return torch.addmm(self.bias, x.to(self.weight.dtype), self.weight.T, beta=self.lr_multiplier, alpha=scale)


class MappingNetwork(nn.Module):
    """The mapping network from z, (B, z_width), to w, (B, w_width), with optional truncation towards `w_avg`."""

    w_avg: Tensor

    def __init__(self, shape: GeneratorShape) -> None:
        super().__init__()
        input_widths = [shape.z_width] + [shape.w_width] * (shape.mapping_layers - 1)
        self.layers = nn.ModuleList(EqualizedLinear(width, shape.w_width, shape.mapping_rate) for width in input_widths)
        self.register_buffer("w_avg", torch.zeros(shape.w_width))

    def forward(self, z: Tensor, truncation: float | Tensor | None = None) -> Tensor:
        w = z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt()
        for layer in self.layers:
            w = apply_activation(layer(w)) * ACTIVATION_GAIN
        return w if truncation is None else self.w_avg + truncation * (w - self.w_avg)


class StyledConv(nn.Module):
    """A modulated and demodulated convolution, with its noise, bias and activation.

    The style scales the activations and not the weights, so that the batch shares one ordinary convolution.
    """

    noise: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, resolution: int, shape: GeneratorShape, upsamples: bool = False
    ) -> None:
        super().__init__()
        self.affine, self.weight = (
            EqualizedLinear(shape.w_width, in_channels, bias=1),
            create_kernel(in_channels, out_channels, 3),
        )
        self.bias, self.noise_strength = nn.Parameter(torch.zeros(out_channels)), nn.Parameter(torch.zeros(()))
        self.register_buffer("noise", torch.randn(resolution, resolution))
        self.upsamples, self.clamp = upsamples, shape.clamp

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        style = self.affine(w)
        with torch.autocast(x.device.type, enabled=False):
            gain = (
                ACTIVATION_GAIN * (style.square() @ transform_weight(_sum_squared_taps, self.weight).T + 1e-8).rsqrt()
            )
        x = x * _broadcast_over_pixels(style, x)
        if self.upsamples:
            x = fir_blur(
                conv2d(x, transform_weight(_transpose_kernel, self.weight), stride=2, transposed=True), padding=1
            )
            gain = 4 * gain  # Compensates for the inserted zeros, which are 3/4 of the samples.
        else:
            x = conv2d(x, self.weight, padding=1)
        x = torch.addcmul(_broadcast_over_pixels(ACTIVATION_GAIN * self.bias, x), x, _broadcast_over_pixels(gain, x))
        x = x + (noise * (ACTIVATION_GAIN * self.noise_strength)).to(x.dtype)
        return apply_activation(x, self.clamp, inplace=True)


class ToRGB(nn.Module):
    """A modulated 1x1 convolution to RGB, without demodulation."""

    PADDED_CHANNEL_COUNT = 8  # Tensor cores require a multiple of 8 output channels.

    def __init__(self, in_channels: int, shape: GeneratorShape) -> None:
        super().__init__()
        self.affine, self.weight = (
            EqualizedLinear(shape.w_width, in_channels, bias=1),
            nn.Parameter(torch.randn(3, in_channels)),
        )
        self.bias, self.clamp = nn.Parameter(torch.zeros(3)), shape.clamp

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        # The style scales the weights here, which saves a pass over `x`.
        weights = F.pad(
            equalize_weight(self.weight) * self.affine(w)[:, None], (0, 0, 0, self.PADDED_CHANNEL_COUNT - 3)
        )
        rgb = (x.permute(0, 2, 3, 1).flatten(1, 2) @ weights.mT)[..., :3] + self.bias
        return _clamp_magnitude(rgb.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2), self.clamp)


def _sum_squared_taps(weight: Tensor) -> Tensor:
    return weight.square().sum((2, 3))


def _transpose_kernel(weight: Tensor) -> Tensor:
    return weight.transpose(0, 1).clone(memory_format=torch.channels_last)


def _broadcast_over_pixels(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype)[..., None, None]
