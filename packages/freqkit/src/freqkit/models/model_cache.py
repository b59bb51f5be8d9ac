"""Keeps models loaded for a server that runs commands repeatedly."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_ACTIVE_MODELS = ContextVar[dict[Hashable, Any] | None]("active_models", default=None)


class ModelCache:
    """While it is active, `from_pretrained` returns the same instance for the same arguments."""

    def __init__(self) -> None:
        self._models: dict[Hashable, Any] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Use this cache in the current context."""
        token = _ACTIVE_MODELS.set(self._models)
        try:
            yield
        finally:
            _ACTIVE_MODELS.reset(token)


def load_through_cache[M](key: Hashable, weights_path: Path, load: Callable[[], M]) -> M:
    """Return the model under `key` in the active `ModelCache`, unless `weights_path` has changed, or else `load()`."""
    if (models := _ACTIVE_MODELS.get()) is None:
        return load()
    version = weights_path.stat().st_mtime_ns
    if key not in models or models[key][0] != version:
        models[key] = version, load()
    return models[key][1]
