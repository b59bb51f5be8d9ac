# mypy: allow-untyped-defs, allow-incomplete-defs
"""A small complex matrix product at every frequency, in one pass over memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

OUTPUTS_PER_PROGRAM = 512  # Complex values.


def spectral_product(matrix: Tensor, spectra: Tensor) -> Tensor:
    """Multiply `matrix` `(m, k, h, w)` by `spectra` `(k, N, h, w)`, giving `(m, N, h, w)`. m must be a power of 2."""
    (rows, columns, height, width), plane_count = matrix.shape, spectra.shape[1]
    output, bins = spectra.new_empty(rows, plane_count, height, width), OUTPUTS_PER_PROGRAM // rows
    pairs = [torch.view_as_real(x.contiguous()) for x in (matrix, spectra, output)]
    spectral_product_kernel[(plane_count * -(-height * width // bins),)](
        *pairs, plane_count, height * width, rows, columns, bins
    )
    return output


@triton.jit(do_not_specialize=["plane_count"])
def spectral_product_kernel(
    matrix, spectra, output, plane_count, area, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BINS: tl.constexpr
):
    # Neighbouring programs take the same bins of different planes, so the matrix is read from the cache.
    plane = (tl.program_id(0) % plane_count).to(tl.int64)
    bins = tl.program_id(0) // plane_count * BINS + tl.arange(0, BINS)[None, :, None]
    rows, parts = tl.arange(0, ROWS)[:, None, None].to(tl.int64), tl.arange(0, 2)[None, None, :]
    mask = bins < area
    real, imaginary = tl.zeros((ROWS, BINS), tl.float32), tl.zeros((ROWS, BINS), tl.float32)
    for column in tl.static_range(COLUMNS):
        a, b = tl.split(tl.load(matrix + 2 * ((rows * COLUMNS + column) * area + bins) + parts, mask))
        c, d = tl.split(tl.load(spectra + 2 * ((column * plane_count + plane) * area + bins) + parts, mask))
        real += a * c - b * d
        imaginary += a * d + b * c
    tl.store(output + 2 * ((rows * plane_count + plane) * area + bins) + parts, tl.join(real, imaginary), mask)
