"""Closed-form matching of an image to a style: the colours of each band, then the distribution of luma.

After Heeger and Bergen (1995). It sets how strong the texture is at each scale, so the network learns only its shapes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from freq_styletransfer.networks.color import ColorMap, compute_color_moments, match_colors
from freqcore import convert_to_grey

# Three detail bands and the low band, with the stride at which each is sampled for its moments.
BAND_SAMPLE_STRIDES = (3, 1, 1, 1)
BAND_COUNT = len(BAND_SAMPLE_STRIDES)
# This fraction of the style's covariance is added to the image's, which limits a band's gain to about 6.
RELATIVE_RIDGE, BAND_RIDGE = 0.03, 1e-6
# The tone curve's knots are the means of luma around these quantiles.
QUANTILES, QUANTILE_RADIUS, TONE_SAMPLE_STRIDE = (0.02, 0.12, 0.35, 0.65, 0.88, 0.98), 0.03, 5
# A steeper curve would amplify noise, and a flatter one would erase detail.
MIN_SLOPE, MAX_SLOPE = 0.35, 2.5


class Pyramid(NamedTuple):
    """A Laplacian pyramid, from the finest band to the low band. Each is (B, 3, H / 2**level, W / 2**level)."""

    bands: list[Tensor]

    def compute_moments(self, region: Tensor | None = None) -> Tensor:
        """Return each band's colour moments as (B, BAND_COUNT, 4, 3). `region`, (1, 1, H, W), weights the pixels."""
        moments = [
            compute_color_moments(band, region if region is None else F.avg_pool2d(region, 2**level), stride)
            for level, (band, stride) in enumerate(zip(self.bands, BAND_SAMPLE_STRIDES, strict=True))
        ]
        return torch.stack(moments, 1)

    def reconstruct(self, color_maps: list[ColorMap]) -> Tensor:
        """Return the sum of the bands, each under its own colour map."""
        output = color_maps[-1].apply(self.bands[-1])
        for band, color_map in zip(self.bands[-2::-1], color_maps[-2::-1], strict=True):
            output = color_map.apply(band).add_(upsample(output))
        return output


def create_pyramid(images: Tensor) -> Pyramid:
    """Split (B, 3, H, W) images, whose sides are multiples of 8."""
    bands = [images.float().contiguous()]
    for _ in range(BAND_COUNT - 1):
        low = downsample(bands[-1])
        bands[-1:] = bands[-1] - upsample(low), low
    return Pyramid(bands)


def match_bands(moments: Tensor, style_moments: Tensor) -> list[ColorMap]:
    """Return for each band the map from `moments` to `style_moments`, both from `Pyramid.compute_moments`."""
    moments, style_moments = (x.flatten(0, 1) for x in torch.broadcast_tensors(moments, style_moments))
    covariance = moments[:, 1:].lerp(style_moments[:, 1:], RELATIVE_RIDGE)
    matrix, offset = match_colors(torch.cat([moments[:, :1], covariance], 1), style_moments, BAND_RIDGE, BAND_RIDGE)
    return [ColorMap(matrix[level::BAND_COUNT], offset[level::BAND_COUNT]) for level in range(BAND_COUNT)]


def compute_tones(images: Tensor, region: Tensor | None = None) -> Tensor:
    """Return the luma at each of `QUANTILES`, as (B, 6). `region`, (1, 1, H, W), weights the pixels."""
    samples = ..., slice(None, None, TONE_SAMPLE_STRIDE), slice(None, None, TONE_SAMPLE_STRIDE)
    luma, order = convert_to_grey(images[samples].float()).flatten(1).sort()
    weights = torch.ones_like(luma[:1]) if region is None else region[samples].flatten()[order]
    ranks = F.pad(weights.cumsum(1) / weights.sum(1, keepdim=True), (1, 0))
    # A sample's weight in a knot is the part of its rank interval that lies within the radius of the quantile.
    overlaps = torch.stack([ranks.clamp(q - QUANTILE_RADIUS, q + QUANTILE_RADIUS) for q in QUANTILES], 1).diff()
    return (overlaps * luma[:, None]).sum(2) / overlaps.sum(2)


def match_tones(images: Tensor, tones: Tensor, style_tones: Tensor, style_covariance: Tensor) -> Tensor:
    """Apply the piecewise linear curve from `tones` to `style_tones` to the luma of (B, 3, H, W) `images`.

    The colour changes with luma as it does in the style, whose (B, 3, 3) covariance gives that direction.
    """
    steps = tones.diff()
    extra_slopes = ((style_tones.diff() + 1e-3) / (steps + 1e-3)).clamp(MIN_SLOPE, MAX_SLOPE) - 1
    knot_shifts = F.pad((extra_slopes * steps).cumsum(1), (1, 0))
    # With clamped slopes not every knot is met. The offset removes the mean error of the inner knots.
    offset = (style_tones - tones - knot_shifts)[:, 1:-1].mean(1) - (extra_slopes * tones[:, :-1]).sum(1)
    luma, shift, knots = convert_to_grey(images), offset[:, None, None, None], tones[..., None, None].split(1, 1)
    for index, extra_slope in enumerate(extra_slopes[..., None, None].split(1, 1)):
        shift = torch.addcmul(shift, extra_slope, luma.clamp(knots[index], knots[index + 1]))
    direction = convert_to_grey(style_covariance[..., None]).transpose(1, 2) + 1e-4
    return torch.addcmul(images, direction / convert_to_grey(direction), shift)


def downsample(x: Tensor) -> Tensor:
    """Average 2x2 cells of (B, C, H, W). On a CPU, `F.avg_pool2d` takes several times as long."""
    rows = x[:, :, ::2] + x[:, :, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).div_(4)


def upsample(x: Tensor) -> Tensor:
    """Double the height and width of (B, C, H, W) bilinearly. The result is contiguous."""
    # On a CPU, the kernels for channels-last and for exactly three channels take twice as long.
    return F.interpolate(x.flatten(0, 1)[:, None], scale_factor=2.0, mode="bilinear")[:, 0].unflatten(0, x.shape[:2])
