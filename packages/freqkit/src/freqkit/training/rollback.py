"""Undoes a step that failed midway, so that the last completed step can still be saved."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from freqkit.runtime import copy_tensors
from freqkit.training.network_optimizer import NetworkOptimizer
from freqkit.training.task import Phase


class _TensorBackup:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        tensors_by_dtype = defaultdict(list)  # A foreach kernel takes one dtype.
        for tensor in tensors:
            tensors_by_dtype[tensor.dtype].append(tensor.detach())
        self._pairs = [(originals, [torch.empty_like(x) for x in originals]) for originals in tensors_by_dtype.values()]

    def save(self) -> None:
        for originals, copies in self._pairs:
            copy_tensors(copies, originals)

    def restore(self) -> None:
        for originals, copies in self._pairs:
            copy_tensors(originals, copies)


class Rollback:
    """Copies what a step changes before its last backward pass: `buffers`, and the networks of its earlier phases.

    The last phase's update is not covered, so a task with one phase copies no weights.
    """

    def __init__(self, optimizers: Mapping[str, NetworkOptimizer], buffers: Iterable[Tensor]) -> None:
        self._optimizers, self._buffer_backup = optimizers, _TensorBackup(buffers)
        self._network_backups: dict[str, _TensorBackup] = {}
        self._saved_names: set[str] = set()
        self._update_counts: dict[str, int] = {}

    def save(self, phases: Sequence[Phase]) -> None:
        """Copy the state that a step of `phases` would change."""
        self._saved_names = {name for phase in phases[:-1] if not phase.deferred for name in phase.updates}
        self._update_counts = {name: optimizer.update_count for name, optimizer in self._optimizers.items()}
        self._buffer_backup.save()
        for name in self._saved_names:
            if name not in self._network_backups:
                optimizer = self._optimizers[name]
                self._network_backups[name] = _TensorBackup(
                    [*optimizer.parameters.values(), *optimizer.get_state().values()]
                )
            self._network_backups[name].save()

    def restore(self) -> bool:
        """Return to the state at `save`, or return False if an update has begun that was not copied."""
        updated = {name for name, count in self._update_counts.items() if self._optimizers[name].update_count != count}
        if not updated <= self._saved_names:
            return False
        self._buffer_backup.restore()
        for name in updated:
            self._network_backups[name].restore()
        return True
