"""Linear colour transfer, computed in float32 under any autocast or TF32 setting."""

from typing import NamedTuple

import torch
from torch import Tensor

from freqcore import convert_to_grey

# Added to the colour variances. The content's also limits how much a flat image's noise is amplified.
CONTENT_RIDGE, STYLE_RIDGE = 1e-3, 1e-5
SAMPLE_STRIDE = 3


class ColorMap(NamedTuple):
    """The affine map `matrix @ rgb + offset`, with shapes (B, 3, 3) and (B, 3)."""

    matrix: Tensor
    offset: Tensor

    def apply(self, images: Tensor) -> Tensor:
        """Map (B, 3, H, W) images."""
        columns, channels = self.matrix[..., None, None].unbind(2), images.split(1, 1)
        output = (columns[0] * channels[0]).add_(self.offset[..., None, None])
        return output.addcmul_(columns[1], channels[1]).addcmul_(columns[2], channels[2])


def compute_color_moments(images: Tensor, region: Tensor | None = None, stride: int = SAMPLE_STRIDE) -> Tensor:
    """Return the mean RGB colour in row 0 and the covariance in rows 1 to 3, as (B, 4, 3).

    Args:
        images: (B, 3, H, W).
        region: (1, 1, H, W) weights of the pixels. By default, all are equal.
        stride: The distance between the sampled pixels.
    """
    pixels = images[..., ::stride, ::stride].flatten(2).float().contiguous()
    if region is None:
        mean = pixels.mean(2, keepdim=True)
        centered = pixels - mean
        return torch.cat([mean.mT, (centered[:, None] * centered[:, :, None]).mean(3)], 1)
    weights = region[..., ::stride, ::stride].flatten(2)
    weights = weights / weights.sum()
    mean = (weights * pixels).sum(2, keepdim=True)
    centered = pixels - mean
    return torch.cat([mean.mT, ((weights * centered)[:, None] * centered[:, :, None]).sum(3)], 1)


def match_colors(
    content_moments: Tensor,
    style_moments: Tensor,
    content_ridge: float = CONTENT_RIDGE,
    style_ridge: float = STYLE_RIDGE,
) -> ColorMap:
    """Return the map that gives the content the style's mean and covariance, and maps luma to luma."""
    identity = torch.eye(3, device=content_moments.device)
    covariances = content_moments[:, 1:] + content_ridge * identity, style_moments[:, 1:] + style_ridge * identity
    # One call for both: on such small tensors, the number of operations sets the time.
    factors = _factorize_covariance(torch.stack(torch.broadcast_tensors(*covariances)), style_ridge / 100)
    content_factor, style_factor = factors.unbind()
    matrix = _multiply_matrices(style_factor, _invert_matrices(content_factor))
    return ColorMap(matrix, style_moments[:, 0] - (matrix * content_moments[:, :1]).sum(2))


def _factorize_covariance(covariance: Tensor, min_pivot: float) -> Tensor:
    """Return F with F F^T = covariance, (..., 3, 3): Cholesky's factor along the axes luma, red and blue."""
    columns = []
    for project in (lambda x: convert_to_grey(x, -1)[..., 0], lambda x: x[..., 0], lambda x: x[..., 2]):
        column = project(covariance)
        column = column * project(column).clamp_min(min_pivot).rsqrt()[..., None]
        covariance = torch.addcmul(covariance, column[..., None], column[..., None, :], value=-1)
        columns.append(column)
    return torch.stack(columns, -1)


def _invert_matrices(matrix: Tensor) -> Tensor:
    """Invert (B, 3, 3) matrices by the adjugate, since `torch.linalg.inv` synchronises with the GPU."""
    cofactors = torch.linalg.cross(matrix.roll(-1, 1), matrix.roll(-2, 1))
    return cofactors.mT / (matrix[:, :1] * cofactors[:, :1]).sum(2, keepdim=True)


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., None] * right[:, None]).sum(2)
