"""freqcore's losses, forward and backward, against what public packages offer."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from focal_frequency_loss import FocalFrequencyLoss
from kornia.color import rgb_to_grayscale
from kornia.filters import gaussian_blur2d
from torch import Tensor

import freqcore
from benchmarks.harness import Case, assert_results_close, is_gpu
from benchmarks.transforms import SIDE_LENGTHS, DWTForward, create_images, format_shape
from freqkit.runtime import resolve_runtime

# By device and side. At the other sides, the target is to be no slower than the peer.
WDIG_TARGETS = {
    "cpu": {256: 25, 1024: 30} if resolve_runtime("cpu").bf16 else {256: 15, 1024: 15},
    "cuda": {256: 20, 1024: 20},
}
FOCAL_TARGETS = {"cpu": {256: 4, 1024: 6}, "cuda": {256: 2, 1024: 2}}


def create_cases(device: torch.device) -> Iterator[Case]:
    literal_wdig = partial(compute_literal_wdig, DWTForward(wave="haar", mode="zero").to(device))
    for side_length in SIDE_LENGTHS:
        inputs = (
            create_images(side_length, device).requires_grad_(),
            create_images(side_length, device),
            create_images(side_length, device).requires_grad_(),
        )
        yield Case(
            "WDIG, with backward",
            format_shape(inputs[0]),
            partial(compute_loss_and_gradients, freqcore.WDIGLoss(), inputs),
            {"kornia + pytorch-wavelets": partial(compute_loss_and_gradients, literal_wdig, inputs)},
            WDIG_TARGETS["cuda" if is_gpu(device) else "cpu"].get(side_length, 1),
            assert_loss_and_gradients_close,
            memory_target=1 / 3 if side_length == 1024 and is_gpu(device) else None,
        )
    for side_length in SIDE_LENGTHS:
        pair = create_images(side_length, device).requires_grad_(), create_images(side_length, device)
        peers = {"focal-frequency-loss": partial(compute_loss_and_gradients, FocalFrequencyLoss(), pair)}
        candidate = partial(compute_loss_and_gradients, freqcore.FocalFrequencyLoss(), pair)
        target = FOCAL_TARGETS["cuda" if is_gpu(device) else "cpu"].get(side_length, 1)
        yield Case("focal frequency loss, with backward", format_shape(pair[0]), candidate, peers, target)


def compute_loss_and_gradients(loss: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    value = loss(*inputs)
    return value.detach(), *torch.autograd.grad(value, [x for x in inputs if x.requires_grad])


def assert_loss_and_gradients_close(actual: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> str:
    """The gradient of an L1 norm jumps at 0, so rounding flips a few of its entries: more in a GPU's TF32."""
    value_error = assert_results_close(actual[0], expected[0], 2e-3 if actual[0].is_cuda else 1e-4)
    gradient_error = assert_results_close(actual[1:], expected[1:], 5e-2 if actual[0].is_cuda else 5e-3)
    return f"value {value_error}, gradient {gradient_error}"


def compute_literal_wdig(dwt: DWTForward, reconstruction: Tensor, source: Tensor, output: Tensor) -> Tensor:
    """The paper's formula: each image is transformed once, and then the bands are compared."""

    def compute_low_band(x: Tensor) -> Tensor:
        return gaussian_blur2d(x, 21, (3.5, 3.5))

    def compute_high_band(x: Tensor) -> Tensor:
        grey = rgb_to_grayscale(x)
        return grey - compute_low_band(grey)

    def compute_haar_bands(x: Tensor) -> Tensor:
        average, (details,) = dwt(F.pad(x, (0, 1, 0, 1), "replicate") if x.shape[-1] % 2 else x)
        return 2 * torch.cat([average[:, :, None], details], 2)

    source_high, source_haar = compute_high_band(source), compute_haar_bands(source)
    return (
        F.l1_loss(compute_low_band(reconstruction), compute_low_band(source))
        + F.l1_loss(compute_high_band(reconstruction), source_high)
        + F.l1_loss(compute_high_band(output), source_high)
        + F.l1_loss(compute_haar_bands(reconstruction), source_haar)
        + F.l1_loss(compute_haar_bands(output)[:, :, 1:], source_haar[:, :, 1:])
    )
