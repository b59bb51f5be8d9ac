"""Caches transforms of convolution weights between calls of inference on a CPU."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

type WeightTransform = Callable[[Tensor], Tensor]


class WeightCache:
    """The results of `transform_weight` for each of `parameters`.

    Example:
        >>> weight = torch.ones(2, 2, 3, 3)
        >>> with torch.no_grad(), use_weight_cache(WeightCache([weight])):
        ...     transform_weight(torch.neg, weight) is transform_weight(torch.neg, weight)
        True
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._entries: dict[int, dict[WeightTransform, tuple[Tensor, Tensor]]] = {
            id(parameter): {} for parameter in parameters
        }

    def __contains__(self, weight: Tensor) -> bool:
        return id(weight) in self._entries

    def get_result(self, transform: WeightTransform, weight: Tensor) -> Tensor:
        """Return `transform(weight)`, which is recomputed if the values of `weight` have changed."""
        results = self._entries[id(weight)]
        with torch.autocast("cpu", enabled=False):
            checksum = _compute_checksum(weight)
            if transform not in results or not torch.equal(results[transform][0], checksum):
                results[transform] = checksum, transform(weight)
        return results[transform][1]


_active_cache: ContextVar[WeightCache | None] = ContextVar("weight_cache", default=None)


@contextmanager
def use_weight_cache(cache: WeightCache | None) -> Iterator[None]:
    """Let `transform_weight` use `cache`, and `conv2d` Winograd's algorithm for its weights, in this thread."""
    token = _active_cache.set(cache)
    try:
        yield
    finally:
        _active_cache.reset(token)


def get_weight_cache(weight: Tensor) -> WeightCache | None:
    """Return the active cache if it has `weight`, and gradients are disabled."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
        return None
    cache = _active_cache.get()
    return cache if cache is not None and weight in cache else None


def transform_weight(transform: WeightTransform, weight: Tensor) -> Tensor:
    """Return `transform(weight)` for `weight`, (O, I, K, K). The result may be cached, and must not be modified."""
    cache = get_weight_cache(weight)
    return transform(weight) if cache is None else cache.get_result(transform, weight)


def _compute_checksum(weight: Tensor) -> Tensor:
    """Return a position-dependent sum of each filter. Fused optimizers and `.data` bypass the version counter."""
    filters = weight.permute(0, 2, 3, 1).flatten(1).to(torch.promote_types(weight.dtype, torch.float32))
    return filters @ torch.arange(filters.shape[1], dtype=filters.dtype, device="cpu").cos()
