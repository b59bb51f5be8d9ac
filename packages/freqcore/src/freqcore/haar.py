"""One level of the orthonormal Haar transform, for even heights and widths. Its inverse is its adjoint."""

import torch
from torch import Tensor

from freqcore._dispatch import apply_linear_map, get_chunk_slices
from freqcore._launcher import launch_kernel
from freqcore._specialization import classify_size
from freqcore._tensors import get_spatial_size
from freqcore.plain.haar import analyse_plain, synthesise_plain


def analyse_haar(x: Tensor) -> tuple[Tensor, Tensor]:
    """Transform `(..., 2h, 2w)` into the low band `(..., h, w)` and the detail bands `(..., 3, h, w)`."""
    return apply_linear_map(analyse_plain, analyse_fast, synthesise_fast, x)


def synthesise_haar(low: Tensor, high: Tensor) -> Tensor:
    """Invert `analyse_haar`."""
    return apply_linear_map(synthesise_plain, synthesise_fast, analyse_fast, low, high)


def analyse_fast(x: Tensor) -> tuple[Tensor, Tensor]:
    *leading, height, width = x.shape
    h, w = height // 2, width // 2
    x = x.contiguous()
    if (bands := launch_kernel("haar_analysis", classify_size(h, w), x)) is not None:
        return bands
    low, high = x.new_empty(*leading, h, w), x.new_empty(*leading, 3, h, w)
    planes, lows, highs = x.view(-1, h, 2, width), low.view(-1, h, w), high.view(-1, 3, h, w)
    for chunk in get_chunk_slices(planes):
        # Rows first, where the loops vectorise; lerp halves the sum at no cost.
        top, bottom = planes[chunk].unbind(2)
        rows = torch.lerp(top, bottom, 0.5)
        even, odd = rows.view(-1, h, w, 2).unbind(3)
        horizontal, vertical, diagonal = highs[chunk].unbind(1)
        torch.add(even, odd, out=lows[chunk])
        torch.sub(even, odd, out=vertical)
        rows.sub_(bottom)
        torch.add(even, odd, out=horizontal)
        torch.sub(even, odd, out=diagonal)
    return low, high


def synthesise_fast(low: Tensor, high: Tensor) -> Tensor:
    h, w = get_spatial_size(low)
    low, high = low.contiguous(), high.contiguous()
    if (x := launch_kernel("haar_synthesis", classify_size(h, w), low, high)) is not None:
        return x
    x = low.new_empty(*low.shape[:-2], 2 * h, 2 * w)
    planes, lows, highs = x.view(-1, h, 2, w, 2), low.reshape(-1, h, w), high.reshape(-1, 3, h, w)
    for chunk in get_chunk_slices(planes):
        horizontal, vertical, diagonal = highs[chunk].unbind(1)
        top, bottom = planes[chunk].unbind(2)
        sums, differences = torch.lerp(lows[chunk], horizontal, 0.5), torch.lerp(vertical, diagonal, 0.5)
        torch.add(sums, differences, out=top[..., 0])
        torch.sub(sums, differences, out=top[..., 1])
        sums.sub_(horizontal)
        differences.sub_(diagonal)
        torch.add(sums, differences, out=bottom[..., 0])
        torch.sub(sums, differences, out=bottom[..., 1])
    return x
