"""Resolves `--device`, `--precision` and `--compile`, for training and inference alike."""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import get_args

import torch

from freqkit.config import Compile, Precision
from freqkit.errors import UserError
from freqkit.runtime.backend_flags import disable_tf32
from freqkit.runtime.compilation import get_compile_error
from freqkit.runtime.torch_private import has_avx512_bf16

logger = logging.getLogger(__name__)

# Compiling takes about a minute and saves some tens of milliseconds a call.
MIN_COMPILE_REPEATS = 2000
# Capturing takes as long as a few calls.
MIN_CAPTURE_REPEATS = 20

_OUT_OF_MEMORY_MESSAGES = ("can't allocate memory", "not enough memory", "out of memory")


@dataclass(frozen=True)
class Runtime:
    """The resolved device, and whether to use bf16 autocast, torch.compile and CUDA graph capture on it."""

    device: torch.device
    bf16: bool
    compile: bool
    capture: bool

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Set the precision of a forward pass."""
        # The cache of cast weights would outlive a captured graph's inputs.
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)
        with self.set_float32_precision(), autocast:
            yield

    def set_float32_precision(self) -> AbstractContextManager[None]:
        """Turn TF32 off unless the precision is bf16. A backward pass needs this too, and no autocast."""
        return disable_tf32() if self.device.type == "cuda" and not self.bf16 else nullcontext()

    def get_batch_size(self, pixel_count: int) -> int:
        """Return the inference batch size for images of `pixel_count` pixels.

        A larger batch causes cache misses on a CPU, and gains nothing on a GPU.
        """
        return max(1, min((2 if self.device.type == "cpu" else 32) * 256**2 // pixel_count, 100))

    def __str__(self) -> str:
        mode = ("compiled" if self.compile else "eager") + (", captured" if self.capture else "")
        return f"{self.device}, {'bf16' if self.bf16 else 'fp32'}, {mode}"


def resolve_runtime(
    device: str | torch.device = "auto",
    precision: Precision = "auto",
    compile: Compile | None = "auto",
    repeats: int = 1,
) -> Runtime:
    """Resolve each `auto` to the fastest choice that the device supports.

    Args:
        device: A device name, or `auto` for the accelerator if there is one.
        precision: `auto` selects bf16 on hardware that has it natively.
        compile: `auto` compiles and captures if `repeats` amortizes that. None does so wherever it works.
        repeats: The expected number of calls with one input shape.

    Raises:
        UserError: The device does not exist, `precision` is invalid, or `compile` is true and does not work.
    """
    if precision not in get_args(Precision):
        raise UserError(f"precision must be one of {', '.join(get_args(Precision))}, not {precision!r}")
    device = _find_device(device)
    bf16 = _has_native_bf16(device) if precision == "auto" else precision == "bf16"
    is_cuda = device.type == "cuda"
    # ROCm also calls its devices cuda. Its graphs are untested, so only compile=True uses them.
    is_nvidia = is_cuda and not torch.version.hip
    if compile == "auto":
        worth_compiling = is_cuda and repeats >= MIN_COMPILE_REPEATS
        capture = is_nvidia and repeats >= MIN_CAPTURE_REPEATS
        return Runtime(device, bf16, worth_compiling and _can_compile(device), capture)
    if compile is None:
        return Runtime(device, bf16, _can_compile(device), is_nvidia)
    if compile and (reason := get_compile_error(device)):
        raise UserError(f"torch.compile does not work on {device} ({reason}): run with --compile auto")
    return Runtime(device, bf16, compile, compile and is_cuda)


def resolve_process_device(name: str) -> torch.device:
    """Return the device of this rank for `--device name`, and make it the current CUDA device."""
    device = resolve_runtime(
        "cpu" if name == "auto" and os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true" else name
    ).device
    if device.type == "cuda" and device.index is not None and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise UserError(
            f"--device {name} would put every process on one GPU: "
            "pass --device cuda, and choose the GPUs with accelerate launch --gpu_ids"
        )
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


@contextmanager
def wrap_out_of_memory_errors(advice: str) -> Iterator[None]:
    """Convert an out-of-memory error into a `UserError` that ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an exception of its own for this.
        has_known_message = any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
        if has_known_message or isinstance(error, MemoryError | torch.OutOfMemoryError):
            traceback.clear_frames(error.__traceback__)  # A notebook keeps the traceback, and with it every tensor.
            raise UserError(f"out of memory: {advice}") from error
        raise


def _find_device(name: str | torch.device) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    device_names = ["cpu"]
    if accelerator:
        device_names += [
            accelerator.type,
            *(f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())),
        ]
    if str(name) not in device_names:
        raise UserError(f"this machine has no device {str(name)!r}; it has {', '.join(device_names)}")
    return torch.device(name)


def _has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 hardware. Emulated bf16 is slower than float32."""
    # `torch.cuda.is_bf16_supported` is true for every ROCm GPU, and inspects the current device instead of `device`.
    if device.type == "cuda" and torch.version.hip:  # CDNA, and RDNA 3 or later.
        return bool(re.match(r"gfx(908|90a|9[45].|1[1-9]..)", torch.cuda.get_device_properties(device).gcnArchName))
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and has_avx512_bf16()


@cache
def _can_compile(device: torch.device) -> bool:
    if reason := get_compile_error(device):
        logger.warning(f"running without torch.compile, which does not work on {device}: {reason}")
    return reason is None
