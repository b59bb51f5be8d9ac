"""One network's gradient buffer, optimizer and learning-rate schedule."""

import torch
from torch import Tensor

from freqkit.runtime import Runtime, get_distributed_context
from freqkit.training.optimizers import create_optimizer
from freqkit.training.task import Network


class NetworkOptimizer:
    """Stores a network's gradients in one flat buffer, so that averaging them over the ranks is one all-reduce."""

    def __init__(self, network: Network, runtime: Runtime) -> None:
        self._settings, self._start_step = network.optimizer, network.start
        self.parameters = {name: p for name, p in network.module.named_parameters() if p.requires_grad}
        self.update_count = 0  # The updates that have begun in this process.
        parameters = list(self.parameters.values())
        sizes = [p.numel() for p in parameters]
        self._gradients = parameters[0].new_zeros(sum(sizes))
        for p, gradient in zip(parameters, self._gradients.split(sizes), strict=True):
            # The fused kernel ignores strides, so a gradient must have its parameter's memory layout.
            p.grad = gradient.as_strided(p.shape, p.stride())
        compute_dtype = torch.bfloat16 if runtime.bf16 else torch.float32
        self._optimizer = create_optimizer(parameters, self._settings, compute_dtype)

    def apply_gradients(self, step: int) -> None:
        """Average the gradients over the ranks, update the parameters, and zero the gradients."""
        get_distributed_context().all_reduce_mean(self._gradients)
        self.update_count += 1
        self._optimizer.step(step - self._start_step, self._settings.rate(step - self._start_step))
        self._gradients.zero_()

    def get_state(self) -> dict[str, Tensor]:
        """Return the optimizer's live tensors, under their keys in a checkpoint."""
        state = self._optimizer.state
        return {f"{name}/{key}": x for name, p in self.parameters.items() for key, x in state[p].items()}
