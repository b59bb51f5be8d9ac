# mypy: allow-untyped-defs, allow-incomplete-defs
"""A separable filter in one pass over memory: each tile is `vertical @ window @ horizontal.T`, on the tensor cores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from freqcore._cache import get_cached_capture_safe
from freqcore._strips import create_strips
from freqcore._tensors import Size, get_spatial_size
from freqcore.plain.colour import LUMA_WEIGHTS
from freqcore.plain.filters import Filter, get_output_size

TILE_SIZE = tl.constexpr(64)  # The side length of the output tile of one program.
BLOCK_SIZE = tl.constexpr(32)  # The side length of the input blocks.
BLOCK_ALIGNMENT = tl.constexpr(16)  # Aligned block origins allow vectorised loads.
RED, GREEN, BLUE = (tl.constexpr(weight) for weight in LUMA_WEIGHTS)


def banded_product(x: Tensor, vertical: Filter, horizontal: Filter, size: Size, transposed: bool) -> Tensor:
    vertical_matrix, horizontal_matrix = (
        get_block_matrix(vertical, size[0], transposed, x.device),
        get_block_matrix(horizontal, size[1], transposed, x.device),
    )
    output_size = get_output_size(vertical, horizontal, size, transposed)
    out = x.new_empty((*x.shape[:-2], *output_size))
    banded_kernel[(count_tiles(out),)](x, out, *get_spatial_size(x), *output_size, *vertical_matrix, *horizontal_matrix)
    return out


def count_tiles(x: Tensor) -> int:
    height, width = get_spatial_size(x)
    return x.numel() // (height * width) * -(-height // TILE_SIZE.value) * -(-width // TILE_SIZE.value)


def get_block_matrix(kernel: Filter, size: int, transposed: bool, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """Return the filter's matrix as the blocks' first columns, their entries, and the block count of every tile."""
    return get_cached_capture_safe(_create_block_matrix, kernel, size, transposed, device)


def _create_block_matrix(
    kernel: Filter, size: int, transposed: bool, device: torch.device
) -> tuple[Tensor, Tensor, int]:
    strips = create_strips(kernel, size, transposed, TILE_SIZE.value, BLOCK_SIZE.value, BLOCK_ALIGNMENT.value)
    block_count = max(len(strip) for strip in strips)
    starts = torch.zeros(len(strips), block_count, dtype=torch.int32)
    blocks = torch.zeros(len(strips), block_count, TILE_SIZE.value, BLOCK_SIZE.value, dtype=torch.float32)
    for tile, strip in enumerate(strips):
        starts[tile] = strip[0][0]
        for index, (start, block) in enumerate(strip):
            starts[tile, index] = start
            blocks[tile, index, : block.shape[0], : block.shape[1]] = block
    return starts.to(device), blocks.to(device), block_count


@triton.jit
def get_tile_position(height, width):
    """Return the plane index, tile row and tile column of this program."""
    rows, columns = tl.cdiv(height, TILE_SIZE), tl.cdiv(width, TILE_SIZE)
    program = tl.program_id(0)
    return (program // (rows * columns)).to(tl.int64), program // columns % rows, program % columns


@triton.jit
def get_block_offsets(top, left, height, width, SIDE_LENGTH: tl.constexpr):
    """Return the offsets of a square block within its plane, and the mask of those that are in bounds."""
    rows, columns = top + tl.arange(0, SIDE_LENGTH)[:, None], left + tl.arange(0, SIDE_LENGTH)[None, :]
    return rows * width + columns, (rows < height) & (columns < width)


@triton.jit
def get_luma_weight(channel, CHANNELS: tl.constexpr):
    weight = 1.0
    if CHANNELS == 3:
        weight = tl.where(channel == 0, RED, tl.where(channel == 1, GREEN, BLUE))
    return weight


@triton.jit
def load_difference(x, y, x_gain, y_gain, offsets, mask, area, CHANNELS: tl.constexpr):
    """Load `x_gain * x - y_gain * y`, or `x_gain * x` if `y` is None. Convert 3 channels to grey."""
    total = tl.zeros(offsets.shape, tl.float32)
    for channel in tl.static_range(CHANNELS):
        value = x_gain * tl.load(x + channel * area + offsets, mask, 0).to(tl.float32)
        if y is not None:
            value -= y_gain * tl.load(y + channel * area + offsets, mask, 0).to(tl.float32)
        total += get_luma_weight(channel, CHANNELS) * value
    return total


@triton.jit
def filter_tile(
    x, y, x_gain, y_gain, CHANNELS: tl.constexpr, height, width, row, column,
    vertical_starts, vertical_blocks, VERTICAL_COUNT: tl.constexpr,
    horizontal_starts, horizontal_blocks, HORIZONTAL_COUNT: tl.constexpr,
):  # fmt: skip
    """Filter one tile of `load_difference`. Each product uses three TF32 products, for float32 accuracy."""
    outputs, inputs = tl.arange(0, TILE_SIZE) * BLOCK_SIZE, tl.arange(0, BLOCK_SIZE)
    total = tl.zeros((TILE_SIZE, TILE_SIZE), tl.float32)
    for j in range(HORIZONTAL_COUNT):
        left = tl.multiple_of(tl.load(horizontal_starts + column * HORIZONTAL_COUNT + j), BLOCK_ALIGNMENT)
        partial_product = tl.zeros((TILE_SIZE, BLOCK_SIZE), tl.float32)
        for i in range(VERTICAL_COUNT):
            offsets, mask = get_block_offsets(
                tl.load(vertical_starts + row * VERTICAL_COUNT + i), left, height, width, BLOCK_SIZE
            )
            window = load_difference(x, y, x_gain, y_gain, offsets, mask, height * width, CHANNELS)
            vertical_matrix = tl.load(
                vertical_blocks
                + (row * VERTICAL_COUNT + i) * TILE_SIZE * BLOCK_SIZE
                + outputs[:, None]
                + inputs[None, :]
            )
            partial_product = tl.dot(vertical_matrix, window, partial_product, input_precision="tf32x3")
        horizontal_matrix = tl.load(
            horizontal_blocks
            + (column * HORIZONTAL_COUNT + j) * TILE_SIZE * BLOCK_SIZE
            + outputs[None, :]
            + inputs[:, None]
        )
        total = tl.dot(partial_product, horizontal_matrix, total, input_precision="tf32x3")
    return total


@triton.jit
def banded_kernel(
    x, out, height, width, out_height, out_width,
    vertical_starts, vertical_blocks, VERTICAL_COUNT: tl.constexpr,
    horizontal_starts, horizontal_blocks, HORIZONTAL_COUNT: tl.constexpr,
):  # fmt: skip
    plane, row, column = get_tile_position(out_height, out_width)
    tile = filter_tile(
        x + plane * height * width, None, 1.0, 0.0, 1, height, width, row, column,
        vertical_starts, vertical_blocks, VERTICAL_COUNT, horizontal_starts, horizontal_blocks, HORIZONTAL_COUNT,
    )  # fmt: skip
    offsets, mask = get_block_offsets(row * TILE_SIZE, column * TILE_SIZE, out_height, out_width, TILE_SIZE)
    tl.store(out + plane * out_height * out_width + offsets, tile, mask)
