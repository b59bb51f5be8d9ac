"""The optimizers, one in each file.

To add one, implement `Optimizer` in a new file, enter it in `OPTIMIZERS`, and give `freqkit.config.Adam` a boolean
field of the same name, which selects it.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from freqkit.config import Adam
from freqkit.training.optimizers.adam import FusedAdam
from freqkit.training.optimizers.protocol import Optimizer
from freqkit.training.optimizers.soap import Soap

__all__ = ["OPTIMIZERS", "Optimizer", "create_optimizer"]

OPTIMIZERS: dict[str, Callable[[Sequence[Tensor], Adam, torch.dtype], Optimizer]] = {"adam": FusedAdam, "soap": Soap}


def create_optimizer(parameters: Sequence[Tensor], settings: Adam, compute_dtype: torch.dtype) -> Optimizer:
    """Return the optimizer whose field is true in `settings`, or Adam if there is none."""
    name = next((name for name in OPTIMIZERS if getattr(settings, name, False)), "adam")
    return OPTIMIZERS[name](parameters, settings, compute_dtype)
