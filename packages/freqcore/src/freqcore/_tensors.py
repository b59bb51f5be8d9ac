"""Conversions of dtype, memory layout and size around a transform."""

import operator
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from freqcore._dispatch import can_use_fast_path

Size = tuple[int, int]


def upcast_to_float32(x: Tensor) -> Tensor:
    """Convert half-precision `x` to float32. Return float32 and float64 tensors unchanged."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def create_format_restorer(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that converts a tensor to the dtype of `x`, and to channels-last if `x` has that layout."""
    dtype, channels_last = x.dtype, x.ndim == 4 and x.stride(1) == 1 and x.shape[1] > 1 and x.stride(3) > 1

    def restore_format(y: Tensor) -> Tensor:
        if y.dtype != dtype:
            y = y.to(dtype)
        # Unlike memory_format, this also works under vmap.
        return y.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else y.contiguous()

    return restore_format


def compute_weighted_sum(weights: Sequence[float], terms: Sequence[Tensor]) -> Tensor:
    """Return the sum of `weights[i] * terms[i]`, in one pass over memory for each nonzero weight."""
    nonzero_indices = [index for index in range(len(weights)) if weights[index] != 0]
    first, add = terms[nonzero_indices[0]], Tensor.add_ if can_use_fast_path(*terms) else torch.add
    total = first if weights[nonzero_indices[0]] == 1 else weights[nonzero_indices[0]] * first
    for index in nonzero_indices[1:]:
        total = (torch.add if total is first else add)(total, terms[index], alpha=weights[index])
    return total


def get_spatial_size(x: Tensor) -> Size:
    shape = x.shape
    return shape[-2], shape[-1]


def make_size_static(size: Size) -> Size:
    """Make torch.compile specialise on `size`, which is part of a cache key."""
    return operator.index(size[0]), operator.index(size[1])


def pad_to_multiple(x: Tensor, multiple: int, mode: str = "replicate") -> Tensor:
    """Pad the bottom and the right of `x`, of shape `(..., H, W)`, until H and W are multiples of `multiple`."""
    height, width = get_spatial_size(x)
    bottom_padding, right_padding = -height % multiple, -width % multiple
    if bottom_padding == 0 and right_padding == 0:
        return x
    padded = F.pad(x.reshape(-1, 1, height, width), (0, right_padding, 0, bottom_padding), mode)
    return padded.reshape(*x.shape[:-2], height + bottom_padding, width + right_padding)


def remove_padding(x: Tensor, size: Size | None, multiple: int) -> Tensor:
    """Invert `pad_to_multiple(image, multiple)` for an image of `size`. If `size` is None, keep the padding."""
    padded_size = get_spatial_size(x)
    if size is None or size == padded_size:
        return x
    if len(size) != 2 or not all([0 <= padded_size[axis] - size[axis] < multiple for axis in (0, 1)]):  # noqa: C419
        raise ValueError(
            f"the bands reconstruct an image of size {padded_size}, which does not match size {tuple(size)}"
        )
    return x[..., : size[0], : size[1]]
