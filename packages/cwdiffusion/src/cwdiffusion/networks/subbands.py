"""The wavelet and directional subbands of feature maps. They keep the channels-last layout and the input dtype."""

import torch
from torch import Tensor, nn

import freqcore
from cwdiffusion.bands import FILTERS
from cwdiffusion.networks.layers import initialize_layer
from freqkit.nn import get_compute_dtype

# Up to this resolution, a product with the filter bank's matrix is faster than its FFTs. GPUs have more FLOPs per byte.
MAX_MATRIX_RESOLUTION = {"cuda": 64, "other": 32}


def extract_details(x: Tensor) -> Tensor:
    """Return the three Haar detail bands, divided by 2, as (B, 3C, H/2, W/2). The low band is `downsample(x)`."""
    top, bottom = x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).unbind(2)
    (a, b), (c, d) = top.unbind(3), bottom.unbind(3)
    return torch.cat([a - b + c - d, a + b - c - d, a - b - c + d], 3).permute(0, 3, 1, 2) / 4


def synthesize_details(bands: Tensor) -> Tensor:
    """Invert `extract_details`: return the (B, C, H, W) residual to add to the upsampled low band."""
    columns, rows, diagonal = bands.permute(0, 2, 3, 1).chunk(3, 3)
    top = torch.stack([rows + columns + diagonal, rows - columns - diagonal], 3)
    bottom = torch.stack([columns - rows - diagonal, diagonal - rows - columns], 3)
    return torch.stack([top, bottom], 2).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def create_band_convolution(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Create WaveDiff's learned operation on the details: one 3x3 convolution per band."""
    layer = nn.Conv2d(3 * in_channels, 3 * out_channels, 3, padding=1, groups=3)
    initialize_layer(layer)
    return layer


class DirectionalMix(nn.Module):
    """Splits each detail band into directions, mixes the channels of each with its own matrix, and merges them again.

    After `extract_details`, this is the WBCT. Without the mixing, the filter bank would cancel against its inverse.
    A band too small for 8 directions gets as many as fit.
    """

    def __init__(self, in_channels: int, out_channels: int, resolution: int) -> None:
        super().__init__()
        self.levels = 3 if resolution % 4 == 0 else 2 if resolution % 2 == 0 else 0
        # All directions have the same initial matrix, so the untrained layer is equivalent to the Haar variant.
        initial_weight = (
            torch.eye(in_channels)
            if in_channels == out_channels
            else nn.init.orthogonal_(torch.empty(in_channels, out_channels))
        )
        self.weight = nn.Parameter(initial_weight.repeat(3, 2**self.levels, 1, 1))

    def forward(self, bands: Tensor) -> Tensor:
        bands = bands.to(get_compute_dtype(bands)).unflatten(1, (3, -1))
        is_small = bands.shape[-1] <= MAX_MATRIX_RESOLUTION["cuda" if bands.is_cuda else "other"]
        mixed = self.mix_with_matrix(bands) if is_small or not self.levels else self.mix_with_filter_bank(bands)
        return mixed.permute(0, 3, 4, 1, 2).flatten(3).permute(0, 3, 1, 2)

    def mix_with_filter_bank(self, bands: Tensor) -> Tensor:
        """Mix `bands`, (B, 3, in_channels, H, W), using the FFT-based filter bank."""
        directions = zip(freqcore.dfb(bands, self.levels, FILTERS), self.weight.unbind(1), strict=True)
        return freqcore.idfb([torch.einsum("bkihw,kio->bkohw", x, weight) for x, weight in directions], FILTERS)

    def mix_with_matrix(self, bands: Tensor) -> Tensor:
        """Compute the same result as `mix_with_filter_bank` with dense matrix products."""
        batch_size, _, channels, height, width = bands.shape
        bank_matrix = freqcore.dfb_matrix(bands, self.levels, FILTERS).expand(3, -1, -1) if self.levels else None
        x = bands.permute(1, 3, 4, 0, 2).reshape(3, height * width, -1)
        x = x if bank_matrix is None else bank_matrix @ x
        x = (x.view(*self.weight.shape[:2], -1, channels) @ self.weight).view(3, height * width, -1)
        x = x if bank_matrix is None else bank_matrix.mT @ x
        return x.view(3, height, width, batch_size, -1).permute(3, 0, 4, 1, 2)
