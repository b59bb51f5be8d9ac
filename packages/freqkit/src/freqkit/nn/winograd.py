"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), which needs a quarter of the multiplications.

It is the fast path for constant weights on a CPU in float32, where the multiplications bound a wide convolution.
"""

import math
import threading
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freqkit.nn.precision import get_compute_dtype
from freqkit.nn.weight_cache import transform_weight

OUTPUT_TILE, INPUT_TILE = 4, 6
# The intermediate results of this many tiles fit in a CPU's cache.
CHUNK_TILE_COUNT = 256
# With fewer filters (inputs times outputs) or tiles, the transforms cost more than the multiplications that they save.
MIN_FILTER_COUNT, MIN_TILE_COUNT = 64 * 128, 16
# With fewer filters times tiles, the fixed cost of a call cancels the gain.
MIN_PRODUCT_COUNT = 2**20

# Each thread's scratch tensors for one chunk. Fresh ones would cost a page fault for every 4 kB.
_workspace = threading.local()

# The one-dimensional transforms for the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER_TRANSFORM_TIMES_24 = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
_OUTPUT_TRANSFORM = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


class FrozenConv2d(nn.Module):
    """A replacement for `conv`, 3x3 with stride 1, whose weights no longer change. It pads with one row of zeros."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self._winograd: WinogradConvolution | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not is_winograd_faster(x, self.weight):
            return F.conv2d(x, self.weight, self.bias, padding=1)
        self._winograd = self._winograd or WinogradConvolution(self.weight, self.bias)
        return self._winograd(x)


def is_winograd_faster(x: Tensor, weight: Tensor) -> bool:
    """Return whether `WinogradConvolution` beats `F.conv2d` on `x`, (B, I, H, W), and `weight`, (O, I, 3, 3)."""
    if torch.compiler.is_compiling() or not x.is_cpu or get_compute_dtype(x) != torch.float32:
        return False
    filter_count, tile_count = weight.shape[0] * weight.shape[1], x[:, 0].numel() // OUTPUT_TILE**2
    has_enough_products = filter_count * tile_count >= MIN_PRODUCT_COUNT
    return filter_count >= MIN_FILTER_COUNT and tile_count >= MIN_TILE_COUNT and has_enough_products


