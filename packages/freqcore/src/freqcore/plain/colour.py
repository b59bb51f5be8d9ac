"""Conversion from RGB to grey."""

from torch import Tensor

from freqcore._tensors import compute_weighted_sum

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601


def convert_to_grey(x: Tensor, dim: int = -3) -> Tensor:
    """Return the BT.601 luma of `x`, with one channel, if it has 3 channels along `dim`, and otherwise `x` itself.

    >>> import torch
    >>> convert_to_grey(torch.eye(3), dim=0)
    tensor([[0.2990, 0.5870, 0.1140]])
    """
    return compute_weighted_sum(LUMA_WEIGHTS, x.split(1, dim)) if x.shape[dim] == 3 else x
