"""Tiled inference, which bounds a convolutional network's memory without changing its output."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# In cells: positions of the network's coarsest feature map. The margin covers the receptive field's radius.
TILE_SIZE, TILE_MARGIN = 128, 4
CHANNEL_GROUP_SIZE = 32


def apply_in_tiles(
    network: Callable[[Tensor], Tensor], x: Tensor, input_cell_size: int, output_cell_size: int
) -> Tensor:
    """Return `network(x)`, computed in overlapping tiles.

    Args:
        network: A fully convolutional function whose receptive field extends at most `TILE_MARGIN` cells.
        x: (B, C, H, W).
        input_cell_size: The side length of one cell in `x`.
        output_cell_size: The side length of one cell in the output.
    """

    def apply_along(dim: int, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        cell_count = math.ceil(x.shape[dim] / input_cell_size)
        if cell_count <= TILE_SIZE:
            return function(x)
        tiles, length = [], math.ceil(cell_count / math.ceil(cell_count / TILE_SIZE))
        for start in range(0, cell_count, length):
            margin_start, stop = max(start - TILE_MARGIN, 0), min(start + length, cell_count)
            margin_end = min((stop + TILE_MARGIN) * input_cell_size, x.shape[dim])
            tile = function(x.narrow(dim, margin_start * input_cell_size, margin_end - margin_start * input_cell_size))
            tiles.append(tile.narrow(dim, (start - margin_start) * output_cell_size, (stop - start) * output_cell_size))
        return torch.cat(tiles, dim)

    return apply_along(-2, lambda rows: apply_along(-1, network, rows), x)


def apply_in_channel_groups(function: Callable[[Tensor, slice], Tensor], x: Tensor) -> Tensor:
    """Apply a per-channel `function(values, channel_slice)` to `x`. A large `x` is overwritten, to save memory."""
    if x.shape[2] * x.shape[3] <= TILE_SIZE**2:
        return function(x, slice(None))
    for start in range(0, x.shape[1], CHANNEL_GROUP_SIZE):
        x[:, start : start + CHANNEL_GROUP_SIZE] = function(
            x[:, start : start + CHANNEL_GROUP_SIZE], slice(start, start + CHANNEL_GROUP_SIZE)
        )
    return x
