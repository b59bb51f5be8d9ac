"""The description of one subcommand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import getdoc
from typing import Any


@dataclass(frozen=True)
class Command:
    """A function as a subcommand. Each parameter becomes a flag, with its help from the docstring's `Args`.

    A parameter whose annotation is a dataclass gets one flag for each field: `--FIELD` for a subclass of `Flags`,
    and `--PARAMETER.FIELD` for any other.

    Args:
        function: Called with the parsed values as keyword arguments.
        positional: The parameter that receives the positional arguments, as a list.
        presets: Defaults for the parameter `config`, by name. A `--config` file overrides them, and flags the file.
        example: Arguments of a typical call. If set, `--help` shows only the common flags, and `--help_all` all.
        description: The help text. By default, the docstring of `function`.
        groups: Further dataclass parameters by name, which override the annotations of `function`.
        package: The package whose log records are shown, beside freqkit's. By default, that of `function`.
    """

    function: Callable[..., Any]
    positional: str | None = None
    presets: Mapping[str, Any] | None = None
    example: str = ""
    description: str = ""
    groups: Mapping[str, type] = field(default_factory=dict)
    package: str = ""

    def get_description(self) -> str:
        return self.description or (getdoc(self.function) or "").partition("\nArgs:")[0].strip()
