"""The mean losses between two rows of the log."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from freqkit.errors import UserError
from freqkit.runtime import get_distributed_context


class DivergenceError(UserError):
    """A loss or a weight is not finite, so the state must not be saved."""


def create_divergence_error(tensor_names: str, step: int) -> DivergenceError:
    return DivergenceError(
        f"training diverged by step {step} (not finite: {tensor_names}); no checkpoint was overwritten"
    )


class LossMeter:
    """Accumulates losses on the device, so that only `pop_means` synchronizes with it."""

    def __init__(self) -> None:
        self._losses: defaultdict[str, list[Tensor]] = defaultdict(list)

    def add_losses(self, losses: Mapping[str, Tensor]) -> None:
        for name, loss in losses.items():
            self._losses[name].append(loss)

    def pop_means(self, step: int) -> dict[str, float]:
        """Return each loss's mean over the ranks and the steps since the last call, or raise `DivergenceError`."""
        if not self._losses:
            return {}
        local_means = torch.stack([torch.stack(losses).mean() for losses in self._losses.values()])
        means = dict(zip(self._losses, get_distributed_context().all_reduce_mean(local_means).tolist(), strict=True))
        self._losses.clear()
        if nonfinite_names := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise create_divergence_error(", ".join(nonfinite_names), step)
        return means
