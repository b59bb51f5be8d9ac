"""StyleGAN2's residual discriminator."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from freqkit.nn import conv2d, conv_with_minibatch_std, fir_blur, fir_downsample
from freqkit.stylegan2 import (
    ACTIVATION_GAIN,
    EqualizedLinear,
    GeneratorShape,
    apply_activation,
    create_kernel,
    equalize_weight,
)


class ConvLayer(nn.Module):
    """An equalised convolution and its activation. At stride 2, the input is low-pass filtered first."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, clamp: float | None, stride: int = 1
    ) -> None:
        super().__init__()
        self.weight = create_kernel(in_channels, out_channels, kernel_size)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.clamp, self.stride = clamp, stride

    def forward(self, x: Tensor) -> Tensor:
        x, padding = (fir_blur(x, padding=2), 0) if self.stride == 2 else (x, self.weight.shape[-1] // 2)
        weight, bias = equalize_weight(self.weight, ACTIVATION_GAIN), ACTIVATION_GAIN * self.bias
        return apply_activation(conv2d(x, weight, bias, self.stride, padding), self.clamp)


class ResidualDownBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, clamp: float | None) -> None:
        super().__init__()
        self.first = ConvLayer(in_channels, in_channels, 3, clamp)
        self.second = ConvLayer(in_channels, out_channels, 3, clamp, stride=2)
        self.shortcut = create_kernel(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        skip = conv2d(fir_downsample(x), equalize_weight(self.shortcut))
        return (skip + self.second(self.first(x))) / ACTIVATION_GAIN


class Discriminator(nn.Module):
    """The discriminator, with the generator's widths in reverse order."""

    def __init__(self, shape: GeneratorShape, deviation_group: int) -> None:
        super().__init__()
        widths, width, clamp = shape.widths[::-1], shape.widths[0], shape.clamp
        self.from_rgb = ConvLayer(3, widths[0], 1, clamp)
        self.blocks = nn.Sequential(
            *(ResidualDownBlock(in_channels, out_channels, clamp) for in_channels, out_channels in pairwise(widths))
        )
        self.final, self.group_size = ConvLayer(width + 1, width, 3, clamp), deviation_group
        self.dense, self.head = EqualizedLinear(16 * width, width), EqualizedLinear(width, 1)

    def forward(self, images: Tensor, part_count: int = 1) -> Tensor:
        """Return the logits, (B,), of `images`: `part_count` concatenated batches, each scored independently."""
        x, final = self.blocks(self.from_rgb(images.contiguous(memory_format=torch.channels_last))), self.final
        weight, bias = equalize_weight(final.weight, ACTIVATION_GAIN), ACTIVATION_GAIN * final.bias
        x = apply_activation(conv_with_minibatch_std(x, weight, bias, self.group_size, part_count), final.clamp)
        return self.head(apply_activation(self.dense(x.flatten(1))) * ACTIVATION_GAIN)[:, 0]
