"""The `--help` of a command that has too many flags for one screen."""

import argparse
import textwrap
from collections.abc import Iterable

from freqkit.cli.command import Command

COMMON_FLAGS = {"preset", "config", "print_config", "steps", "batch_size", "init", "device", "dry_run"}
COMMON_FLAGS |= {"variants", "seeds"}
FLAG_COLUMN_WIDTH, LINE_WIDTH = 18, 100


def format_short_help(name: str, command: Command, actions: Iterable[argparse.Action]) -> str:
    """Return the description and example of `command`, and those `actions` that are common or in the example."""
    example_flags = {word.removeprefix("--") for word in command.example.split() if word.startswith("--")}
    rows = {}
    for action in actions:
        flag = action.dest.removeprefix("comparison.").removeprefix("evaluation.")
        if flag in example_flags or flag in COMMON_FLAGS:
            default = " ".join(map(str, action.default)) if isinstance(action.default, tuple) else action.default
            text = f"{action.help} (default: {default})" if default else str(action.help)
            if flag == action.dest or f"--{flag}" not in rows:  # Of two flags with one name, the unprefixed has it.
                rows[f"--{flag}"] = text
    rows["--help_all"] = "Show every flag, with its type and range."
    lines = [
        textwrap.fill(
            text,
            LINE_WIDTH,
            initial_indent=f"  {flag} ".ljust(FLAG_COLUMN_WIDTH),
            subsequent_indent=" " * FLAG_COLUMN_WIDTH,
        )
        for flag, text in rows.items()
    ]
    sections = [f"usage: {name} [FLAG ...]", command.get_description(), f"example:\n  {name} {command.example}"]
    return "\n\n".join([*sections, "\n".join(["common flags:", *lines])]) + "\n"
