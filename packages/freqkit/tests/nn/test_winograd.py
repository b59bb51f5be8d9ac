import pytest
import torch
import torch.nn.functional as F
from torch import nn

from freqkit.nn import Conv2d, FrozenConv2d, WinogradConvolution, convolution, is_winograd_faster
from toy_gan import Generator, GeneratorConfig


@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("shape", [(1, 3, 3, 3), (2, 3, 9, 14), (70, 3, 8, 8), (2, 3, 70, 67), (1, 3, 6, 1100)])
def test_output_and_input_gradient_equal_the_direct_convolution(shape, padding):
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    weight, bias = torch.randn(5, 3, 3, 3, dtype=torch.float64), torch.randn(5, dtype=torch.float64)
    actual = WinogradConvolution(weight, bias)(x, padding).relu_()
    expected = F.conv2d(x, weight, bias, padding=padding).relu_()
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (actual, expected)))


@pytest.mark.parametrize(("channel_count", "uses_winograd"), [(8, False), (128, True)])
def test_frozen_convolution_equals_its_original_in_float32(channel_count, uses_winograd):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(channel_count, channel_count, 3, padding=1), torch.randn(6, channel_count, 15, 13)
    assert is_winograd_faster(x, conv.weight) == uses_winograd
    torch.testing.assert_close(FrozenConv2d(conv)(x), conv(x), atol=1e-4, rtol=0)


def test_backward_under_autocast_stays_in_float32():
    torch.manual_seed(0)
    weight, x = torch.randn(4, 3, 3, 3), torch.randn(1, 3, 8, 8, requires_grad=True)
    loss, expected_loss = WinogradConvolution(weight)(x).sum(), F.conv2d(x, weight, padding=1).sum()
    with torch.autocast("cpu", torch.bfloat16):
        actual = torch.autograd.grad(loss, x)
    torch.testing.assert_close(actual, torch.autograd.grad(expected_loss, x), atol=1e-4, rtol=0)


def test_autocast_uses_the_direct_convolution():
    x, weight = torch.zeros(4, 128, 16, 16), torch.zeros(128, 128, 3, 3)
    assert is_winograd_faster(x, weight)
    with torch.autocast("cpu", torch.bfloat16):
        assert not is_winograd_faster(x, weight)


def test_inference_uses_winograd_with_the_current_weights(monkeypatch):
    torch.manual_seed(0)
    model, x, calls = Generator(GeneratorConfig()), torch.randn(1, 128, 32, 32), []
    conv, convolve = Conv2d(128, 136, 3, padding=1), convolution.convolve_with_cached_filters
    monkeypatch.setattr(
        convolution, "convolve_with_cached_filters", lambda *arguments: calls.append(1) or convolve(*arguments)
    )
    model.precision, model.wide_conv = "fp32", conv
    for call_count in (1, 2):
        torch.testing.assert_close(model.infer(conv.forward, x=x), conv(x), atol=2e-4, rtol=0)
        assert len(calls) == call_count
        conv.weight.data.neg_()
    model.fast = False
    assert torch.equal(model.infer(conv.forward, x=x), conv(x))
