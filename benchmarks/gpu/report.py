"""Formats the stages' results, and writes them without absolute paths or the host name."""

import json
import platform
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks import REPOSITORY_ROOT
from benchmarks.gpu.scheduler import StageResult
from benchmarks.harness import COLUMNS, format_row
from freqkit.filesystem import write_text

REPORT_FILE_NAMES = ("report.md", "results.json", "log.txt")
MAX_DETAIL_LENGTH = 300
# The directories of an absolute path. A URL or a ratio such as `1 / 3` does not match.
_DIRECTORIES = re.compile(r"(?:(?<![\w.:/>)\]])|(?<=\s-[IL])|(?<=:)(?!//))/(?:[\w.@+~=-]+/)+")


def redact_text(text: str) -> str:
    """Make paths in the checkout relative, and reduce other absolute paths to their package or their file name."""
    prefixes = {str(Path.home()): "~"} | dict.fromkeys(filter(Path.is_absolute, map(Path, sys.path)), "<python>")
    replacements = {f"{prefix}/": f"{name}/" for prefix, name in prefixes.items() if len(str(prefix)) > 1}
    text = text.replace(f"{REPOSITORY_ROOT}/", "")
    for prefix in sorted(replacements, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.>]){re.escape(prefix)}", replacements[prefix], text)
    text = _DIRECTORIES.sub("<path>/", text)
    return re.sub(rf"(?<![\w/.-]){re.escape(platform.node() or '<host>')}(?=:\d)", "<host>", text)


def format_summary(machine: Mapping[str, str], results: Sequence[StageResult]) -> str:
    """Return the machine, the timing table, each stage's status, and the checks that did not pass."""
    sections = ["\n".join(f"- {name}: {value}" for name, value in machine.items())]
    if timing_rows := [check.row for result in results for check in result.checks if check.row]:
        sections.append(_format_table(COLUMNS, timing_rows))
    stage_rows = []
    for result in results:
        counts = Counter(check.status for check in result.checks)
        totals = ", ".join(f"{count} {status}" for status, count in counts.items())
        stage_rows.append([result.name, result.status, totals, f"{result.seconds:.0f}"])
    sections.append(_format_table(["Stage", "Status", "Checks", "Seconds"], stage_rows))
    sections.append(
        "\n".join(
            f"- {check.status}: {result.name}, {check.name}: {_shorten_detail(check.detail)}"
            for result in results
            for check in result.checks
            if check.status != "passed"
        )
    )
    return redact_text("\n\n".join(filter(None, sections)) + "\n")


def write_report(output_directory: Path, machine: Mapping[str, str], results: Sequence[StageResult]) -> None:
    sections = ["# Machine check", format_summary(machine, results).rstrip()]
    for result in results:
        rows = [[c.name, c.status, _shorten_detail(c.detail), f"{c.seconds:g}"] for c in result.checks if not c.row]
        sections += [f"## {result.name}", _format_table(["Check", "Status", "Detail", "Seconds"], rows)]
        sections += [f"{c.name}:\n\n````text\n{c.traceback.rstrip()}\n````" for c in result.checks if c.traceback]
    stages = [
        {
            "name": result.name,
            "status": result.status,
            "seconds": result.seconds,
            "checks": [
                asdict(check) | {"detail": redact_text(check.detail), "traceback": redact_text(check.traceback)}
                for check in result.checks
            ],
        }
        for result in results
    ]
    contents = (
        redact_text("\n\n".join(sections) + "\n"),
        json.dumps({"machine": machine, "stages": stages}, indent=1) + "\n",
        redact_text("".join(f"===== {result.name}: {result.status}\n{result.log}\n" for result in results)),
    )
    for file_name, text in zip(REPORT_FILE_NAMES, contents, strict=True):
        write_text(output_directory / file_name, text)


def _format_table(columns: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(map(format_row, [columns, ["---"] * len(columns), *rows]))


def _shorten_detail(detail: str) -> str:
    return " ".join(redact_text(detail).split())[:MAX_DETAIL_LENGTH].replace("|", r"\|")
