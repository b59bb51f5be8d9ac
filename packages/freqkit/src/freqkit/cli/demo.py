"""The `demo` command, which serves a page that runs the other commands of its executable."""

import logging
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING

from freqkit.cli.command import Command
from freqkit.cli.dispatch import call_command
from freqkit.cli.shared_flags import DemoFlags
from freqkit.errors import require_extra

if TYPE_CHECKING:
    from freqkit.demo import Page

DEMO_DESCRIPTION = "Try the commands in a browser. Needs the extra `demo`."


def run_demo(
    name: str,
    commands: Mapping[str, Command],
    page: "Page",
    flags: DemoFlags,
    arguments: Sequence[str] = (),
    displayed_arguments: Sequence[str] = (),
) -> None:
    """Serve `page` for the `commands` of the executable `name`. See `freqkit.demo.Program` for the arguments."""
    require_extra("demo", "gradio")
    from freqkit.demo import Program, serve_page
    from freqkit.models import ModelCache
    from freqkit.runtime import resolve_runtime

    resolve_runtime(flags.device)
    model_cache, device_arguments = ModelCache(), [] if flags.device == "auto" else ["--device", flags.device]

    def run_command(arguments: Sequence[str]) -> None:
        with model_cache.activate():
            copy_context().run(call_command, f"{name} {arguments[0]}", commands[arguments[0]], arguments[1:])

    logging.disable(logging.INFO)  # The commands would log each temporary file.
    program = Program(name, run_command, [*arguments, *device_arguments], [*displayed_arguments, *device_arguments])
    serve_page(page, program, flags.port)
