"""SOAP: Adam in the eigenbasis of the gradient's covariance along each axis of a weight.

Activations with a large mean give a convolution a few very stiff directions, in which plain Adam moves every entry
at once and oscillates. In the eigenbasis each of them is a single entry.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import cast

import torch
from torch import Tensor

from freqkit.config import Adam
from freqkit.runtime import add_tensors, copy_tensors, get_distributed_context

COVARIANCE_INTERVAL = 4
COVARIANCE_DECAY = 0.95
# A new basis can turn momentum into an entry whose second moment is still near zero. Adam itself seldom exceeds 1.
MAX_RATIO = 2.0
# A longer axis is not rotated: its eigendecomposition would take seconds.
MAX_AXIS_LENGTH = 512
# Added to the diagonal of a covariance that is scaled to a maximum of 1. It changes no eigenvector.
RIDGE = 1e-9
AXES = ("outputs", "taps", "inputs")


@dataclass(frozen=True)
class _ParameterGroup:
    """Parameters of one shape.

    Attributes:
        shape: (parameter count, outputs, taps, inputs).
        elements: The group's range in a flat buffer.
        matrices: For each axis of at most `MAX_AXIS_LENGTH`, the group's range in the stack of matrices of that size.
    """

    shape: tuple[int, ...]
    elements: slice
    matrices: dict[int, slice]

    def get_view(self, buffer: Tensor) -> Tensor:
        return buffer[self.elements].view(self.shape)


class Soap:
    """Computes rotations in `compute_dtype`. All state is allocated at once, in `state`.

    The tensors in `state` are views of a few large ones. A step therefore launches each elementwise kernel once,
    and each matrix product once for all parameters of one shape. With `synchronize`, all ranks use the main process's
    eigenbases, so they must all step together.
    """

    def __init__(
        self, parameters: Iterable[Tensor], settings: Adam, compute_dtype: torch.dtype, synchronize: bool = True
    ) -> None:
        self._settings, self._compute_dtype, self._synchronize = settings, compute_dtype, synchronize
        parameters_by_shape: defaultdict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for parameter in parameters:
            parameters_by_shape[_get_3d_shape(parameter)].append(parameter)
        self._parameters = [parameter for members in parameters_by_shape.values() for parameter in members]
        self._groups, matrix_counts = _create_groups(
            {shape: len(members) for shape, members in parameters_by_shape.items()}
        )
        zeros = self._parameters[0].new_zeros
        self._first_moments, self._second_moments, self._scratch = (
            zeros(self._groups[-1].elements.stop) for _ in range(3)
        )
        self._steps = zeros(len(self._parameters))
        self._covariances = {size: zeros(count, size, size) for size, count in matrix_counts.items()}
        self._bases = {size: x + torch.eye(size, device=x.device) for size, x in self._covariances.items()}
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        self._scratch_views = []
        for group, members in zip(self._groups, parameters_by_shape.values(), strict=True):
            for index, parameter in enumerate(members):
                self.state[parameter] = {"step": self._steps[len(self.state)], **self._get_state(group, index)}
                self._scratch_views.append(_view_as_parameter(group.get_view(self._scratch)[index], parameter))

    @torch.no_grad()
    def step(self, step: int, lr: float) -> None:
        beta1, beta2 = self._settings.betas
        copy_tensors(self._scratch_views, [cast(Tensor, p.grad) for p in self._parameters])
        if self._settings.weight_decay:
            add_tensors(self._scratch_views, self._parameters, alpha=self._settings.weight_decay)
        is_early_power_of_two = step < self._settings.basis_interval and step.bit_count() <= 1
        if is_early_power_of_two or step % COVARIANCE_INTERVAL == 0:
            self._update_covariances(self._scratch)
        if is_early_power_of_two or step % self._settings.basis_interval == 0:
            self._update_bases()
        bases = self._cast_bases()
        rotated = self._rotate(self._scratch, bases)
        update_count = self._steps.add_(1)[0]
        self._first_moments.lerp_(rotated, 1 - beta1)
        self._second_moments.lerp_(rotated.square_(), 1 - beta2)
        denominator = torch.div(self._second_moments, 1 - beta2**update_count, out=self._scratch).sqrt_().add_(1e-8)
        ratio = torch.div(self._first_moments, denominator.mul_(1 - beta1**update_count), out=self._scratch)
        self._rotate(ratio.clamp_(-MAX_RATIO, MAX_RATIO), bases, inverse=True)
        add_tensors(self._parameters, self._scratch_views, alpha=-lr)

    def _get_state(self, group: _ParameterGroup, index: int) -> dict[str, Tensor]:
        state = {
            "exp_avg": group.get_view(self._first_moments)[index],
            "exp_avg_sq": group.get_view(self._second_moments)[index],
        }
        for axis, matrices in group.matrices.items():
            state[f"covariance_{AXES[axis - 1]}"] = self._covariances[group.shape[axis]][matrices][index]
            state[f"basis_{AXES[axis - 1]}"] = self._bases[group.shape[axis]][matrices][index]
        return state

    def _cast_bases(self) -> dict[int, Tensor]:
        return {size: bases.to(self._compute_dtype) for size, bases in self._bases.items() if size > 1}

    def _update_covariances(self, gradients: Tensor) -> None:
        for group in self._groups:
            for axis, matrices in group.matrices.items():
                if (size := group.shape[axis]) > 1:
                    rows = group.get_view(gradients).movedim(axis, 1).flatten(2)
                    self._covariances[size][matrices].baddbmm_(rows, rows.mT, beta=COVARIANCE_DECAY)

    def _update_bases(self) -> None:
        """Recompute the eigenbases. The second moments are not rotated: the eigenvectors change slowly."""
        self._rotate(self._first_moments, self._cast_bases(), inverse=True)
        for size, covariances in self._covariances.items():
            self._bases[size].copy_(_compute_eigenvectors(covariances))
        if self._synchronize:
            get_distributed_context().broadcast_tensors(self._bases.values())
        self._rotate(self._first_moments, self._cast_bases())

    def _rotate(self, buffer: Tensor, bases: Mapping[int, Tensor], inverse: bool = False) -> Tensor:
        """Rotate the flat `buffer` in place, into the eigenbases or back, and return it."""
        inputs, outputs = buffer.to(self._compute_dtype), []
        for group in self._groups:
            x = inputs[group.elements]
            # Each product also moves its axis to the end, so three restore the layout without a copy.
            for axis, size in enumerate(group.shape[1:], 1):
                if size > 1:
                    x = x.reshape(group.shape[0], size, -1).mT
                    if axis in group.matrices:
                        basis = bases[size][group.matrices[axis]]
                        x = torch.bmm(x, basis.mT if inverse else basis)
            outputs.append(x.flatten())
        return buffer.copy_(torch.cat(outputs))


def _compute_eigenvectors(covariances: Tensor) -> Tensor:
    """Use float64 and a ridge: in float32, `eigh` raises or returns NaN when dead units leave rows of zeros."""
    # cuSOLVER synchronizes many times per matrix, and MPS has no eigh. The trainer reports a diverged run.
    x = covariances.cpu().double().nan_to_num(0, 0, 0)
    x /= x.abs().amax((1, 2), keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)
    x.diagonal(dim1=1, dim2=2).add_(RIDGE)
    return torch.linalg.eigh(x).eigenvectors


def _create_groups(parameter_counts: Mapping[tuple[int, ...], int]) -> tuple[list[_ParameterGroup], Counter[int]]:
    """Return a group for each shape, and the number of matrices of each size that they need."""
    groups, matrix_counts, offset = [], Counter[int](), 0
    for shape, count in parameter_counts.items():
        matrices = {}
        for axis, size in enumerate(shape, 1):
            if size <= MAX_AXIS_LENGTH:
                matrices[axis] = slice(matrix_counts[size], matrix_counts[size] + count)
                matrix_counts[size] += count
        groups.append(_ParameterGroup((count, *shape), slice(offset, offset := offset + count * prod(shape)), matrices))
    return groups, matrix_counts


def _get_3d_shape(x: Tensor) -> tuple[int, int, int]:
    """Return (outputs, taps, inputs), the order in which a channels-last convolution stores its weight."""
    return (x.shape[0], prod(x.shape[2:]), x.shape[1]) if x.ndim > 1 else (x.numel(), 1, 1)


def _view_as_parameter(x: Tensor, parameter: Tensor) -> Tensor:
    if parameter.ndim < 2:
        return x.view(parameter.shape)
    return x.view(parameter.movedim(1, -1).shape).movedim(-1, 1)
