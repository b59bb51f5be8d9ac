"""Frequency responses of the directional filter banks.

All of them are one binary tree of quincunx fan filters (Bamberger and Smith, 1992; Do and Vetterli, 2005). A node
maps frequencies through its sampling lattice to (t1, t2). A function `fan(t1, t2)`, near -1 on one fan and
near 1 on the other, gives the amplitudes of its two outputs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from freqcore._tensors import compute_weighted_sum

SQRT2 = math.sqrt(2)
Lattice = tuple[tuple[int, int], tuple[int, int]]


class FanFilterPair(NamedTuple):
    fan: Callable[[Tensor, Tensor], Tensor]
    first_response: Callable[[Tensor], Tensor]  # Passes where fan = -1.
    second_response: Callable[[Tensor], Tensor]  # Passes where fan = 1.
    subsampled: bool = True


def _create_ladder_filters(half_taps: tuple[float, ...]) -> FanFilterPair:
    """Create the lifting filters of Phoong, Kim, Vaidyanathan and Ansari (1995) from taps listed centre first."""

    def approximate_sign(t: Tensor) -> Tensor:
        return compute_weighted_sum(
            half_taps, [2 * (-1) ** n * torch.sin((n + 0.5) * t) for n in range(len(half_taps))]
        )

    return FanFilterPair(
        lambda t1, t2: -approximate_sign(t1) * approximate_sign(t2),
        lambda f: (1 - f) / SQRT2,
        lambda f: SQRT2 + f * (1 - f) / SQRT2,
    )


def _create_orthonormal_filters() -> FanFilterPair:
    """Create responses whose squares sum to 2, with a smooth transition band of width pi / 2."""

    def approximate_sign(t: Tensor) -> Tensor:
        ramp = (2 * torch.asin(torch.sin(t / 2)) / (math.pi / 4)).clamp(-1, 1)
        return (3 * ramp - ramp**3) / 2

    def first_response(fan: Tensor) -> Tensor:
        return SQRT2 * torch.cos(math.pi * (1 + fan) / 4)

    return FanFilterPair(
        lambda t1, t2: -approximate_sign(t1) * approximate_sign(t2), first_response, lambda fan: first_response(-fan)
    )


# The maximally flat pair of da Cunha, Zhou and Do (2006), as coefficients of 1, m, m^2, m^3 for a half-band filter m.
# They satisfy h(m) g(m) + g(1 - m) h(1 - m) = 1.
MAXFLAT_H = (0.0, 2 * SQRT2 - 1, 2 - 2 * SQRT2, 0.0)
MAXFLAT_G = (0.0, 6 * SQRT2 - 7, 20 - 14 * SQRT2, 8 * SQRT2 - 12)


def _create_maxflat_filters(order: int = 7) -> FanFilterPair:
    """Apply `MAXFLAT_H` and `MAXFLAT_G` to the maximally flat diamond filter, modulated into a fan filter."""

    def compute_bernstein_basis(x: Tensor) -> list[Tensor]:
        return [math.comb(order, i) * x**i * (1 - x) ** (order - i) for i in range(order + 1)]

    def fan(t1: Tensor, t2: Tensor) -> Tensor:
        sum_basis, difference_basis = (
            compute_bernstein_basis(torch.sin((t1 + t2) / 4) ** 2),
            compute_bernstein_basis(torch.sin((t1 - t2) / 4) ** 2),
        )
        terms = (
            sum_basis[i] * difference_basis[j] - sum_basis[j] * difference_basis[i]
            for j in range(order + 1)
            for i in range(j)
        )
        return sum(terms, torch.zeros_like(sum_basis[0]))

    def compute_amplitude(coefficients: tuple[float, ...], sign: int, fan: Tensor) -> Tensor:
        return compute_weighted_sum(coefficients, [((1 + sign * fan) / 2) ** power for power in range(4)])

    return FanFilterPair(
        fan, partial(compute_amplitude, MAXFLAT_H, -1), partial(compute_amplitude, MAXFLAT_G, 1), subsampled=False
    )


FILTERS = {
    "pkva": _create_ladder_filters((0.6300, -0.1930, 0.0972, -0.0526, 0.0272, -0.0144)),
    "pkva8": _create_ladder_filters((0.6302, -0.1924, 0.0930, -0.0403)),
    "pkva6": _create_ladder_filters((0.6261, -0.1794, 0.0688)),
    "orthonormal": _create_orthonormal_filters(),
}
MAXFLAT = _create_maxflat_filters()


def create_frequency_grid(height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return the vertical and the horizontal frequencies of the `rfft2` bins, in radians per sample."""
    u, v = torch.fft.fftfreq(height, dtype=torch.float64), torch.fft.rfftfreq(width, dtype=torch.float64)
    return 2 * math.pi * u[:, None], 2 * math.pi * v[None, :]


def compute_responses(
    filter_pair: FanFilterPair, levels: int, u: Tensor, v: Tensor, *, dual: bool = False
) -> list[Tensor]:
    """Return the `2**levels` analysis responses in subband order, or if `dual` the dual frame that inverts them."""
    nodes = [(u, v, torch.ones((), dtype=torch.complex128))]
    for level in range(1, levels + 1):
        children = []
        for index, (s1, s2, response) in enumerate(nodes):
            (a, b), (c, d) = _get_sampling_lattice(level, index)
            t1, t2 = a * s1 + c * s2, b * s1 + d * s2
            fan = filter_pair.fan(t1, t2)
            first_response, second_response = (
                (filter_pair.second_response(-fan), filter_pair.first_response(-fan))
                if dual
                else (filter_pair.first_response(fan), filter_pair.second_response(fan))
            )
            if filter_pair.subsampled:  # The second output is sampled on the other coset of the lattice.
                second_response = -second_response * torch.exp(0.5j * (t1 + t2))
            pair = [(t1, t2, response * first_response), (t1, t2, response * second_response)]
            children += pair if level == 1 else pair[::-1]
        nodes = children
    leaves, half = [response for _, _, response in nodes], len(nodes) // 2
    return leaves[:half] + leaves[half:][::-1]


def _get_sampling_lattice(level: int, index: int) -> Lattice:
    """Return a node's sampling matrix: quincunx for levels 1 and 2, and a sheared parallelogram after that."""
    if level <= 2:
        return ((1, -1), (1, 1)) if level == 1 else ((1, 1), (-1, 1))
    shear = -1 if index % 2 else 1
    return ((2, 0), (shear, 1)) if index < 2 ** (level - 2) else ((1, shear), (0, 2))
