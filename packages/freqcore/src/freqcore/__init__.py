"""Fast, differentiable frequency transforms and losses for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from freqcore._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Import the public API, and with it torch, on first access, so that `--help` does not load torch."""
        if name == "__all__" or not name.startswith("_"):
            api = import_module("freqcore._api")
            globals().update({public: getattr(api, public) for public in ("__all__", *api.__all__)})
        if name in globals():
            return globals()[name]
        raise AttributeError(f"module 'freqcore' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
