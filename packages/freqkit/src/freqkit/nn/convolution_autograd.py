"""The autograd Function behind `convolution.conv2d`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def apply_twice_differentiable_conv(x: Tensor, weight: Tensor, stride: int, padding: int, transposed: bool) -> Tensor:
    return _Convolution.apply(x, weight, stride, padding, transposed)


class _Convolution(torch.autograd.Function):
    """A convolution whose backward is a transposed convolution, so that its second derivative uses standard kernels.

    PyTorch's own second derivative convolves with a kernel as large as the image, for which cuDNN has no fast code.
    """

    @staticmethod
    def forward(x: Tensor, weight: Tensor, stride: int, padding: int, transposed: bool) -> Tensor:
        return (F.conv_transpose2d if transposed else F.conv2d)(x, weight, None, stride, padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, weight, ctx.stride, ctx.padding, ctx.transposed = inputs
        ctx.save_for_backward(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), stride, padding = ctx.saved_tensors, ctx.stride, ctx.padding
        x_gradient = weight_gradient = None
        if ctx.needs_input_grad[0] and ctx.transposed:
            x_gradient = F.conv2d(gradient, weight, None, stride, padding)
        elif ctx.needs_input_grad[0]:
            output_padding = [(x.shape[dim] + 2 * padding - weight.shape[dim]) % stride for dim in (2, 3)]
            x_gradient = F.conv_transpose2d(gradient, weight, None, stride, padding, output_padding)
        if ctx.needs_input_grad[1]:
            settings = [stride] * 2, [padding] * 2, [1, 1], ctx.transposed, [0, 0], 1, [False, True, False]
            weight_gradient = torch.ops.aten.convolution_backward(gradient, x, weight, None, *settings)[1]
        return x_gradient, weight_gradient, None, None, None
