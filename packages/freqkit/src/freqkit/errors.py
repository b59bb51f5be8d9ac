"""Exceptions that a command reports as one line of text, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class UserError(Exception):
    """An error in the input, settings or environment. The message is one line, and names the cause."""


class InvalidValueError(UserError, ValueError):
    """An argument or a setting has the right type, and a value outside its valid range."""


@contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Put `prefix`, such as a file's name, before the message of a `UserError` from the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{prefix}: {error}") from error


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type's name if the message is empty."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def require_extra(extra: str, *modules: str) -> None:
    """Raise `UserError`, naming freqkit's optional dependency group `extra`, unless all `modules` are installed."""
    if missing_modules := [module for module in modules if not find_spec(module)]:
        raise UserError(f"missing dependency {', '.join(missing_modules)}: install freqkit with its extra [{extra}]")
