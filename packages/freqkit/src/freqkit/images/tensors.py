"""Conversions between PIL images and tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from freqkit.errors import UserError
from freqkit.images.decoding import ensure_rgb


def to_tensor(image: Image.Image) -> Tensor:
    """Convert a PIL image of any mode, as `to_rgb` does, to a float32 tensor of shape (3, H, W) in [0, 1].

    Examples:
        >>> x = to_tensor(Image.new("RGB", (4, 2), "red"))
        >>> x.shape, x[:, 0, 0].tolist()
        (torch.Size([3, 2, 4]), [1.0, 0.0, 0.0])
    """
    return to_tensors([image])[0]


def to_tensors(images: Sequence[Image.Image]) -> Tensor:
    """Convert images of one size, as `to_tensor` does, to a channels-last batch of shape (B, 3, H, W)."""
    pixels = torch.from_numpy(np.stack([np.asarray(ensure_rgb(image)) for image in images]))
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def to_image(tensor: Tensor) -> Image.Image:
    """Convert a tensor of shape (3, H, W) or (1, H, W) to an RGB image. Values are clamped to [0, 1] and rounded.

    Examples:
        >>> to_image(torch.full((1, 2, 4), 0.2)).getpixel((0, 0))
        (51, 51, 51)
    """
    return to_images(tensor[None])[0]


def to_images(batch: Tensor) -> list[Image.Image]:
    """Convert a batch of shape (B, 3 or 1, H, W), as `to_image` does, with one 8-bit copy from its device."""
    if batch.isnan().any():
        raise UserError("the model's output contains NaN; its weights or inputs are not usable")
    pixels = batch.detach().float().clamp(0, 1).mul_(255).round_().to(torch.uint8).expand(-1, 3, -1, -1)
    return [Image.fromarray(image) for image in pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()]
