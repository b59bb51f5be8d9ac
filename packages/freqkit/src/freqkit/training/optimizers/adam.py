"""Adam, with PyTorch's fused kernel."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.optim.adam import adam

from freqkit.config import Adam


class FusedAdam:
    """Calls the function behind `torch.optim.Adam`. The class imports the compiler, which takes seconds."""

    def __init__(self, parameters: Sequence[Tensor], settings: Adam, compute_dtype: torch.dtype) -> None:
        self._settings, self._parameters = settings, list(parameters)
        self.state = {
            p: {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p), "step": p.new_zeros(())}
            for p in parameters
        }
        self._first_moments, self._second_moments, self._update_counts = (
            [state[key] for state in self.state.values()] for key in ("exp_avg", "exp_avg_sq", "step")
        )

    @torch.no_grad()
    def step(self, step: int, lr: float) -> None:
        beta1, beta2 = map(float, self._settings.betas)
        adam(
            self._parameters,
            grads=[cast(Tensor, p.grad) for p in self._parameters],
            exp_avgs=self._first_moments,
            exp_avg_sqs=self._second_moments,
            max_exp_avg_sqs=[],
            state_steps=self._update_counts,
            lr=lr,
            beta1=beta1,
            beta2=beta2,
            weight_decay=self._settings.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
