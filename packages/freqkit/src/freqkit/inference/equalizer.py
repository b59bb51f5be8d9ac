"""Scales an image's frequency bands, for `freqkit equalize`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor

import freqcore
from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard
from freqkit.images import attach_alpha, create_grid, read_image, resize, split_alpha, to_images, to_tensors
from freqkit.inference.conversion import convert_files
from freqkit.inference.output_paths import assign_output_paths

SCALE_COUNT, DIRECTION_LEVELS = 4, 3
DIRECTION_SIGMA = 8.0
PREVIEW_SIDE_LENGTH = 256
PREVIEW_CONTRAST = 3


def equalize_files(
    guard: OutputGuard,
    images: Sequence[str],
    out: str,
    transform: str,
    gains: Sequence[float],
    show_bands: bool,
    format: str,
    device: torch.device,
) -> None:
    """Write `equalize_image` of the files or directories `images` into `out`, then raise if any file failed."""
    if len(gains) != (band_count := 1 + (2**DIRECTION_LEVELS if transform == "directional" else SCALE_COUNT)):
        raise UserError(f"--gains expects {band_count} values with --transform {transform}, got {len(gains)}")
    suffixes = [f"_{transform}.{format}", f"_{transform}_bands.{format}"][: 1 + show_bands]

    def create_outputs(file: Path) -> list[Image]:
        return equalize_image(read_image(file, keep_alpha=True), transform, gains, show_bands, device)

    outputs = assign_output_paths(images, out, suffixes)
    guard.reserve_paths({path: {"image": file} for file, paths in outputs.items() for path in paths})
    convert_files(guard, outputs, out, create_outputs)


def equalize_image(
    image: Image, transform: str, gains: Sequence[float], show_bands: bool, device: torch.device
) -> list[Image]:
    """Return the sum of the bands of `image` times `gains` and, with `show_bands`, a grid of those terms.

    In the grid, the detail bands are centred on grey, and their contrast is raised by `PREVIEW_CONTRAST`.
    """
    image, alpha = split_alpha(image)
    x = to_tensors([image]).to(device) - 0.5
    scale = min(PREVIEW_SIDE_LENGTH / max(image.size), 1)
    preview_shape = [max(round(length * scale), 1) for length in x.shape[2:]]
    output, previews = torch.full_like(x, 0.5), list[Image]()
    for gain, band in zip(gains, iterate_bands(x, transform), strict=True):
        output.add_(band, alpha=gain)
        if show_bands:
            contrast = gain * (PREVIEW_CONTRAST if previews else 1)
            previews += to_images(resize((0.5 + contrast * band).clamp_(0, 1), *preview_shape))
    result = attach_alpha(to_images(output.clamp_(0, 1))[0], alpha)
    rows = [previews[start : start + 3] for start in range(0, len(previews), 3)]
    return [result, create_grid(rows)] if show_bands else [result]


def iterate_bands(x: Tensor, transform: str) -> Iterator[Tensor]:
    """Yield images that sum to `x`, (B, C, H, W): the low band, and then 4 octaves from coarse to fine or 8 directions.

    Example:
        >>> x = torch.rand(1, 3, 40, 50)
        >>> torch.allclose(sum(iterate_bands(x, "wavelet")), x, atol=1e-5)
        True
    """
    if transform == "directional":
        yield (low := freqcore.gaussian_blur(x, sigma=DIRECTION_SIGMA))
        subbands = freqcore.dfb(x - low, DIRECTION_LEVELS)
        for band in subbands:
            yield freqcore.idfb(replace(subbands, bands=[y if y is band else torch.zeros_like(y) for y in subbands]))
    else:
        lows = (_apply_low_pass(x, transform, level) for level in range(SCALE_COUNT, 0, -1))
        yield from (fine - coarse for coarse, fine in pairwise(chain([x.new_zeros(())], lows, [x])))


def _apply_low_pass(x: Tensor, transform: str, level: int) -> Tensor:
    """Return `x` without its `level` finest octaves."""
    if transform == "gaussian":
        return freqcore.gaussian_blur(x, sigma=2.0 ** (level - 1))
    if transform == "fourier":
        return freqcore.fft_filter(x, min(x.shape[2:]) / 2 ** (level + 1))
    bands = freqcore.dwt(x, levels=level)
    return freqcore.idwt(replace(bands, high=list(map(torch.zeros_like, bands.high))))
