"""Enlarges a translation to its source's size, with the bands of the source that are too fine for the network."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import interpolate

from freqcore import convert_to_grey, gaussian_blur
from freqkit.images import resize

# In pixels of the working size: the blur that isolates its finest octave, and the window of the regression.
BAND_SIGMA, WINDOW_SIGMA = 1.0, 1.5
# Where that octave's variance is below this, the gain tends to 1.
PRIOR_VARIANCE = (1 / 255) ** 2
MAX_GAIN = 1.5


def to_luma_batch(images: Sequence[Image]) -> Tensor:
    """Convert PIL images of one size to (B, 1, H, W) in [0, 1], without allocating their colour channels."""
    return torch.from_numpy(np.stack([np.asarray(image.convert("L")) for image in images]))[:, None] / 255


def enlarge_with_fine_bands(outputs: Tensor, inputs: Tensor, source_luma: Tensor) -> Tensor:
    """Resize `outputs` to the sources' size, and add the luma that the sources lost in the reduction to `inputs`.

    That detail is scaled by the local gain of the translation, so an edge that was removed leaves no outline.

    Args:
        outputs: The translations, (B, 3, h, w) in [0, 1].
        inputs: The network's inputs, (B, 3, h, w).
        source_luma: The luma of the sources at their own size, (B, 1, H, W).

    Returns:
        (B, 3, H, W) in [0, 1].
    """
    height, width = source_luma.shape[2:]
    enlarged = resize(outputs, height, width)
    if height <= inputs.shape[2] and width <= inputs.shape[3]:
        return enlarged
    input_luma = convert_to_grey(inputs)
    gains = interpolate(estimate_gains(outputs, input_luma), (height, width), mode="bilinear")
    return enlarged.addcmul_(gains, source_luma - resize(input_luma, height, width)).clamp_(0, 1)


def estimate_gains(outputs: Tensor, input_luma: Tensor) -> Tensor:
    """Regress the finest octave of each channel of `outputs` on that of `input_luma` in a window, as (B, 3, h, w)."""
    output_band, input_band = (x - gaussian_blur(x, 7, BAND_SIGMA) for x in (outputs, input_luma))
    covariance, variance = (gaussian_blur(x * input_band, 9, WINDOW_SIGMA) for x in (output_band, input_band))
    return ((covariance + PRIOR_VARIANCE) / (variance + PRIOR_VARIANCE)).clamp(0, MAX_GAIN)
