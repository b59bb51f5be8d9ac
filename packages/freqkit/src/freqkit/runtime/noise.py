"""Noise that depends on a seed and a sample's index alone: not on the batch, the process or the device."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from freqkit.runtime.seeds import derive_seed, resolve_seed

# SplitMix64 (Steele, Lea and Flood, 2014). Its constants are written as signed numbers, and products wrap around.
_INCREMENT, _FIRST_MULTIPLIER, _SECOND_MULTIPLIER = (
    n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_INVERSE_INCREMENT = (pow(_INCREMENT, -1, 2**64) + 2**63) % 2**64 - 2**63
_MANTISSA_BITS = 23


def create_sample_keys(seed: int | None, indices: Iterable[int | str], device: torch.device) -> Tensor:
    """Return an int64 key for each of the sample `indices`. A `seed` of None selects a random seed for this call."""
    seed = resolve_seed(seed)
    return torch.tensor([derive_seed(seed, index) for index in indices], dtype=torch.int64, device=device)


def sample_gaussian(keys: Tensor, *shape: int, stream: int = 0) -> Tensor:
    """Return standard normal values, `(len(keys), *shape)`. Each `stream` is independent of the others.

    It is a pure function of its arguments, so it can be compiled and captured.
    """
    counter = torch.arange(math.prod(shape), device=keys.device)
    # This is key + position * increment. The compiler would treat that product as an index, which must not wrap.
    states = (keys[:, None] * _INVERSE_INCREMENT + (stream << 40) + counter) * _INCREMENT
    bits = _shift_right_unsigned(mix_bits(states), 64 - _MANTISSA_BITS)
    uniform = (bits.float() + 0.5) / 2 ** (_MANTISSA_BITS - 1) - 1
    return (math.sqrt(2) * uniform.erfinv()).unflatten(1, shape)


def mix_bits(x: Tensor) -> Tensor:
    """Apply SplitMix64's output function to the int64 tensor `x`."""
    x = (x ^ _shift_right_unsigned(x, 30)) * _FIRST_MULTIPLIER
    x = (x ^ _shift_right_unsigned(x, 27)) * _SECOND_MULTIPLIER
    return x ^ _shift_right_unsigned(x, 31)


def _shift_right_unsigned(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & (2 ** (64 - bits) - 1)
