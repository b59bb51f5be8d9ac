"""The generator's residual blocks: NCSN++'s, and the frequency-aware ones of the paper's Figure 3."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwdiffusion.networks.layers import apply_adaptive_norm, create_conv, initialize_layer
from cwdiffusion.networks.subbands import extract_details, synthesize_details
from freqkit.nn import SQRT_HALF, downsample, fir_blur, upsample


class Condition(NamedTuple):
    """The conditioning of one block: the scale and shift of each AdaGN, from z, and a bias between them, from t."""

    first_style: Tensor
    second_style: Tensor
    time: Tensor


Conditions = Sequence[Condition]


class ResidualBlock(nn.Module):
    """Two convolutions, each preceded by AdaGN and SiLU, and a shortcut."""

    condition_index: int  # Assigned by `Conditioning`.

    def __init__(self, in_channels: int, out_channels: int, is_resampling: bool = False) -> None:
        super().__init__()
        self.first = create_conv(in_channels, out_channels)
        self.second = create_conv(out_channels, out_channels, gain=0)
        self.shortcut = (
            create_conv(in_channels, out_channels, 1) if is_resampling or in_channels != out_channels else nn.Identity()
        )

    def forward(self, x: Tensor, conditions: Conditions) -> Tensor:
        return self.complete_residual(self.first(self.preactivate(x, conditions)), self.shortcut(x), conditions)

    def preactivate(self, x: Tensor, conditions: Conditions) -> Tensor:
        """Apply the first AdaGN and SiLU."""
        return F.silu(apply_adaptive_norm(x, *conditions[self.condition_index].first_style.chunk(2, 1)), inplace=True)

    def complete_residual(self, h: Tensor, skip: Tensor, conditions: Conditions) -> Tensor:
        """Apply the rest of the residual branch to the first convolution's output `h`, in place, and add `skip`."""
        condition = conditions[self.condition_index]
        h = apply_adaptive_norm(h.add_(condition.time[..., None, None]), *condition.second_style.chunk(2, 1))
        return (skip + self.second(F.silu(h, inplace=True))).mul_(SQRT_HALF)


class BlurBlock(ResidualBlock):
    """A residual block that resamples both branches with `fir_downsample` or `fir_upsample`."""

    def __init__(self, channels: int, resample: Callable[[Tensor], Tensor]) -> None:
        super().__init__(channels, channels, is_resampling=True)
        self.resample = resample

    def forward(self, x: Tensor, conditions: Conditions) -> Tensor:
        h = self.first(self.resample(self.preactivate(x, conditions)))
        return self.complete_residual(h, self.shortcut(self.resample(x)), conditions)


class WaveletDown(ResidualBlock):
    """A residual block that downsamples to the low band, and also returns the detail bands for `WaveletUp`."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, is_resampling=True)

    def downsample_features(self, x: Tensor, conditions: Conditions) -> tuple[Tensor, Tensor]:
        h = self.first(self.preactivate(x, conditions))
        return self.complete_residual(downsample(h), self.shortcut(downsample(x)), conditions), extract_details(h)


class WaveletUp(ResidualBlock):
    """A residual block that upsamples its input as the low band, with `mix(skip_details)` as the detail bands."""

    def __init__(self, channels: int, mix: nn.Module) -> None:
        super().__init__(channels, channels, is_resampling=True)
        self.mix = mix

    def upsample_features(self, x: Tensor, skip_details: Tensor, conditions: Conditions) -> Tensor:
        h, detail = self.first(self.preactivate(x, conditions)), synthesize_details(self.mix(skip_details))
        return self.complete_residual(upsample(h) + detail, upsample(self.shortcut(x)) + detail, conditions)


class BlurPyramid(nn.Conv2d):
    """A step of the input pyramid: a FIR filter, then a convolution of stride 2."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, stride=2)
        initialize_layer(self)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(fir_blur(x, padding=2))


class WaveletPyramid(nn.Conv2d):
    """A step of the input pyramid: a convolution of all four Haar bands."""

    def __init__(self, in_channels: int, out_channels: int, mix: nn.Module) -> None:
        super().__init__(4 * in_channels, out_channels, 3, padding=1)
        initialize_layer(self)
        self.mix = mix

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.cat([downsample(x), self.mix(extract_details(x))], 1))


class Conditioning(nn.Module):
    """The linear projections of z and t for all blocks, fused into two matrix products."""

    def __init__(self, blocks: Sequence[ResidualBlock], style_width: int, time_width: int) -> None:
        super().__init__()
        self.style_sizes = [
            2 * size for block in blocks for size in (block.first.in_channels, block.first.out_channels)
        ]
        self.time_sizes = [block.first.out_channels for block in blocks]
        self.styles = nn.Linear(style_width, sum(self.style_sizes))
        self.times = nn.Linear(time_width, sum(self.time_sizes))
        for condition_index, block in enumerate(blocks):
            block.condition_index = condition_index
        for layer, sizes in ((self.styles, self.style_sizes), (self.times, self.time_sizes)):
            nn.init.zeros_(layer.bias)
            for weight in layer.weight.detach().split(sizes):
                nn.init.xavier_uniform_(weight)
        for bias in self.styles.bias.detach().split(self.style_sizes):
            bias.chunk(2)[0].fill_(1)

    def forward(self, style: Tensor, time: Tensor) -> Conditions:
        styles, times = self.styles(style).split(self.style_sizes, 1), self.times(time).split(self.time_sizes, 1)
        return [Condition(*parts) for parts in zip(styles[::2], styles[1::2], times, strict=True)]
