"""A convolution whose second derivative is as fast as its first, for networks under a gradient penalty."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freqkit.nn.convolution_autograd import apply_twice_differentiable_conv
from freqkit.nn.precision import get_compute_dtype
from freqkit.nn.resampling import compute_padded_mean
from freqkit.nn.weight_cache import get_weight_cache, transform_weight
from freqkit.nn.winograd import convolve_with_cached_filters, is_winograd_faster
from freqkit.runtime import is_functorch_active


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0, transposed: bool = False
) -> Tensor:
    """Apply `F.conv2d`, or `F.conv_transpose2d` if `transposed`, with a fast second derivative under `torch.func`.

    Inside `use_weight_cache`, a wide 3x3 convolution on a CPU uses Winograd's algorithm.
    """
    supports_winograd = weight.shape[2:] == (3, 3) and stride == 1 and padding <= 2 and not transposed
    if supports_winograd and get_weight_cache(weight) is not None and is_winograd_faster(x, weight):
        return convolve_with_cached_filters(x, weight, bias, padding)
    if not is_functorch_active():
        return (F.conv_transpose2d if transposed else F.conv2d)(x, weight, bias, stride, padding)
    if torch.compiler.is_compiling():
        import freqkit.nn._in_graph  # noqa: F401
    dtype = get_compute_dtype(x)
    y = apply_twice_differentiable_conv(x.to(dtype), weight.to(dtype), stride, padding, transposed)
    return y if bias is None else y + bias.to(dtype)[:, None, None]


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` on `conv2d`. It supports a square stride and zero padding, and no groups or dilation."""

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(x, self.weight, self.bias, self.stride[0], int(self.padding[0]))


def upsample_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply 2x nearest upsampling and a padded 3x3 convolution, as one transposed convolution at 4/9 of the cost."""
    return conv2d(x, transform_weight(_fold_upsampling, weight), bias, stride=2, padding=1, transposed=True)


def _fold_upsampling(weight: Tensor) -> Tensor:
    return 4 * average_shifted_kernels(weight.flip(2, 3).transpose(0, 1))


def average_shifted_kernels(weight: Tensor) -> Tensor:
    """Return the mean of `weight`, (O, I, K, K), over the four offsets of a 2x2 window, as (O, I, K + 1, K + 1)."""
    return compute_padded_mean(weight.contiguous(memory_format=torch.channels_last), 2)


def convert_to_channels_last(network: nn.Module) -> None:
    """Convert the weights of the `nn.Conv2d` layers in `network` to channels-last in place, and no other 4D tensor."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
