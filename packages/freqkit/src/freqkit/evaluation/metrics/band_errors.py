"""The squared error by frequency band, which every result with references includes."""

import torch
from torch import Tensor

BAND_PERIODS = (128, 64, 32, 16, 8, 4)
"""The boundaries between the bands, in pixels per cycle."""


def compute_band_errors(outputs: Tensor, references: Tensor) -> Tensor:
    """Return the MSE in each octave of radial frequency, coarsest first: `(B, bands)`. Each row sums to the MSE."""
    height, width = outputs.shape[-2:]
    power = torch.fft.fft2(outputs - references, norm="forward").abs().square().mean(1)
    radius = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.fftfreq(width))
    band = torch.bucketize(radius, 1 / torch.tensor(BAND_PERIODS), right=True).to(power.device)
    return torch.stack([(power * (band == index)).sum((1, 2)) for index in range(len(BAND_PERIODS) + 1)], dim=1)
