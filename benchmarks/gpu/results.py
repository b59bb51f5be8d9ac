"""The JSON Lines file through which a stage's process reports to the scheduler. This module imports no torch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Status = Literal["running", "passed", "skipped", "failed", "crashed", "timed out"]
# The exit status with which a stage requests a new process, because a failed check left the CUDA context unusable.
RESTART_EXIT_STATUS = 75
# A stage creates this file in its directory to request exclusive access to the machine.
READY_FILE_NAME = "ready"


@dataclass
class CheckResult:
    """`detail` is the measured error or the reason for the status, and `row` a row of the timing table."""

    name: str
    status: Status
    detail: str = ""
    seconds: float = 0.0
    traceback: str = ""
    row: list[str] = field(default_factory=list)

    @property
    def is_failure(self) -> bool:
        return self.status not in ("passed", "skipped")


def append_result(stage_directory: Path, result: CheckResult) -> None:
    with (stage_directory / "results.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def read_results(stage_directory: Path) -> dict[str, CheckResult]:
    """Return the latest result of each check by name. A line that a kill truncated is ignored."""
    path = stage_directory / "results.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    results = [CheckResult(**json.loads(line)) for line in lines if line.endswith("]}")]
    return {result.name: result for result in results}
