"""StarGAN v2's four networks (Choi et al., 2020). Images are in [-1, 1]."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freq_translation.config import Architecture
from freqcore import gaussian_split
from freqkit.nn import (
    SQRT_HALF,
    Conv2d,
    GroupNorm,
    average_shifted_kernels,
    compute_padded_mean,
    conv2d,
    convert_to_channels_last,
    downsample,
    group_norm,
    transform_weight,
    upsample,
    upsample_conv,
)

# The mask index of each skip connection, by the resolution of its features at the training size.
MASK_INDICES = {32: 0, 64: 1, 128: 1}


def apply_leaky_relu(x: Tensor, inplace: bool = False) -> Tensor:
    return F.leaky_relu(x, 0.2, inplace)


def create_instance_norm(channels: int) -> GroupNorm:
    return GroupNorm(channels, channels, eps=1e-5)


def downsample_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a padded 3x3 convolution and 2x2 average pooling as one strided convolution, with 4/9 of the work."""
    return conv2d(x, transform_weight(average_shifted_kernels, weight), bias, stride=2, padding=1)


class AdaIN(nn.Module):
    """Instance normalisation whose scale and shift are a linear function of the style code."""

    def __init__(self, style: int, channels: int) -> None:
        super().__init__()
        self.fc = nn.Linear(style, 2 * channels)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gamma, beta = self.fc(style).float().chunk(2, 1)
        return group_norm(x, x.shape[1], 1 + gamma, beta, eps=1e-5)


