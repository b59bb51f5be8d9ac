"""A model's compiled functions, CUDA graphs and other values that are derived from its weights."""

from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any

from torch import nn

from freqkit.runtime import compile_function, get_storage_signature, use_plain_no_grad


class InferenceCache:
    """The cache of one model.

    It stores no reference to the model or to a bound method. That would be a reference cycle, which would keep the
    graphs' memory allocated until the garbage collector runs.
    """

    def __init__(self) -> None:
        self._compiled_functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._derived_values: dict[Hashable, Any] = {}
        self._storage_signature: list[object] = []

    def get_compiled[T](self, function: Callable[..., T]) -> Callable[..., T]:
        """Return the compiled version of `function`, which may be a bound method."""
        unbound = function.__func__ if isinstance(function, MethodType) else function
        if unbound not in self._compiled_functions:
            self._compiled_functions[unbound] = compile_function(unbound)
        compiled = self._compiled_functions[unbound]
        return MethodType(compiled, function.__self__) if isinstance(function, MethodType) else compiled

    def get_derived[T](self, model: nn.Module, key: Hashable, factory: Callable[[], T]) -> T:
        """Return the value of `key`, calling `factory` if it is missing or the storage of `model` has changed."""
        if (signature := get_storage_signature(model)) != self._storage_signature:
            self._derived_values, self._storage_signature = {}, signature
        if (value := self._derived_values.get(key)) is not None:
            return value
        with use_plain_no_grad(next(model.parameters()).device):
            return self._derived_values.setdefault(key, factory())

    def clear_derived(self) -> None:
        """Release the derived values. Compiled functions do not depend on the weights' addresses, and are kept."""
        self._derived_values = {}
