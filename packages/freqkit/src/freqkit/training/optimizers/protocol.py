"""The interface between the trainer and an optimizer."""

from collections.abc import Mapping
from typing import Protocol

from torch import Tensor


class Optimizer(Protocol):
    """An update rule, constructed from the parameters, their `Adam` settings and the dtype of its matrix products."""

    @property
    def state(self) -> Mapping[Tensor, Mapping[str, Tensor]]:
        """Each parameter's state, allocated by the constructor. A checkpoint is restored into these tensors."""

    def step(self, step: int, lr: float) -> None:
        """Update the parameters from their `grad`, which is equal on all ranks. `step` counts from 0."""
