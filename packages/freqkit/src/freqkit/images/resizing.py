"""Bicubic resizing and centre crops of PIL images and tensors, and reading an image at a reduced size."""

from pathlib import Path

import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from freqkit.images.decoding import ensure_rgb, read_image

# CUDA's antialiasing kernel stores its filter in shared memory, and raises an error for much larger factors.
MAX_CUDA_REDUCTION_FACTOR = 40


def read_reduced(file: Path, size: int | None, keep_alpha: bool = False) -> Image.Image:
    """Read `file` with `read_image`, and downscale it if its short side exceeds `size`."""
    image = read_image(file, min_side=size, keep_alpha=keep_alpha)
    return ImageOps.cover(image, (size, size)) if size and min(image.size) > size else image


def read_square(file: Path, size: int) -> Image.Image:
    """Read `file` with `read_image`, and return its centre square, resized to `size` x `size`."""
    # A JPEG is decoded at twice the size or more, so that the decoder's coarser filter has little effect.
    return fit(read_image(file, min_side=2 * size), size)


def fit(image: Image.Image, size: int) -> Image.Image:
    """Return the centre square of `image`, converted as `to_rgb` does and resized to `size` x `size`.

    Examples:
        >>> square = fit(Image.new("L", (60, 40)), 16)
        >>> square.mode, square.size
        ('RGB', (16, 16))
    """
    return ImageOps.fit(ensure_rgb(image), (size, size), Image.Resampling.BICUBIC)


def resize_image(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Resize `image` to `size`, (width, height). An image that has this size is returned without a copy."""
    return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)


def fit_tensor(batch: Tensor, size: int) -> Tensor:
    """Return the centre squares of `batch`, (B, C, H, W) in [0, 1], resized to (B, C, size, size)."""
    side_length = min(batch.shape[-2:])
    top, left = ((length - side_length) // 2 for length in batch.shape[-2:])
    return resize(batch[..., top : top + side_length, left : left + side_length], size, size)


def resize(batch: Tensor, height: int, width: int) -> Tensor:
    """Resize `batch`, (B, C, H, W) in [0, 1], to (B, C, height, width) with Pillow's antialiased bicubic filter."""
    if batch.shape[-2:] == (height, width):
        return batch
    if batch.is_cuda and max(batch.shape[-2] / height, batch.shape[-1] / width) > MAX_CUDA_REDUCTION_FACTOR:
        return resize(batch.cpu(), height, width).to(batch.device)
    return F.interpolate(batch, (height, width), mode="bicubic", antialias=True).clamp(0, 1)
