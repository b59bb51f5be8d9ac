"""The frequency encoding module. The frequency selection follows the paper, which does not specify the layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import freqcore
from freqencoder.config import Architecture, EncoderShape
from freqkit.nn import convert_to_channels_last, downsample, initialize_offset_encoder

LEAKY_SLOPE, MAX_CHANNELS, POOLED_RESOLUTION = 0.2, 512, 4


def select_frequencies(images: Tensor, resolution: int, shape: EncoderShape) -> Tensor:
    """Return x_f: `images` in greyscale (BT.601), filtered as `shape` specifies, (B, 1, resolution, resolution)."""
    grey = freqcore.convert_to_grey(F.avg_pool2d(images.float(), images.shape[-1] // resolution))
    return grey if shape.band == "none" else freqcore.fft_filter(grey, shape.cutoff, shape.band, shape.mask)


def correlate_bands(first: Tensor, second: Tensor, resolution: int, shape: EncoderShape) -> Tensor:
    """Return Pearson's correlation, (B,), of `select_frequencies` of each pair of images, (B, 3, H, W)."""
    a, b = (select_frequencies(images, resolution, shape).flatten(1) for images in (first, second))
    return F.cosine_similarity(a - a.mean(1, keepdim=True), b - b.mean(1, keepdim=True))


class EncoderModule(nn.Module):
    """An EM block. Its intermediate guiding vector is computed from a pooled grid, since a global mean loses pose."""

    def __init__(self, in_channels: int, out_channels: int, resolution: int, vector_width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(in_channels, out_channels, 3, padding=1)
        self.second = nn.Conv2d(out_channels, out_channels, 3, 2, 1)
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.pool_size = max(resolution // POOLED_RESOLUTION, 1)
        self.head = nn.Linear(out_channels * (resolution // self.pool_size) ** 2, vector_width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.shortcut(downsample(x)) + F.leaky_relu(
            self.second(F.leaky_relu(self.first(x), LEAKY_SLOPE)), LEAKY_SLOPE
        )
        return x, self.head(F.avg_pool2d(x, self.pool_size).flatten(1))


class FrequencyEncoder(nn.Module):
    """Maps images in [-1, 1] to the guiding vector's offset from the mean w, (B, w_width), and the feature offsets.

    The feature offsets are the `offsets` of `StyleGAN2.forward`: one for the last convolution of each coarse level.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.shape = architecture.encoder
        self.resolution = architecture.encoder_resolution
        vector_width = architecture.generator.w_width
        widths = [1] + [min(self.shape.encoder_width << index, MAX_CHANNELS) for index in range(self.shape.blocks)]
        self.blocks = nn.ModuleList(
            EncoderModule(widths[i], widths[i + 1], self.resolution >> (i + 1), vector_width)
            for i in range(self.shape.blocks)
        )
        # The content fusion module.
        self.fuse = nn.Linear(self.shape.blocks * vector_width, 2 * vector_width)
        self.out = nn.Linear(2 * vector_width, vector_width)
        initialize_offset_encoder(self, self.out)
        self.offset_levels = architecture.offset_levels
        self.offset_heads = nn.ModuleList(
            nn.Conv2d(widths[index + 1], architecture.generator.widths[level], 1)
            for index, level in self.offset_levels.items()
        )
        for parameter in self.offset_heads.parameters():
            nn.init.zeros_(parameter)
        convert_to_channels_last(self)

    @property
    def is_trained(self) -> bool:
        """Whether the output layer has left its zero initialisation."""
        return bool(self.out.weight.any())

    def forward(self, images: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        x, feature_maps, vectors = select_frequencies(images, self.resolution, self.shape), [], []
        for block in self.blocks:
            x, vector = block(x)
            feature_maps.append(x)
            vectors.append(vector)
        offsets = {
            2 * level: head(feature_maps[index])
            for (index, level), head in zip(self.offset_levels.items(), self.offset_heads, strict=True)
        }
        return self.out(F.leaky_relu(self.fuse(torch.cat(vectors, 1)), LEAKY_SLOPE)), offsets
