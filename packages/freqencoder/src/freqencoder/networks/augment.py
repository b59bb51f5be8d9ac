"""Adaptive discriminator augmentation (Karras et al., 2020), with its blitting, geometric and colour transforms.

Presets enable it, so it cannot depend on kornia, which is optional. kornia's augmentations also take a Python
probability and use the global random generator, whereas a captured, exactly resumable step needs the probability on
the device and explicit random numbers. Images are resampled by indexing, which R1 can differentiate twice.
"""

import math

import torch
from torch import Tensor, nn

from freqkit.training import normal, uniform

# The random numbers per image: uniform gates that enable the transforms, then the transforms' parameters.
GATE_COUNT, UNIFORM_COUNT, NORMAL_COUNT = 13, 8, 7


def sample_augment_parameters(count: int, generator: torch.Generator) -> Tensor:
    """Sample the random numbers that `AdaptiveAugmentation` needs for `count` images, one row per image."""
    return torch.cat([uniform(GATE_COUNT + UNIFORM_COUNT)(count, generator), normal(NORMAL_COUNT)(count, generator)], 1)


class AdaptiveAugmentation(nn.Module):
    """Applies each transform with probability `strength`, which adapts to the discriminator's overfitting."""

    strength: Tensor

    def __init__(self, target: float, rate: float) -> None:
        super().__init__()
        self.target, self.rate = target, rate
        self.register_buffer("strength", torch.zeros(()))

    def forward(self, images: Tensor, parameters: Tensor) -> Tensor:
        """Augment `images`, (B, 3, size, size) in [-1, 1], with `parameters` from `sample_augment_parameters`."""
        gates, uniforms, normals = parameters.T[..., None, None].split([GATE_COUNT, UNIFORM_COUNT, NORMAL_COUNT])
        # At least one of the two rotations applies with probability `strength`.
        is_enabled, is_rotated = gates[2:] < self.strength, gates[:2] < 1 - (1 - self.strength).sqrt()
        x, y = _compute_source_coordinates(images.shape[-1], is_enabled[:6], is_rotated, uniforms[:6], normals[:4])
        return _transform_colours(_sample_bilinear(images, x, y), is_enabled[6:], uniforms[6:], normals[4:])

    @torch.no_grad()
    def update_strength(self, real_logits: Tensor) -> None:
        """Raise `strength` by `rate` if the mean sign of `real_logits` exceeds `target`, and lower it if below."""
        overfitting = real_logits.float().sign().mean() - self.target
        self.strength.copy_((self.strength + self.rate * overfitting.sign()).clamp(0, 1))


def _compute_source_coordinates(
    resolution: int, is_enabled: Tensor, is_rotated: Tensor, uniforms: Tensor, normals: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the source column and row of each output pixel, each as (B, resolution, resolution)."""
    centre = (resolution - 1) / 2
    x = torch.arange(resolution, device=uniforms.device) - centre
    x, y = x.expand(resolution, -1), x[:, None].expand(-1, resolution)
    x, y = x - is_enabled[0] * normals[0] * resolution / 8, y - is_enabled[0] * normals[1] * resolution / 8
    x, y = _rotate(x, y, is_rotated[0] * (2 * uniforms[0] - 1) * math.pi)
    anisotropy, scale = torch.exp2(is_enabled[1] * normals[2] * 0.2), torch.exp2(is_enabled[2] * normals[3] * 0.2)
    x, y = _rotate(x / anisotropy / scale, y * anisotropy / scale, is_rotated[1] * (2 * uniforms[1] - 1) * math.pi)
    x, y = (
        coordinate - is_enabled[3] * ((2 * shift - 1) * resolution / 8).round()
        for coordinate, shift in ((x, uniforms[2]), (y, uniforms[3]))
    )
    x, y = _rotate(x, y, is_enabled[4] * (4 * uniforms[4]).floor() * math.pi / 2)
    return torch.where(is_enabled[5] & (uniforms[5] < 0.5), -x, x) + centre, y + centre


def _rotate(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return angle.cos() * x - angle.sin() * y, angle.sin() * x + angle.cos() * y


def _sample_bilinear(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Interpolate `images` at the pixel coordinates `x` and `y`, with reflection padding."""
    batch_size, _, resolution, _ = images.shape
    pixels, left, top = images.permute(0, 2, 3, 1).reshape(-1, 3), x.floor(), y.floor()
    image_offsets = torch.arange(batch_size, device=x.device)[:, None, None] * resolution**2

    def gather_pixels(row: Tensor, column: Tensor) -> Tensor:
        row, column = (
            (resolution - 1 - (coordinate.long() % (2 * resolution - 2) - resolution + 1).abs())
            for coordinate in (row, column)
        )
        indices = (image_offsets + row * resolution + column).flatten()
        return pixels.index_select(0, indices).view(batch_size, resolution, resolution, 3)

    x_fraction, y_fraction = (x - left)[..., None], (y - top)[..., None]
    upper_row, lower_row = (
        (1 - x_fraction) * gather_pixels(row, left) + x_fraction * gather_pixels(row, left + 1)
        for row in (top, top + 1)
    )
    return ((1 - y_fraction) * upper_row + y_fraction * lower_row).permute(0, 3, 1, 2)


def _transform_colours(images: Tensor, is_enabled: Tensor, uniforms: Tensor, normals: Tensor) -> Tensor:
    """Apply brightness, contrast, luma flip, hue rotation and saturation, relative to the grey axis."""
    is_enabled, uniforms, normals = is_enabled[:, :, None], uniforms[:, :, None], normals[:, :, None]
    images = (images + is_enabled[0] * normals[0] * 0.2) * torch.exp2(is_enabled[1] * normals[1] * 0.5)
    luma = images.mean(1, keepdim=True)
    chroma, angle = images - luma, is_enabled[3] * (2 * uniforms[1] - 1) * math.pi
    chroma = angle.cos() * chroma + angle.sin() * (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
    luma = torch.where(is_enabled[2] & (uniforms[0] < 0.5), -luma, luma)
    return luma + torch.exp2(is_enabled[4] * normals[2]) * chroma
