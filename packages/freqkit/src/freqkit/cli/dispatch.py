"""Runs the subcommand that the arguments select, and reports a `UserError` in one line."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import is_dataclass, replace
from typing import Any, NoReturn

from freqkit.cli.command import Command
from freqkit.cli.flags import parse_arguments
from freqkit.cli.log_output import escape_surrogates, print_log_records
from freqkit.errors import UserError
from freqkit.runtime import get_launcher_overrides, record_failure


def main(name: str, commands: Mapping[str, Command], arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand that the first of `arguments` names. Exit with status 1 on a `UserError`.

    Args:
        name: The executable's name, for help and messages.
        commands: The subcommands by name.
        arguments: By default, `sys.argv[1:]`.

    Example:
        >>> def repeat(text: str, count: int = 1):
        ...     print(text * count)
        >>> main("tool", {"repeat": Command(repeat)}, ["repeat", "--text", "ab", "--count", "2"])
        abab
    """
    command_name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        try:
            _dispatch_command(name, commands, command_name, command_arguments)
        finally:
            sys.stdout.flush()  # A closed pipe would otherwise raise at exit, where nothing handles it.
    except BrokenPipeError:
        record_failure()
        _discard_unwritable_output()
        sys.exit(141)  # Silently and with the status of SIGPIPE, as is usual for `COMMAND | head`.
    except (UserError, OSError) as error:
        _exit_with_error(str(error))
    except UnicodeEncodeError as error:
        _exit_with_error(f"{error.object!a:.200} cannot be encoded as {error.encoding}; rename it")
    except KeyboardInterrupt:
        record_failure()
        sys.exit(130)


def _dispatch_command(name: str, commands: Mapping[str, Command], command_name: str, arguments: Sequence[str]) -> None:
    if command_name in ("-h", "--help"):
        print(f"usage: {name} COMMAND [--help] ...\n")
        for key, command in commands.items():
            print(f"  {key:<{max(map(len, commands)) + 1}}", command.get_description().partition("\n")[0])
    elif command_name == "--version":
        print(", ".join(f"{package} {_get_version(package)}" for package in (name, "freqkit", "freqcore", "torch")))
    elif command_name in commands:
        copy_context().run(_run_command, f"{name} {command_name}", commands[command_name], arguments)
    else:
        raise UserError(f"unknown command {command_name!r}; choose from {', '.join(commands)}")


def _run_command(name: str, command: Command, arguments: Sequence[str]) -> None:
    with print_log_records("freqkit", command.package or command.function.__module__.partition(".")[0]):
        call_command(name, command, arguments)


def call_command(name: str, command: Command, arguments: Sequence[str]) -> None:
    """Parse `arguments` and call `command`, which raises `UserError` if it fails. It sets context variables."""
    keywords = _apply_launcher_options(parse_arguments(name, command, arguments))
    _import_torch()
    from freqkit.runtime import wrap_out_of_memory_errors

    with wrap_out_of_memory_errors("reduce the batch size, the image size or the count"):
        command.function(**keywords)


def _apply_launcher_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return `keywords` with the `precision` and `compile` of `accelerate launch`, also inside dataclasses."""
    for name, value in keywords.items():
        if is_dataclass(value) and not isinstance(value, type) and (overrides := get_launcher_overrides(vars(value))):
            keywords[name] = replace(value, **overrides)
    return keywords | get_launcher_overrides(keywords)


def _get_version(package: str) -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:
        return "(not installed)"


def _exit_with_error(message: str) -> NoReturn:
    record_failure()
    try:
        print("error:", escape_surrogates(" ".join(message.splitlines())), file=sys.stderr, flush=True)
    except OSError:
        _discard_unwritable_output()
    sys.exit(1)


def _discard_unwritable_output() -> None:
    """Point a closed stdout or stderr at the null device, so that the interpreter's last flush succeeds."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _import_torch() -> None:
    """Import torch with two settings that reduce a command's CPU time.

    Transparent huge pages avoid most page faults of large CPU tensors; torch reads the variable once. Freezing keeps
    the garbage collector from traversing torch's objects during the import and again at exit.
    """
    if "torch" not in sys.modules:
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        gc.disable()
        import torch  # noqa: F401

        gc.freeze()
        gc.enable()
