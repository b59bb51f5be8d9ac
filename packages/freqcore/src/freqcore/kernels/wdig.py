# mypy: allow-untyped-defs, allow-incomplete-defs
"""WDIG's distances in one kernel, and their gradient in another.

A program processes one tile of a group of planes: the three channels of an RGB image, or otherwise one channel.
The forward kernel saves three int8 tensors: the signs of the low band, the signs of the high band, and the inverse
Haar transform of the signs of the Haar coefficients. A tensor that the options do not need is None.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from freqcore.kernels.haar import apply_butterfly
from freqcore.kernels.separable import (
    TILE_SIZE,
    count_tiles,
    filter_tile,
    get_block_matrix,
    get_block_offsets,
    get_luma_weight,
    get_tile_position,
    load_difference,
)
from freqcore.plain.distances import DistanceOptions, Scales

WARP_COUNT = 4


def wdig_forward(
    image: Tensor, source: Tensor, options: DistanceOptions, scales: Scales
) -> tuple[Tensor, list[Tensor | None]]:
    batch_size, channels, height, width = image.shape
    has_pixel_term, group_size = options.kernel is not None, _get_group_size(image)
    signs = [
        image.new_empty(batch_size, planes, height, width, dtype=torch.int8) if is_needed else None
        for is_needed, planes in [
            (has_pixel_term and not options.structure, channels),
            (has_pixel_term, channels // group_size),
            (options.haar, channels),
        ]
    ]
    program_count = count_tiles(image) // group_size
    # One sum for each program avoids atomics, so the result is deterministic.
    sums = image.new_empty(has_pixel_term + options.haar, batch_size, program_count // batch_size)
    wdig_forward_kernel[(program_count,)](
        image.contiguous(), source.contiguous(), sums, *signs, *scales, height, width,
        *_get_matrix_arguments(options, image, False), group_size, options.structure, num_warps=WARP_COUNT,
    )  # fmt: skip
    return sums.sum(2), signs


def wdig_backward(
    image: Tensor, weights: Tensor, options: DistanceOptions, scales: Scales, signs: list[Tensor | None]
) -> Tensor:
    batch_size, channels, height, width = image.shape
    group_size, gradient = _get_group_size(image), image.new_empty(image.shape)
    wdig_backward_kernel[(count_tiles(image) // group_size,)](
        gradient, weights.contiguous(), (weights.shape[0] - 1) * batch_size, channels // group_size, *signs, *scales,
        height, width, *_get_matrix_arguments(options, image, True), group_size,
        options.structure, num_warps=WARP_COUNT,
    )  # fmt: skip
    return gradient


def _get_group_size(x: Tensor) -> int:
    return 3 if x.shape[1] == 3 else 1


def _get_matrix_arguments(options: DistanceOptions, x: Tensor, transposed: bool) -> list[Any]:
    if options.kernel is None:
        return [None, None, 0] * 2
    return [part for size in x.shape[-2:] for part in get_block_matrix(options.kernel, size, transposed, x.device)]


@triton.jit
def compute_sign(x):
    return (x > 0).to(tl.float32) - (x < 0).to(tl.float32)


@triton.jit
def accumulate_haar_tile(image, source, signs, height, width, row, column, STRUCTURE: tl.constexpr):
    """Store one tile's signs, and return the sum of its absolute Haar coefficients. Odd lengths use edge padding."""
    rows = row * TILE_SIZE + 2 * tl.arange(0, TILE_SIZE // 2)[:, None]
    columns = column * TILE_SIZE + tl.arange(0, TILE_SIZE)[None, :]
    has_bottom, has_right = (
        rows + 1 < height,
        column * TILE_SIZE + 2 * tl.arange(0, TILE_SIZE // 2)[None, :] + 1 < width,
    )
    top, mask = rows * width + columns, (rows < height) & (columns < width)
    bottom = top + tl.where(has_bottom, width, 0)
    a, b = tl.split(
        tl.reshape(load_difference(image, source, 1.0, 1.0, top, mask, 0, 1), (TILE_SIZE // 2, TILE_SIZE // 2, 2))
    )
    c, d = tl.split(
        tl.reshape(load_difference(image, source, 1.0, 1.0, bottom, mask, 0, 1), (TILE_SIZE // 2, TILE_SIZE // 2, 2))
    )
    low, horizontal, vertical, diagonal = apply_butterfly(a, tl.where(has_right, b, a), c, tl.where(has_right, d, c))
    if STRUCTURE:
        low = tl.zeros_like(low)
    a, b, c, d = apply_butterfly(
        compute_sign(low), compute_sign(horizontal), compute_sign(vertical), compute_sign(diagonal)
    )
    gain = 2 * tl.where(has_bottom, 1, 2) * tl.where(has_right, 1, 2)  # The factor 2 makes the values integers.
    tl.store(signs + top, tl.interleave(gain * a, gain * b).to(tl.int8), mask)
    tl.store(signs + bottom, tl.interleave(gain * c, gain * d).to(tl.int8), mask & has_bottom)
    return tl.sum(tl.abs(low) + tl.abs(horizontal) + tl.abs(vertical) + tl.abs(diagonal))


@triton.jit
def wdig_forward_kernel(
    image, source, sums, low_signs, high_signs, haar_signs, low_scale, high_scale, haar_scale, height, width,
    vertical_starts, vertical_blocks, VERTICAL_COUNT: tl.constexpr,
    horizontal_starts, horizontal_blocks, HORIZONTAL_COUNT: tl.constexpr,
    CHANNELS: tl.constexpr, STRUCTURE: tl.constexpr,
):  # fmt: skip
    group, row, column = get_tile_position(height, width)
    area = height * width
    group_offset = group * CHANNELS * area
    sums += tl.program_id(0)
    if high_signs is not None:
        offsets, mask = get_block_offsets(row * TILE_SIZE, column * TILE_SIZE, height, width, TILE_SIZE)
        total = 0.0
        if STRUCTURE:
            grey_low = filter_tile(
                image + group_offset, source + group_offset, 1.0, 1.0, CHANNELS, height, width, row, column,
                vertical_starts, vertical_blocks, VERTICAL_COUNT, horizontal_starts,
                horizontal_blocks, HORIZONTAL_COUNT,
            )  # fmt: skip
        else:
            grey_low = tl.zeros((TILE_SIZE, TILE_SIZE), tl.float32)
            for channel in range(CHANNELS):
                plane = group_offset + channel * area
                low = filter_tile(
                    image + plane, source + plane, 1.0, 1.0, 1, height, width, row, column,
                    vertical_starts, vertical_blocks, VERTICAL_COUNT, horizontal_starts,
                    horizontal_blocks, HORIZONTAL_COUNT,
                )  # fmt: skip
                tl.store(low_signs + plane + offsets, compute_sign(low).to(tl.int8), mask)
                total += low_scale * tl.sum(tl.abs(low))
                grey_low += get_luma_weight(channel, CHANNELS) * low
        high = (
            load_difference(image + group_offset, source + group_offset, 1.0, 1.0, offsets, mask, area, CHANNELS)
            - grey_low
        )
        tl.store(high_signs + group * area + offsets, compute_sign(high).to(tl.int8), mask)
        tl.store(sums, total + high_scale * tl.sum(tl.abs(high)))
        sums += tl.num_programs(0)
    if haar_signs is not None:
        total = 0.0
        for channel in range(CHANNELS):
            plane = group_offset + channel * area
            total += accumulate_haar_tile(
                image + plane, source + plane, haar_signs + plane, height, width, row, column, STRUCTURE
            )
        tl.store(sums, haar_scale * total)


@triton.jit(do_not_specialize=["haar_offset", "group_count"])
def wdig_backward_kernel(
    gradient, weights, haar_offset, group_count, low_signs, high_signs, haar_signs, low_scale, high_scale, haar_scale,
    height, width, vertical_starts, vertical_blocks, VERTICAL_COUNT: tl.constexpr,
    horizontal_starts, horizontal_blocks, HORIZONTAL_COUNT: tl.constexpr,
    CHANNELS: tl.constexpr, STRUCTURE: tl.constexpr,
):  # fmt: skip
    group, row, column = get_tile_position(height, width)
    area = height * width
    offsets, mask = get_block_offsets(row * TILE_SIZE, column * TILE_SIZE, height, width, TILE_SIZE)
    pixel_weight, haar_weight = (
        tl.load(weights + group // group_count),
        tl.load(weights + haar_offset + group // group_count),
    )
    high = tl.zeros((TILE_SIZE, TILE_SIZE), tl.float32)
    if high_signs is not None:
        high_signs += group * area
        high_gain = pixel_weight * high_scale
        high = load_difference(high_signs, None, high_gain, 0.0, offsets, mask, area, 1)
        if STRUCTURE:
            high -= filter_tile(
                high_signs, None, high_gain, 0.0, 1, height, width, row, column,
                vertical_starts, vertical_blocks, VERTICAL_COUNT, horizontal_starts,
                horizontal_blocks, HORIZONTAL_COUNT,
            )  # fmt: skip
    for channel in range(CHANNELS):
        plane, luma_weight = (group * CHANNELS + channel) * area, get_luma_weight(channel, CHANNELS)
        total = tl.zeros((TILE_SIZE, TILE_SIZE), tl.float32)
        if low_signs is not None:
            total = filter_tile(
                low_signs + plane, high_signs, pixel_weight * low_scale, luma_weight * high_gain, 1,
                height, width, row, column,
                vertical_starts, vertical_blocks, VERTICAL_COUNT,
                horizontal_starts, horizontal_blocks, HORIZONTAL_COUNT,
            )  # fmt: skip
        if haar_signs is not None:
            total += load_difference(
                haar_signs + plane, None, 0.5 * haar_weight * haar_scale, 0.0, offsets, mask, area, 1
            )
        tl.store(gradient + plane + offsets, total + luma_weight * high, mask)
