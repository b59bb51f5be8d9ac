"""Public names that are imported on first use, so that importing a package does not import torch."""

import ast
import inspect
import sys
from importlib import import_module
from types import ModuleType
from typing import Any


def export_lazily(package_name: str) -> None:
    """Export the names that the package's `__init__` imports from its submodules, also under `if TYPE_CHECKING:`.

    Type checkers, the docs and the runtime thus read one list.
    """
    package = sys.modules[package_name]
    module_names = {
        alias.name: node.module
        for node in ast.walk(ast.parse(inspect.getsource(package)))
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(f"{package_name}.")
        for alias in node.names
    }

    class LazyPackage(ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name not in module_names:
                raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
            return getattr(import_module(module_names[name]), name)

        def __setattr__(self, name: str, value: Any) -> None:
            # Importing the submodule `train` must not hide the function `train`.
            if not (name in module_names and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return [*super().__dir__(), *module_names]

    package.__class__ = LazyPackage
    vars(package)["__all__"] = sorted(module_names)
