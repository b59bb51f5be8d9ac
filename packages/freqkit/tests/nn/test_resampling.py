"""Upsampling convolutions and padded means against their definitions."""

import pytest
import torch
import torch.nn.functional as F

from freqkit.nn.convolution import upsample_conv
from freqkit.nn.resampling import compute_padded_mean


def test_upsample_conv_matches_upsampling_then_convolving():
    x, weight, bias = torch.randn(2, 3, 6, 4), torch.randn(5, 3, 3, 3), torch.randn(5)
    torch.testing.assert_close(
        upsample_conv(x, weight, bias), F.conv2d(F.interpolate(x, scale_factor=2), weight, bias, padding=1)
    )


@pytest.mark.parametrize("window_size", [2, 3])
def test_padded_mean_matches_avg_pool_without_using_its_padding(window_size):
    x = torch.randn(2, 3, 6, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
    mean = compute_padded_mean(x, window_size)
    torch.testing.assert_close(mean, F.avg_pool2d(x, window_size, 1, 1))
    assert mean.is_contiguous(memory_format=torch.channels_last) and not any(mean.grad_fn._saved_padding)
