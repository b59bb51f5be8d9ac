"""WDIG's pixel and wavelet distances. Both are linear up to the absolute value, so only the difference is filtered."""

from typing import NamedTuple

import torch
from torch import Tensor

from freqcore._tensors import pad_to_multiple
from freqcore.plain.colour import convert_to_grey
from freqcore.plain.filters import Filter, correlate_plain
from freqcore.plain.haar import analyse_plain

Scales = tuple[float, float, float]


class DistanceOptions(NamedTuple):
    structure: bool  # Exclude the low bands.
    kernel: Filter | None  # The Gaussian of the pixel distance, if that is requested.
    haar: bool


def compute_plain_distances(options: DistanceOptions, image: Tensor, source: Tensor) -> Tensor:
    difference, distances = image - source, []
    if options.kernel is not None:  # Equations 4 and 5.
        planes = convert_to_grey(difference) if options.structure else difference
        low = correlate_plain(planes, options.kernel, options.kernel)
        high = convert_to_grey(planes) - convert_to_grey(low)
        distances.append(
            compute_mean_absolute_value(high)
            if options.structure
            else compute_mean_absolute_value(low) + compute_mean_absolute_value(high)
        )
    if options.haar:  # Equations 8 and 9, whose filters are twice the orthonormal ones.
        low, high = analyse_plain(pad_to_multiple(difference, 2))
        distances.append(
            2 * (compute_mean_absolute_value(high) if options.structure else compute_mean_absolute_value(low, high))
        )
    return torch.stack(distances)


def compute_mean_absolute_value(*bands: Tensor) -> Tensor:
    """Return `(B,)`: each image's mean absolute value over all coefficients of `bands`."""
    first, *others = [band.abs().flatten(1).sum(1) for band in bands]
    return sum(others, first) / sum([band.numel() // band.shape[0] for band in bands])


def compute_scales(options: DistanceOptions, shape: torch.Size) -> Scales:
    """Return the factors from sums of absolute values to terms, for the low, the high and the Haar bands."""
    _, channels, height, width = shape
    cell_count = channels * ((height + 1) // 2) * ((width + 1) // 2)
    grey_channel_count = 1 if channels == 3 else channels
    return (
        1 / (channels * height * width),
        1 / (grey_channel_count * height * width),
        2 / (cell_count * (3 if options.structure else 4)),
    )
