"""Every use of PyTorch's private interface in freqkit and the tasks. Check these first after upgrading PyTorch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import torch
from torch import Tensor, nn


def copy_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each of `sources` into its target, with one kernel on CUDA. The sequences must not be empty."""
    torch._foreach_copy_(list(targets), list(sources))


def add_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor], alpha: float = 1) -> None:
    """Add `alpha` times each of `sources` to its target in place, with one kernel on CUDA."""
    torch._foreach_add_(list(targets), list(sources), alpha=alpha)


def lerp_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor], weight: float) -> None:
    """Add `weight * (source - target)` to each of `targets` in place, with one kernel on CUDA."""
    torch._foreach_lerp_(list(targets), list(sources), weight)


def is_functorch_active() -> bool:
    """Return whether the caller runs inside a `torch.func` transform. `torch.compile` traces this to a constant."""
    return torch._C._are_functorch_transforms_active()


def has_avx512_bf16() -> bool:
    """Return whether the CPU has AVX-512's bf16 instructions."""
    return torch.cpu._is_avx512_bf16_supported()


def clear_cublas_workspaces() -> None:
    """Free cuBLAS's workspaces, so that the next matrix product allocates its own."""
    torch._C._cuda_clearCublasWorkspaces()


def disable_compiled_backward_autocast() -> AbstractContextManager[None]:
    """Trace backward graphs without autocast. By default they inherit the forward's, which rounds float32 regions."""
    from torch._functorch import config

    return config.patch(backward_pass_autocast="off")


def get_storage_signature(model: nn.Module) -> list[object]:
    """Return each submodule's mode and each tensor's address. `parameters()` is too slow to call at every replay."""
    signature: list[object] = []
    modules = [model]
    for module in modules:
        signature.append(module.training)
        modules += [child for child in module._modules.values() if child is not None]
        for tensors in (module._parameters, module._buffers):
            signature += [(id(x), x.data_ptr()) for x in tensors.values() if x is not None]
    return signature


class ConversionAwareModule(nn.Module):
    """A module that is notified before `to`, `cuda`, `half` and the like convert its tensors, also through a parent."""

    def _before_conversion(self) -> None:
        """Override this to release whatever refers to the current tensors."""

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        self._before_conversion()
        return super()._apply(*arguments, **keywords)
