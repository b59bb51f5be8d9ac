"""torch.compile with eager's backward semantics, and a probe of whether it works on a device."""

from collections.abc import Callable
from functools import cache, wraps

import torch
from torch import Tensor

from freqkit.errors import get_first_line
from freqkit.runtime.torch_private import disable_compiled_backward_autocast


def compile_function[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compile `function` for static shapes, for a backward pass that runs outside autocast."""
    compiled = torch.compile(function, dynamic=False)

    @wraps(function)
    def run_compiled(*arguments: P.args, **keywords: P.kwargs) -> T:
        with disable_compiled_backward_autocast():
            return compiled(*arguments, **keywords)

    return run_compiled


@cache
def get_compile_error(device: torch.device) -> str | None:
    """Compile and run a small function on `device`. Return why that failed, or None if its result is correct."""

    def compute_probe(x: Tensor) -> Tensor:
        return (x.sin() * x).sum(0)

    x = torch.arange(32, dtype=torch.float32, device=device).view(4, 8)
    try:
        torch.testing.assert_close(
            torch.compile(compute_probe, dynamic=False, fullgraph=True)(x), compute_probe(x), atol=1e-3, rtol=0
        )
    except Exception as error:  # A missing compiler, header or Triton and an unsupported GPU each have their own type.
        return get_first_line(error)
    return None
