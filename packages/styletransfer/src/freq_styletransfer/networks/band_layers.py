"""The band network's layers: its encoder and decoder stages, and the renderer of strokes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freq_styletransfer.networks.matching import downsample, upsample
from freqcore import convert_to_grey

NOISE_CHANNELS = 4
RENDERER_STRIDE, STROKE_LAYER_COUNT = 4, 6


def create_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    padding = (kernel_size - stride) // 2
    mode = "reflect" if padding else "zeros"
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, padding_mode=mode)  # type: ignore[arg-type]


def _zero_parameters[M: nn.Module](module: M) -> M:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


class EncoderStage(nn.Module):
    """A strided convolution and one residual block."""

    def __init__(self, in_channels: int, channels: int, stride: int, kernel_size: int) -> None:
        super().__init__()
        self.downsample = create_conv(in_channels, channels, 2 * stride, stride)
        self.conv1, self.conv2 = create_conv(channels, channels, kernel_size), create_conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        return self.conv2(self.conv1(x).relu_()).add_(x).relu_()


class DecoderStage(nn.Module):
    """Two residual blocks, whose hidden channels the style embedding scales and shifts."""

    def __init__(self, channels: int, embedding_width: int, kernel_size: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(create_conv(channels, channels, size) for size in (3, kernel_size) * 2)
        self.modulations = nn.ModuleList(_zero_parameters(nn.Linear(embedding_width, 2 * channels)) for _ in range(2))
        self.noise_gain = _zero_parameters(nn.Linear(embedding_width, channels))
        self.noise_projection = nn.Conv2d(NOISE_CHANNELS, channels, 1, bias=False)

    def add_noise(self, x: Tensor, noise: Tensor, embedding: Tensor) -> Tensor:
        """Add the noise that flat regions need for texture. Without it, the network amplifies the content's noise."""
        return torch.addcmul(x, self.noise_projection(noise), self.noise_gain(embedding)[..., None, None] / 8)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for index, modulation in enumerate(self.modulations):
            scale, shift = (2 * (modulation(embedding) / 4).tanh())[..., None, None].chunk(2, 1)
            hidden = torch.addcmul(shift, self.convs[2 * index](x), 1 + scale).relu_()
            x = self.convs[2 * index + 1](hidden).add_(x)
        return x


class StrokeRenderer(nn.Module):
    """Renders features at 1/4 of the resolution over the content: strokes, a gain for its detail, and a fine grain.

    Smooth fields are enlarged and only then thresholded, so strokes have sharp outlines and no trace of the coarse
    grid. The content's detail enters each threshold, which aligns those outlines with its edges.
    """

    def __init__(self, channels: int, embedding_width: int) -> None:
        super().__init__()
        self.stroke_fields = create_conv(channels, STROKE_LAYER_COUNT + 4, 3)
        self.grain = _zero_parameters(create_conv(channels, RENDERER_STRIDE**2, 3))
        self.grain_color = _zero_parameters(nn.Linear(embedding_width, 3))
        # For each stroke layer: its colour, and the weight of the content's detail in its threshold.
        self.stroke_styles = _zero_parameters(nn.Linear(embedding_width, 4 * STROKE_LAYER_COUNT))
        nn.init.normal_(self.stroke_styles.bias, std=0.2)

    def forward(self, x: Tensor, embedding: Tensor, content: Tensor) -> Tensor:
        """Return (B, 3, H, W) for a `content` of that shape, and features `x` of shape (B, C, H / 4, W / 4)."""
        strokes, shift, gain, grain = self._predict_fields(x).split([STROKE_LAYER_COUNT, 3, 1, RENDERER_STRIDE**2], 1)
        styles = self.stroke_styles(embedding).float().tanh().unflatten(1, (4, STROKE_LAYER_COUNT))
        grain_color = (0.5 + self.grain_color(embedding).float() / 4).tanh()
        edge_weights, gain = 16 * styles[:, 3, :, None, None], 2 * (gain / 2).sigmoid()
        low = downsample(downsample(content))
        # The low band is subtracted before the enlargement, so `gain` and `edge_weights` apply to the detail alone.
        fields = [2 * strokes - edge_weights * convert_to_grey(low), shift / 16 + (1 - gain) * low, gain]
        strokes, base, gain = upsample(upsample(torch.cat(fields, 1))).split([STROKE_LAYER_COUNT, 3, 1], 1)
        strokes = torch.addcmul(strokes, edge_weights, convert_to_grey(content)).tanh_()
        with torch.autocast(x.device.type, enabled=False):
            output = ((styles[:, :3] / 12).expand(x.shape[0], -1, -1) @ strokes.flatten(2)).view(content.shape)
        output = output.add_(base).addcmul_(gain, content)
        return output.addcmul_(F.pixel_shuffle(grain, RENDERER_STRIDE), grain_color[..., None, None] / 6)

    def _predict_fields(self, x: Tensor) -> Tensor:
        # The band matching cancels the output's scale, so without this normalisation the features would grow freely.
        x = x * torch.linalg.vector_norm(x, dim=1, keepdim=True).square().div(x.shape[1]).add(1e-3).rsqrt()
        weight, bias = (
            torch.cat(pair) for pair in zip(self.stroke_fields.parameters(), self.grain.parameters(), strict=True)
        )
        return F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), weight, bias).float().contiguous()
