"""The variants of the WDIG paper, for every task that takes `--frequency_loss`."""

from dataclasses import replace
from typing import Any, get_args

import freqcore
from freqkit.config import FrequencyLossName
from freqkit.errors import UserError


def create_frequency_loss(
    name: FrequencyLossName, data_range: float = 1.0, reduction: str = "mean"
) -> freqcore.FrequencyLoss | None:
    """Return the frequency loss called `name`, or None for "none".

    Args:
        name: "gaussian", "wavelet" and "fourier" are ablations, which keep only the two terms of that domain.
        data_range: The width of the images' value range, for the losses with a Fourier term.
        reduction: The loss's reduction over the batch.
    """
    match name:
        case "none":
            return None
        case "wdig":
            return freqcore.WDIGLoss(reduction=reduction)
        case "fdit":
            return freqcore.FDITLoss(data_range=data_range, reduction=reduction)
        case "contourlet":
            return freqcore.ContourletLoss(reduction=reduction)
        case "gaussian":
            return freqcore.WDIGLoss(reconstruction_wavelet=0, structure_wavelet=0, reduction=reduction)
        case "wavelet":
            return freqcore.WDIGLoss(reconstruction_pixel=0, structure_pixel=0, reduction=reduction)
        case "fourier":
            return freqcore.FDITLoss(
                reconstruction_pixel=0, structure_pixel=0, data_range=data_range, reduction=reduction
            )
    raise ValueError(f"unknown frequency loss {name!r}")


def apply_frequency_variant(config: Any, variant: str) -> Any:
    """Return a copy of `config` with `frequency_loss` and `frequency_weight` from `variant`: NAME or NAME:WEIGHT."""
    name, _, weight = variant.partition(":")
    if name not in get_args(FrequencyLossName):
        raise UserError(f"unknown variant {name!r}; choose from {', '.join(get_args(FrequencyLossName))}")
    try:
        frequency_weight = float(weight or config.frequency_weight)
    except ValueError:
        raise UserError(f"the weight in the variant {variant!r} is not a number") from None
    return replace(config, frequency_loss=name, frequency_weight=frequency_weight)
