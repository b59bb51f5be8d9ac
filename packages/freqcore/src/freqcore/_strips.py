"""The banded matrix of a 1-D filter, partitioned into strips of rows and stored as dense blocks."""

from collections import defaultdict

import torch
from torch import Tensor

from freqcore.plain.filters import Filter, get_source_indices

Strip = list[tuple[int, Tensor]]  # Consecutive rows of the matrix, as (first column, dense block) pairs.


def create_strips(
    kernel: Filter, size: int, transposed: bool, strip_height: int, block_width: int, alignment: int = 1
) -> list[Strip]:
    """Return the matrix of `kernel` for an axis of `size` samples, or its transpose, as strips of dense blocks.

    A block is at most `strip_height` by `block_width`, and its first column is a multiple of `alignment`.
    """
    window_starts = range(0, size, kernel.step)
    row_count = size if transposed else len(window_starts)
    heights = [min(strip_height, row_count - top) for top in range(0, row_count, strip_height)]
    entries: list[dict[int, list[float]]] = [defaultdict(lambda: [0.0] * strip_height) for _ in heights]
    source_indices = get_source_indices(kernel, size).tolist()
    for output_index, window_start in enumerate(window_starts):
        for input_index, tap in zip(
            source_indices[window_start : window_start + len(kernel.taps)], kernel.taps, strict=True
        ):
            if 0 <= input_index < size:
                row, column = (input_index, output_index) if transposed else (output_index, input_index)
                entries[row // strip_height][column][row % strip_height] += tap
    return [
        _create_blocks(columns, height, block_width, alignment)
        for columns, height in zip(entries, heights, strict=True)
    ]


def _create_blocks(columns: dict[int, list[float]], height: int, block_width: int, alignment: int) -> Strip:
    strip, remaining_columns = [], sorted(columns)
    while remaining_columns:
        start = remaining_columns[0] - remaining_columns[0] % alignment
        stop = max(column for column in remaining_columns if column < start + block_width) + 1
        block = torch.tensor([columns[column][:height] for column in range(start, stop)], dtype=torch.float32)
        strip.append((start, block.T))
        remaining_columns = [column for column in remaining_columns if column >= stop]
    return strip