def convolve_with_cached_filters(x: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """Return `WinogradConvolution(weight, bias)(x, padding)` without autograd, and cache the filters' transform."""
    return _convolve(x, transform_weight(_transform_filters, weight), bias, padding)


class WinogradConvolution:
    """A 3x3 convolution with stride 1 and constant weights. It is differentiable in its input only.

    Args:
        weight: (O, I, 3, 3). Its transform is computed on first use, and takes four times its memory.
        bias: (O,).

    Example:
        >>> weight, x = torch.randn(8, 4, 3, 3), torch.randn(2, 4, 9, 11)
        >>> torch.allclose(WinogradConvolution(weight)(x), F.conv2d(x, weight, padding=1), atol=1e-3)
        True
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight.detach(), bias if bias is None else bias.detach()

    def __call__(self, x: Tensor, padding: int = 1) -> Tensor:
        """Convolve (B, I, H, W) with `padding` zeros, from 0 to 2, on each side. The result is channels-last."""
        return _WinogradFunction.apply(x, self, padding)

    @cached_property
    def adjoint(self) -> "WinogradConvolution":
        return WinogradConvolution(self._weight.transpose(0, 1).flip(2, 3))

    @cached_property
    def _filters(self) -> Tensor:
        return _transform_filters(self._weight)

    def convolve(self, x: Tensor, padding: int) -> Tensor:
        """As `__call__`, without autograd."""
        return _convolve(x, self._filters, self._bias, padding)


def _transform_filters(weight: Tensor) -> Tensor:
    """Return the transform of `weight`, (O, I, 3, 3), as (36, I, O)."""
    transform = weight.new_tensor(_FILTER_TRANSFORM_TIMES_24) / 24
    with torch.autocast(weight.device.type, enabled=False):
        filters = torch.kron(transform, transform) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    return filters.unflatten(1, (weight.shape[1], -1))


def _convolve(x: Tensor, filters: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    input_transform, output_transform = x.new_tensor(_INPUT_TRANSFORM), x.new_tensor(_OUTPUT_TRANSFORM)

    def multiply(name: str, left: Tensor, right: Tensor) -> Tensor:
        shape = (*right.shape[:-2], left.shape[-2], right.shape[-1])
        return torch.matmul(left, right, out=_get_scratch(name, x, *shape))

    def convolve_tiles(tiles: Tensor, output: Tensor) -> None:
        """Convolve (6, 6, ..., I) into (4, 4, ..., O). The intermediate results alternate between two buffers."""
        tiles = _get_scratch("even", x, *tiles.shape).copy_(tiles)
        spectra = multiply("odd", input_transform, tiles.view(INPUT_TILE, -1))
        spectra = multiply("even", input_transform, spectra.view(INPUT_TILE, INPUT_TILE, -1))
        products = multiply("odd", spectra.view(INPUT_TILE**2, -1, tiles.shape[-1]), filters)
        result = multiply("even", output_transform, products.view(INPUT_TILE, -1))
        result = multiply("odd", output_transform, result.view(OUTPUT_TILE, INPUT_TILE, -1)).view(output.shape)
        if bias is None:
            output.copy_(result)
        else:
            torch.add(result, bias, out=output)

    height, width = (side + 2 * padding - 2 for side in x.shape[2:])
    bottom, right = -height % OUTPUT_TILE, -width % OUTPUT_TILE
    padded = _pad_with_zeros(x.permute(0, 2, 3, 1), padding, height + bottom + 2, width + right + 2)
    tiles = padded.unfold(1, INPUT_TILE, OUTPUT_TILE).unfold(2, INPUT_TILE, OUTPUT_TILE)
    batch_size, row_count, column_count = tiles.shape[:3]
    output = x.new_empty(batch_size, row_count, OUTPUT_TILE, column_count, OUTPUT_TILE, filters.shape[2])
    rows_per_chunk = max(CHUNK_TILE_COUNT // column_count, 1)
    images_per_chunk = max(rows_per_chunk // row_count, 1)
    for first in range(0, batch_size, images_per_chunk):
        for top in range(0, row_count, rows_per_chunk):
            chunk = slice(first, first + images_per_chunk), slice(top, top + rows_per_chunk)
            convolve_tiles(tiles[chunk].permute(4, 5, 0, 1, 2, 3), output[chunk].permute(2, 4, 0, 1, 3, 5))
    return output.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)


def _pad_with_zeros(x: Tensor, offset: int, height: int, width: int) -> Tensor:
    """Return `x`, (B, H, W, C), at `offset` in zeros of (B, height, width, C). `F.pad` writes each element twice."""
    padded, bottom, right = x.new_empty(len(x), height, width, x.shape[3]), offset + x.shape[1], offset + x.shape[2]
    for border in (padded[:, :offset], padded[:, bottom:], padded[:, :, :offset], padded[:, :, right:]):
        border.zero_()
    padded[:, offset:bottom, offset:right] = x
    return padded


def _get_scratch(name: str, like: Tensor, *shape: int) -> Tensor:
    """Return an uninitialized tensor of `shape` in this thread's buffer `name`, which grows as needed."""
    buffers, key = vars(_workspace), f"{name} {type(like)} {like.device} {like.dtype}"
    if key not in buffers or len(buffers[key]) < math.prod(shape):
        with torch.inference_mode(False):  # The buffer outlives the caller's mode.
            buffers[key] = like.new_empty(math.prod(shape))
    return buffers[key][: math.prod(shape)].view(shape)


class _WinogradFunction(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, convolution: WinogradConvolution, padding: int) -> Tensor:
        # Autograd refuses in-place operations on a view that a Function returns.
        return convolution.convolve(x, padding).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.convolution, ctx.padding = inputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.convolution.adjoint(gradient, 2 - ctx.padding), None, None
