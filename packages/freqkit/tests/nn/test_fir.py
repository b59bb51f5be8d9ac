"""FIR resampling against SciPy."""

import numpy as np
import pytest
import torch
from scipy import signal

from freqkit.nn.fir_autograd import apply_filter


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("operation", "padding", "up", "down", "first"),
    [("down", 1, 1, 2, 2), ("up", 1, 2, 1, 1), ("blur", 1, 1, 1, 2), ("blur", 2, 1, 1, 1)],
)
def test_filters_match_scipy_and_have_correct_second_derivatives(operation, padding, up, down, first, fused):
    x = torch.randn(1, 2, 4, 6, dtype=torch.float64, requires_grad=True)
    y, expected = apply_filter(x, operation, padding, fused), x.detach().numpy()
    for axis in (2, 3):
        full = signal.upfirdn(np.array([1, 3, 3, 1]) / 8 * up, expected, up, axis=axis)
        expected = full.take(range(first, full.shape[axis] - first, down), axis)
    np.testing.assert_allclose(y.detach(), expected, atol=1e-12)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x: apply_filter(x, operation, padding, fused).square(), x, fast_mode=True)
