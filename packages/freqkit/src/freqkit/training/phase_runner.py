"""Runs one phase: forward and backward over the micro-batches, then one update."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor

from freqkit.runtime import CapturedFunction, Runtime, add_tensors, compile_function
from freqkit.training.batching import BatchShard
from freqkit.training.draws import generate_draws, seed_global_generator
from freqkit.training.network_optimizer import NetworkOptimizer
from freqkit.training.running_statistics import RunningStatistics
from freqkit.training.task import Batch, Phase

WEIGHT_PREFIX = "weight/"


class PhaseRunner:
    def __init__(
        self,
        phase: Phase,
        optimizers: Mapping[str, NetworkOptimizer],
        statistics: RunningStatistics,
        shard: BatchShard,
        runtime: Runtime,
        buffers: Sequence[Tensor],
    ) -> None:
        """`buffers` are the tensors that a forward pass may modify in place."""
        self.phase, self._optimizers, self._statistics = phase, optimizers, statistics
        self._shard, self._runtime = shard, runtime
        self._parameters = [p for name in phase.updates for p in optimizers[name].parameters.values()]
        self._compute_losses = compile_function(phase.losses) if runtime.compile else phase.losses
        state = [*(cast(Tensor, p.grad) for p in self._parameters), *buffers]
        # Capturing at the first call detects a wrong graph, or one that exceeds the memory, before any update.
        self._captured_function = (
            CapturedFunction(self._accumulate_gradients, state, warm_up_calls=0) if runtime.capture else None
        )
        self._loss_names: list[str] = []

    def run(self, images: Batch, seed: int, step: int) -> dict[str, Tensor]:
        """Run the phase, and return this rank's mean of each unweighted loss and of their weighted total."""
        phase, shard, device = self.phase, self._shard, self._runtime.device
        draws = generate_draws(phase.draws, shard.global_batch_size, device, seed, step, phase.draws_as or phase.name)
        batch = {**images, **{name: x[shard.indices.start : shard.indices.stop] for name, x in draws.items()}}
        # A scheduled weight is an input tensor, since a captured graph would freeze a Python number.
        scheduled_weights = {
            WEIGHT_PREFIX + name: torch.full((), weight(step), dtype=torch.float32, device=device)
            for name, weight in phase.weights.items()
            if callable(weight)
        }
        accumulate_gradients, losses = self._captured_function or self._accumulate_gradients, []
        for offset in self._statistics.iterate_with_averaging(shard.micro_batch_offsets):
            seed_global_generator(device, seed, step, phase.name, shard.indices[offset])
            micro_batch = {name: x[offset : offset + shard.micro_batch_size] for name, x in batch.items()}
            losses.append(accumulate_gradients(**micro_batch, **scheduled_weights))
        for name in () if phase.deferred else phase.updates:
            self._optimizers[name].apply_gradients(step)
        return dict(zip(self._loss_names, torch.stack(losses).mean(0), strict=True))

    def _accumulate_gradients(self, **inputs: Tensor) -> Tensor:
        for name, optimizer in self._optimizers.items():
            for parameter in optimizer.parameters.values():
                parameter.requires_grad_(name in self.phase.updates)
        with self._runtime.autocast():
            losses = {name: loss.float() for name, loss in self._compute_losses(inputs).items()}
        weights = {name: inputs.get(WEIGHT_PREFIX + name, self.phase.weights.get(name, 1.0)) for name in losses}
        total = torch.stack([loss * cast(Tensor | float, weights[name]) for name, loss in losses.items()]).sum()
        # A penalty may not depend on every parameter. The unused ones get zero gradients on every rank.
        micro_batch_count = len(self._shard.micro_batch_offsets)
        gradients = torch.autograd.grad(total / micro_batch_count, self._parameters, materialize_grads=True)
        add_tensors([cast(Tensor, p.grad) for p in self._parameters], gradients)
        self._loss_names = [f"{self.phase.name}_loss", *(self.phase.prefix + name for name in losses)]
        return torch.stack([total, *losses.values()]).detach()
