"""One level of the orthonormal Haar transform, on strided slices."""

import torch
from torch import Tensor


def analyse_plain(x: Tensor) -> tuple[Tensor, Tensor]:
    low, *high = _apply_butterfly(x[..., ::2, ::2], x[..., ::2, 1::2], x[..., 1::2, ::2], x[..., 1::2, 1::2])
    return low, torch.stack(high, -3)


def synthesise_plain(low: Tensor, high: Tensor) -> Tensor:
    a, b, c, d = _apply_butterfly(low, *high.unbind(-3))
    return interleave(interleave(a, b, -1), interleave(c, d, -1), -2)


def interleave(even: Tensor, odd: Tensor, dim: int) -> Tensor:
    return torch.stack([even, odd], dim).flatten(dim - 1, dim)


def _apply_butterfly(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """Transform a 2x2 cell with rows (a b) and (c d) into its four bands. The transform is its own inverse."""
    return [(a + b + c + d) / 2, (a + b - c - d) / 2, (a - b + c - d) / 2, (a - b - c + d) / 2]
