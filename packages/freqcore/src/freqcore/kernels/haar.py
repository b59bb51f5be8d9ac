# mypy: allow-untyped-defs, allow-incomplete-defs
"""One Haar level in one pass over memory."""

import triton
import triton.language as tl
from torch import Tensor

CELLS_PER_PROGRAM = 512


def haar_analysis(x: Tensor) -> tuple[Tensor, Tensor]:
    *leading, height, width = x.shape
    h, w = height // 2, width // 2
    low, high = x.new_empty((*leading, h, w)), x.new_empty((*leading, 3, h, w))
    _launch(x, low, high, h * w, w, inverse=False)
    return low, high


def haar_synthesis(low: Tensor, high: Tensor) -> Tensor:
    *leading, h, w = low.shape
    x = low.new_empty((*leading, 2 * h, 2 * w))
    _launch(x, low, high, h * w, w, inverse=True)
    return x


def _launch(x: Tensor, low: Tensor, high: Tensor, area: int, width: int, inverse: bool) -> None:
    program_count = low.numel() // area * -(-area // CELLS_PER_PROGRAM)
    haar_kernel.run(x, low, high, area, width, inverse, CELLS_PER_PROGRAM, grid=(program_count,), warmup=False)


@triton.jit
def apply_butterfly(a, b, c, d):
    """Transform a 2x2 cell with rows (a b) and (c d) into its four bands. The transform is its own inverse."""
    left, right, left_difference, right_difference = 0.5 * (a + c), 0.5 * (b + d), 0.5 * (a - c), 0.5 * (b - d)
    return left + right, left_difference + right_difference, left - right, left_difference - right_difference


@triton.jit
def haar_kernel(x, low, high, area, w, INVERSE: tl.constexpr, CELLS_PER_PROGRAM: tl.constexpr):
    block_count = tl.cdiv(area, CELLS_PER_PROGRAM)
    plane = (tl.program_id(0) // block_count).to(tl.int64) * area
    cells = tl.program_id(0) % block_count * CELLS_PER_PROGRAM + tl.arange(0, CELLS_PER_PROGRAM)
    mask = cells < area
    top = x + 4 * plane + 2 * (cells + cells // w * w)[:, None] + tl.arange(0, 2)[None, :]
    bottom = top + 2 * w
    low += plane + cells
    high += 3 * plane + cells
    if INVERSE:
        a, b, c, d = apply_butterfly(
            tl.load(low, mask), tl.load(high, mask), tl.load(high + area, mask), tl.load(high + 2 * area, mask)
        )
        tl.store(top, tl.join(a, b), mask[:, None])
        tl.store(bottom, tl.join(c, d), mask[:, None])
    else:
        a, b = tl.split(tl.load(top, mask[:, None]))
        c, d = tl.split(tl.load(bottom, mask[:, None]))
        average, horizontal, vertical, diagonal = apply_butterfly(a, b, c, d)
        tl.store(low, average, mask)
        tl.store(high, horizontal, mask)
        tl.store(high + area, vertical, mask)
        tl.store(high + 2 * area, diagonal, mask)
