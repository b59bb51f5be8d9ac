import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.testing import assert_close

from freqcore import fft_filter, fft_mask

side_lengths, shapes = st.integers(1, 40), st.sampled_from(["round", "square", "gaussian"])


@pytest.mark.parametrize(("shape", "bins"), [("round", 317), ("square", 441)])
@pytest.mark.parametrize("size", [(128, 128), (49, 98)])
def test_a_low_pass_includes_its_cutoff(size, shape, bins):
    mask = fft_mask(*size, 10, shape=shape)
    assert mask.sum() == bins
    assert mask[0, 0] == mask[-10, 0] == mask[0, 10] == 1


def test_the_gaussian_mask_equals_scipy():
    expected = ndimage.fourier_gaussian(np.ones((31, 48)), (31 / (2 * np.pi * 5), 48 / (2 * np.pi * 5)))
    np.testing.assert_allclose(fft_mask(31, 48, 5, shape="gaussian", dtype=torch.float64), expected, atol=1e-12)


@given(side_lengths, side_lengths, st.floats(0.5, 12), shapes)
def test_the_filter_applies_the_mask_and_the_bands_sum_to_the_input(height, width, cutoff, shape):
    x, parts = torch.randn(height, width, dtype=torch.float64), []
    for edges, band in ((cutoff, "low"), ((cutoff, cutoff + 4), "band"), (cutoff + 4, "high")):
        mask = fft_mask(height, width, edges, band, shape, dtype=torch.float64).numpy()
        parts.append(fft_filter(x, edges, band, shape))
        np.testing.assert_allclose(parts[-1], np.fft.ifft2(np.fft.fft2(x.numpy()) * mask), atol=1e-12)
    assert_close(sum(parts), x)


def test_a_cutoff_counts_cycles_per_image():
    wave = torch.cos(2 * torch.pi * 7 * torch.arange(45) / 45).expand(20, 45)
    assert_close(fft_filter(wave, 7), wave)
    assert_close(fft_filter(wave, 6.9), torch.zeros_like(wave))


def test_half_precision_at_a_non_power_of_two_size_does_not_overflow():
    x = (255 * torch.rand(528, 422)).half()
    assert_close(fft_filter(x, 20), fft_filter(x.float(), 20).half())


@pytest.mark.parametrize("shape", ["round", "square", "gaussian"])
def test_extreme_cutoffs_keep_dc_or_everything(shape):
    assert fft_mask(4, 4, 1e-300, shape=shape).flatten().tolist() == [1] + [0] * 15
    assert fft_mask(4, 4, 1e300, shape=shape).flatten().tolist() == [1] * 16
