"""A process group of one rank: NCCL on CUDA, and Gloo on a CPU."""

import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor

from benchmarks.gpu.context import StageContext, count_calls
from benchmarks.gpu.training import compare_training
from freqkit.runtime import DistributedContext, get_distributed_context, initialize_distributed, resolve_runtime
from runs import find_free_port


def check_process_group(context: StageContext) -> None:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_port()))
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    if sys.platform == "linux":
        os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    if not context.run_check("initialize the group", initialize_group, context.device):
        return
    context.run_check("collectives", check_collectives, context.device)
    for trainer in ["diffusion"] if context.quick else ["diffusion", "adain", "freqencoder"]:
        context.run_check(f"{trainer}, all-reduce between steps", check_training, context, trainer)
    context.run_check("destroy the group", dist.destroy_process_group)


def initialize_group(device: torch.device) -> str:
    backend = "nccl" if device.type == "cuda" else "gloo"
    initialize_distributed(device.type)
    if not dist.is_initialized():  # Accelerate creates no group for one CPU process.
        dist.init_process_group(backend)
    assert backend in dist.get_backend(), f"expected the backend {backend}, got {dist.get_backend()}"
    return f"NCCL {'.'.join(map(str, torch.cuda.nccl.version()))}" if backend == "nccl" else backend


# With a world size of 1 the methods skip their collectives. The absent rank contributes zeros.
@mock.patch.object(DistributedContext, "world_size", 2)
def check_collectives(device: torch.device) -> None:
    distributed_context = get_distributed_context()
    expected = torch.rand(2, 3, 64, 64, device=device).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(distributed_context.all_reduce_mean(expected.flatten().clone()), expected.flatten() / 2)
    distributed_context.broadcast_tensors([shared := expected.clone()])
    torch.testing.assert_close(shared, expected)
    assert distributed_context.all_reduce_any(True) and not distributed_context.all_reduce_any(False)
    assert distributed_context.run_on_main_process(lambda: {"step": 3}) == {"step": 3}


def check_training(context: StageContext, trainer: str) -> str:
    """NCCL's watchdog thread polls CUDA events during the captures, as it does with several ranks."""

    def reduce_over_one_rank(distributed_context: DistributedContext, tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor)
        return tensor

    precision = "bf16" if resolve_runtime(context.device).bf16 else "fp32"
    with (
        mock.patch.object(DistributedContext, "all_reduce_mean", reduce_over_one_rank),
        count_calls(dist, "all_reduce") as calls,
    ):
        detail = compare_training(context, trainer, precision)
    assert calls, "training called no all-reduce"
    return f"{detail}; {len(calls)} all-reduces"
