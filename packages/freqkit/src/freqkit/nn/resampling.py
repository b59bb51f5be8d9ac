"""Nearest-neighbour upsampling and average pooling."""

import torch.nn.functional as F
from torch import Tensor


def upsample(x: Tensor) -> Tensor:
    """Upsample `x`, (B, C, H, W), to a channels-last (B, C, 2 H, 2 W) by nearest neighbour."""
    # `F.interpolate` would convert bf16 to float32 under CUDA's autocast.
    batch_size, channels, height, width = x.shape
    cells = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    return cells.reshape(batch_size, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def downsample(x: Tensor) -> Tensor:
    """Downsample `x`, (B, C, H, W), to (B, C, H / 2, W / 2) by 2x2 average pooling."""
    return F.avg_pool2d(x, 2)


def compute_padded_mean(x: Tensor, window_size: int) -> Tensor:
    """Average `x`, (B, C, H, W), over square windows at stride 1, after zero-padding it by one pixel.

    With `avg_pool2d`'s own padding, older releases of PyTorch return wrong gradients for channels-last on CUDA.
    """
    return F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), window_size, 1)
