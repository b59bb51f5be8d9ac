"""Group normalisation against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from freqkit.nn.normalization import fused_group_norm, group_norm


@pytest.mark.parametrize("groups", [1, 3, 6])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("norm", [group_norm, fused_group_norm])
def test_group_norm_matches_pytorch(groups, layout, norm):
    x = (torch.randn(2, 6, 5, 4) + torch.arange(6)[:, None, None]).contiguous(memory_format=layout)
    inputs, direction = [t.requires_grad_() for t in (x, torch.randn(6), torch.randn(6))], torch.randn_like(x)
    results = norm(x, groups, *inputs[1:], 1e-5), F.group_norm(x, groups, *inputs[1:])
    torch.testing.assert_close(*((y, torch.autograd.grad(y, inputs, direction)) for y in results), atol=2e-4, rtol=1e-4)
