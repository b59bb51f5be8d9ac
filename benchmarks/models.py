"""Helpers of the tasks' suites. The baseline is this project's modules, eager, in float32, with the published step."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

import freqkit.runtime
from benchmarks.harness import Case, PublishedTiming, Workload, create_lazy_workload, is_gpu
from freqcore import WDIGLoss
from freqkit.models import Model
from freqkit.runtime import enable_cudnn_benchmark, resolve_runtime
from freqkit.training import Batch, Task, Trainer, divide_batch
from literal_stargan import copy_without_folding

BASELINE_NAME = "eager float32"
CPU_INFERENCE_TARGET = 2.5 if resolve_runtime("cpu").bf16 else 1.8
CPU_TRAINING_TARGET, MEMORY_TARGET, MAX_WDIG_SLOWDOWN = 2, 0.6, 1.03


def create_baseline_peers(baseline: Workload, cudnn_benchmark: bool = False) -> dict[str, Workload]:
    """Run `baseline` with PyTorch's default TF32 flags, as the published code does. Precision `fp32` disables TF32."""

    def run_baseline() -> Any:
        algorithm_search = enable_cudnn_benchmark() if cudnn_benchmark else nullcontext()
        with mock.patch.object(freqkit.runtime, "disable_tf32", nullcontext), algorithm_search:
            return baseline()

    return {BASELINE_NAME: run_baseline}


def create_inference_cases[M: Model](
    operation: str,
    input_description: str,
    model: Callable[[], M],
    run_inference: Callable[[M], Tensor],
    baseline: Workload,
    target: float,
    published: PublishedTiming,
    device: torch.device,
) -> Iterator[Case]:
    """Yield a case for the model as loaded and, on a GPU, one after `.optimize()`, to which `target` applies."""
    has_gpu, peers = is_gpu(device), create_baseline_peers(baseline)
    yield Case(
        operation,
        input_description,
        lambda: run_inference(model()),
        peers,
        None if has_gpu else CPU_INFERENCE_TARGET,
        assert_images_close,
    )
    if has_gpu:
        optimized = create_lazy_workload(lambda: partial(run_inference, deepcopy(model()).optimize()))
        yield Case(
            f"{operation}, `.optimize()`",
            input_description,
            optimized,
            peers,
            target,
            assert_images_close,
            published=published,
        )


def create_training_case(
    operation: str,
    input_description: str,
    candidate: Workload,
    baseline: Workload,
    target: float,
    published: PublishedTiming,
    device: torch.device,
    steps: int = 1,
) -> Case:
    """Create a training case. Both workloads must use a learning rate of 0, so that their losses stay comparable."""
    target, memory = (target, MEMORY_TARGET) if is_gpu(device) else (CPU_TRAINING_TARGET, None)
    peers = create_baseline_peers(baseline, cudnn_benchmark=True)
    return Case(
        operation, input_description, candidate, peers, target, assert_losses_close, memory, steps, published, True
    )


def create_frequency_case(
    operation: str, input_description: str, step: Callable[[Callable[..., Tensor]], Workload]
) -> Case:
    def compute_l1_loss(reconstruction: Tensor, source: Tensor, output: Tensor | None = None) -> Tensor:
        return l1_loss(reconstruction, source)

    peers = {"ours with the same passes and an L1 loss": step(compute_l1_loss)}
    return Case(
        f"{operation} with WDIG",
        input_description,
        step(WDIGLoss()),
        peers,
        1 / MAX_WDIG_SLOWDOWN,
        None,
        owns_memory=True,
    )


def create_training_workload(task: Callable[[], Task], batch: Batch, loss: str, steps: range = range(1)) -> Workload:
    """Return a workload that runs the trainer's `steps` as in a long run, and returns the last step's `loss`."""

    def build() -> Workload:
        images = next(iter(batch.values()))
        batch_shard, runtime = divide_batch(len(images), None, 0, 1), resolve_runtime(images.device, repeats=100_000)
        trainer = Trainer(task(), batch_shard, runtime, seed=0)
        return lambda: [trainer.step(step, batch) for step in steps][-1][loss]

    return create_lazy_workload(build)


def create_plain_copy[N: nn.Module](network: N) -> N:
    """Return a copy of `network` in float32 and the contiguous memory format, with no folded operations."""
    copy = copy_without_folding(network).to(memory_format=torch.contiguous_format)
    copy.precision = "fp32"
    return copy


@torch.no_grad()
def update_average(average: nn.Module, live: nn.Module, decay: float) -> None:
    """Update the moving average one tensor at a time, as the published training loops do."""
    for average_parameter, live_parameter in zip(average.parameters(), live.parameters(), strict=True):
        average_parameter.lerp_(live_parameter, 1 - decay)


def compute_psnr(actual: Tensor, expected: Tensor) -> float:
    return -10 * mse_loss(actual.float(), expected.float()).log10().item()


def assert_images_close(actual: Tensor, expected: Tensor) -> str:
    assert expected.std() > 0.05, "the expected image has too little contrast to compare"
    psnr = compute_psnr(actual, expected)
    assert psnr >= 40, f"expected a PSNR of at least 40 dB, got {psnr:.1f} dB"
    return f"{psnr:.1f} dB"


def assert_losses_close(actual: Tensor, expected: Tensor) -> str:
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0)
    return f"loss {actual.item():.5g} against {expected.item():.5g}"