class ResidualBlock(nn.Module):
    """A residual block with optional 2x downsampling. `fast` fuses the pooling with the preceding convolution."""

    fast = True

    def __init__(self, in_channels: int, out_channels: int, downsamples: bool, normalized: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = (create_instance_norm(in_channels) if normalized else nn.Identity() for _ in range(2))
        self.conv1, self.conv2 = (
            Conv2d(in_channels, in_channels, 3, padding=1),
            Conv2d(in_channels, out_channels, 3, padding=1),
        )
        self.conv1x1, self.downsamples = _create_shortcut(in_channels, out_channels), downsamples

    def forward(self, x: Tensor) -> Tensor:
        h = apply_leaky_relu(self.norm1(x))
        if not self.downsamples:
            h, x = self.conv1(h), self.conv1x1(x)
        elif self.fast:
            h, x = downsample_conv(h, self.conv1.weight, self.conv1.bias), self.conv1x1(downsample(x))
        else:
            h, x = downsample(self.conv1(h)), downsample(self.conv1x1(x))
        return (x + self.conv2(apply_leaky_relu(self.norm2(h), inplace=True))).mul_(SQRT_HALF)


class AdaINBlock(nn.Module):
    """A style-conditioned block with optional 2x upsampling. `fast` fuses that with the following convolution."""

    fast = True

    def __init__(self, in_channels: int, out_channels: int, style: int, upsamples: bool, residual: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = AdaIN(style, in_channels), AdaIN(style, out_channels)
        self.conv1, self.conv2 = (
            Conv2d(in_channels, out_channels, 3, padding=1),
            Conv2d(out_channels, out_channels, 3, padding=1),
        )
        self.conv1x1, self.upsamples = _create_shortcut(in_channels, out_channels) if residual else None, upsamples

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        h, is_fused = apply_leaky_relu(self.norm1(x, style), inplace=True), self.upsamples and self.fast
        if self.upsamples and not is_fused:
            h, x = (F.interpolate(y, scale_factor=2.0) for y in (h, x))
        h = upsample_conv(h, self.conv1.weight, self.conv1.bias) if is_fused else self.conv1(h)
        h = self.conv2(apply_leaky_relu(self.norm2(h, style), inplace=True))
        if self.conv1x1 is None:
            return h
        return ((upsample(self.conv1x1(x)) if is_fused else self.conv1x1(x)) + h).mul_(SQRT_HALF)


def _create_shortcut(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Identity() if in_channels == out_channels else Conv2d(in_channels, out_channels, 1, bias=False)


class Encoding(NamedTuple):
    """What the generator's decoder needs of a batch of sources.

    Attributes:
        features: The bottleneck's features.
        skips: The masked high-pass skip connections, by their height.
        high_band: With `bypass`, the sources' grey high band.
    """

    features: Tensor
    skips: dict[int, Tensor]
    high_band: Tensor | None


def add_high_band(outputs: Tensor, high_band: Tensor) -> Tensor:
    """Add `high_band` at a gain of 0 to 2. `outputs`, (B, 6, H, W), holds an image and the logits of its gains."""
    image, logits = outputs.chunk(2, 1)
    return image + 2 * logits.sigmoid() * high_band


class Generator(nn.Module):
    """An encoder and a style-conditioned decoder, from (B, 3, H, W) images to images of the same shape."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        widths, self.size, self.high_pass = config.widths(config.halvings), config.size, config.high_pass
        block_shapes = [(*pair, True) for pair in pairwise(widths)] + [(widths[-1], widths[-1], False)] * 2
        self.from_rgb = Conv2d(3, widths[0], 3, padding=1)
        self.encode = nn.ModuleList(
            ResidualBlock(i, o, downsamples, normalized=True) for i, o, downsamples in block_shapes
        )
        self.decode = nn.ModuleList(
            AdaINBlock(o, i, config.style, upsamples, not config.high_pass) for i, o, upsamples in block_shapes[::-1]
        )
        self.bypass, output_layer = config.bypass, Conv2d(widths[0], 6 if config.bypass else 3, 1)
        # The published last normalisation removes the style's shift, which makes a change of colour slow to learn.
        output_norm = nn.Identity() if config.bypass else create_instance_norm(widths[0])
        self.to_rgb = nn.Sequential(output_norm, nn.LeakyReLU(0.2), output_layer)
        _initialize_weights(self)
        if config.bypass:  # Training then starts near the source's high band on a grey ground.
            output_layer.weight.detach().mul_(0.25)

    def forward(self, x: Tensor, styles: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        return self.decode_features(self.encode_images(x, masks), styles)

    def encode_images(self, x: Tensor, masks: Sequence[Tensor] = ()) -> Encoding:
        """Encode (B, 3, H, W) images, independently of the style."""
        high_band = gaussian_split(x)[1] if self.bypass else None
        x, skips = self.from_rgb(x.contiguous(memory_format=torch.channels_last)), {}
        for level, block in enumerate(self.encode):
            if masks and (index := MASK_INDICES.get(self.size >> level)) is not None:
                skips[x.shape[2]] = self._compute_skip(x, masks[index])
            x = block(x)
        return Encoding(x, skips, high_band)

    def decode_features(self, encoding: Encoding, styles: Tensor) -> Tensor:
        """Decode the encoding of B images with N * B `styles`, into N consecutive batches of images."""
        repeats = styles.shape[0] // encoding.features.shape[0]

        def repeat_batch(x: Tensor) -> Tensor:
            return torch.cat([x] * repeats) if repeats > 1 else x

        x = repeat_batch(encoding.features)
        for block in self.decode:
            x = block(x, styles)
            if encoding.skips and x.shape[2] in encoding.skips:
                x = x + repeat_batch(encoding.skips[x.shape[2]])
        x = self.to_rgb(x).float()
        return x if encoding.high_band is None else add_high_band(x, repeat_batch(encoding.high_band))

    def _compute_skip(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return the 3x3 Laplacian of the masked features: 8 times each value, minus its neighbours."""
        x = x * F.interpolate(mask, x.shape[2:], mode="bilinear").to(x.dtype)
        return (x - compute_padded_mean(x, 3)) * (9 / self.high_pass)


class MappingNetwork(nn.Module):
    """Maps z to a style code of each sample's domain. All heads run, so every process has every gradient."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        width, domains = config.mapping_width, len(config.domains)
        self.shared = nn.Sequential(
            *(m for i in (config.latent, *[width] * 3) for m in (nn.Linear(i, width), nn.ReLU()))
        )
        sizes = (width, width, width, config.style)
        self.weights = nn.ParameterList(torch.randn(domains, size, width) * math.sqrt(2 / width) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(domains, size) for size in sizes)
        _initialize_weights(self)

    def forward(self, z: Tensor, domains: Tensor) -> Tensor:
        h = self.shared(z).expand(len(self.biases[0]), -1, -1)
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            h = torch.baddbmm(bias[:, None], h.relu() if index else h, weight.mT)
        return _select_domain(h.transpose(0, 1), domains)


class MultiDomainEncoder(nn.Module):
    """Maps an image to `outputs` values for its domain: a style code, or as the discriminator a logit."""

    def __init__(self, config: Architecture, outputs: int) -> None:
        super().__init__()
        widths, self.outputs = config.widths(config.size.bit_length() - 3), outputs
        blocks = (ResidualBlock(i, o, downsamples=True, normalized=False) for i, o in pairwise(widths))
        self.body = nn.Sequential(Conv2d(3, widths[0], 3, padding=1), *blocks)
        self.final, self.heads = Conv2d(widths[-1], widths[-1], 4), nn.Linear(widths[-1], len(config.domains) * outputs)
        _initialize_weights(self)

    def forward(self, x: Tensor, domains: Tensor) -> Tensor:
        h = apply_leaky_relu(self.final(apply_leaky_relu(self.body(x.contiguous(memory_format=torch.channels_last)))))
        return _select_domain(self.heads(h.flatten(1)).unflatten(1, (-1, self.outputs)), domains)


def _select_domain(values: Tensor, domains: Tensor) -> Tensor:
    """Select each sample's row of (B, domains, C) `values`, as (B, C)."""
    one_hot = domains[:, None] == torch.arange(values.shape[1], device=values.device)
    return (values.float() * one_hot[..., None]).sum(1)


def _initialize_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    convert_to_channels_last(network)
