"""Checks of tensor values at the boundary of an inference call. They are skipped where the host cannot read values."""

import torch
from torch import Tensor

from freqkit.errors import InvalidValueError

# Bicubic resampling of a black and white pattern overshoots by up to 0.45, but only beside its edges.
MAX_OVERSHOOT, MAX_MEAN_OVERSHOOT = 0.5, 0.05


def require_unit_range(values: Tensor, name: str) -> None:
    """Raise `InvalidValueError` unless the floating-point `values` lie in [0, 1], apart from resampling overshoot."""
    if not _is_readable(values):
        return
    minimum, maximum = torch.stack(values.aminmax()).tolist()
    if minimum >= 0 and maximum <= 1:
        return
    overshoot = (values - values.clamp(0, 1)).abs()
    if not (overshoot.max() <= MAX_OVERSHOOT and overshoot.mean() <= MAX_MEAN_OVERSHOOT):
        raise InvalidValueError(
            f"{name} must lie in [0, 1], got values in [{minimum:.3g}, {maximum:.3g}]: "
            "rescale [-1, 1] with (x + 1) / 2, and [0, 255] with x / 255"
        )


def require_finite(values: Tensor, name: str) -> None:
    """Raise `InvalidValueError` if `values` contains NaN or infinity."""
    # A sum propagates both in one pass, with no temporary tensor.
    if _is_readable(values) and not values.sum(dtype=torch.float32).isfinite():
        raise InvalidValueError(f"{name} is not finite (NaN or infinity): the model's weights are damaged or diverged")


def _is_readable(values: Tensor) -> bool:
    """Return False while the caller is traced, or captured in a CUDA graph, where a host sync is an error."""
    return not (torch.compiler.is_compiling() or (values.is_cuda and torch.cuda.is_current_stream_capturing()))
