"""Runs stages as concurrent process groups with timeouts, and suspends all others while one measures times."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.gpu.results import (
    READY_FILE_NAME,
    RESTART_EXIT_STATUS,
    CheckResult,
    Status,
    append_result,
    read_results,
)
from benchmarks.gpu.stages import Stage

POLL_SECONDS = 0.05
STACK_DUMP_SECONDS = 0.3
# A suspended process's queued GPU work still executes, and must end before a measurement starts.
QUEUE_DRAIN_SECONDS = 0.5
LOG_TAIL_LINE_COUNT = 60


@dataclass
class StageResult:
    name: str
    seconds: float
    checks: list[CheckResult]
    log: str

    @property
    def status(self) -> Status:
        statuses = {check.status for check in self.checks}
        return next(status for status in ("timed out", "crashed", "failed", "passed", "skipped") if status in statuses)


class StageProcess:
    """A stage's process group, which is replaced after a crash if the stage is restartable."""

    def __init__(self, stage: Stage, directory: Path, settings: Mapping[str, Any], environment: Mapping[str, str]):
        self.stage, self.directory, self._settings, self._environment = stage, directory, settings, environment
        self.active_seconds = 0.0
        directory.mkdir()
        self._start_process()

    @property
    def is_waiting(self) -> bool:
        return (self.directory / READY_FILE_NAME).exists()

    def send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies.
            os.killpg(self.process.pid, signal_number)

    def grant_exclusive_access(self) -> None:
        (self.directory / READY_FILE_NAME).unlink()
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")

    def kill_group(self) -> None:
        self.send_signal(signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A process that is blocked in the driver ignores SIGKILL.
            self.process.wait(2)
        self.process.stdin.close()

    def handle_exit(self) -> StageResult | None:
        """Return the result after the process has exited, or None if a new process continues the stage."""
        self.kill_group()
        exit_status = self.process.returncode
        made_progress = exit_status == RESTART_EXIT_STATUS
        if exit_status and not made_progress:
            reason = signal.strsignal(-exit_status) if exit_status < 0 else f"exit status {exit_status}"
            made_progress = self._record_interruption("crashed", f"the process ended with {reason}")
        if made_progress and self.stage.restartable:
            self._start_process()
            return None
        return self._collect_result()

    def request_stack_dump(self) -> None:
        self.send_signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGUSR1)

    def handle_timeout(self, reason: str) -> StageResult:
        self.kill_group()
        self._record_interruption("timed out", reason)
        return self._collect_result()

    def _start_process(self) -> None:
        (self.directory / READY_FILE_NAME).unlink(missing_ok=True)
        request = json.dumps({"function": self.stage.function, "arguments": self.stage.arguments, **self._settings})
        with (self.directory / "log.txt").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.gpu.worker", request],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=self.directory,
                env=self._environment,
                process_group=0,
            )

    def _record_interruption(self, status: Status, reason: str) -> bool:
        """Give `status` to the running check, or else to the process. Return whether a check was running."""
        running = [check for check in read_results(self.directory).values() if check.status == "running"]
        log_tail = "\n".join(self._read_log().splitlines()[-LOG_TAIL_LINE_COUNT:])
        for check in running or [CheckResult("process", status)]:
            append_result(self.directory, replace(check, status=status, detail=reason, traceback=log_tail))
        return bool(running)

    def _read_log(self) -> str:
        return (self.directory / "log.txt").read_text(encoding="utf-8", errors="replace")

    def _collect_result(self) -> StageResult:
        checks = list(read_results(self.directory).values()) or [CheckResult("process", "failed", "no check ran")]
        return StageResult(self.stage.name, round(self.active_seconds, 1), checks, self._read_log())


def run_stages(
    stages: Sequence[Stage],
    directory: Path,
    settings: Mapping[str, Any],
    environment: Mapping[str, str],
    job_count: int,
    deadline: float,
) -> Iterator[StageResult]:
    """Yield each stage's result as it ends. At `deadline`, a value of `time.monotonic`, all the others time out.

    A timed stage prepares concurrently. It gets exclusive access once the untimed stages before it have ended.
    """
    pending, running = list(stages), list[StageProcess]()
    exclusive: StageProcess | None = None
    previous_time = time.monotonic()
    try:
        while (pending or running) and time.monotonic() < deadline:
            while pending and len(running) < job_count and not exclusive:
                stage = pending.pop(0)
                running.append(StageProcess(stage, directory / stage.name, settings, environment))
            if not exclusive and (exclusive := _find_ready_process(running)):
                if others := [other for other in running if other is not exclusive]:
                    for other in others:
                        other.send_signal(signal.SIGSTOP)
                    time.sleep(QUEUE_DRAIN_SECONDS)
                exclusive.grant_exclusive_access()
            time.sleep(POLL_SECONDS)
            elapsed, previous_time = (now := time.monotonic()) - previous_time, now
            for current in [exclusive] if exclusive else list(running):
                current.active_seconds += 0 if current.is_waiting else elapsed
                if current.process.poll() is not None:
                    result = current.handle_exit()
                elif current.active_seconds > current.stage.timeout_seconds:
                    current.request_stack_dump()
                    time.sleep(STACK_DUMP_SECONDS)
                    result = current.handle_timeout(f"the stage exceeded {current.stage.timeout_seconds:.0f} s")
                else:
                    continue
                if exclusive:
                    exclusive = None
                    for other in running:
                        other.send_signal(signal.SIGCONT)
                if result:
                    running.remove(current)
                    yield result
        for current in running:
            current.request_stack_dump()
        time.sleep(STACK_DUMP_SECONDS if running else 0)
        for current in running:
            current.send_signal(signal.SIGKILL)
        while running:
            yield running.pop(0).handle_timeout("the command reached its --timeout")
        for stage in pending:
            yield StageResult(stage.name, 0, [CheckResult("process", "timed out", "not started before --timeout")], "")
    finally:
        for current in running:
            current.kill_group()


def _find_ready_process(running: Sequence[StageProcess]) -> StageProcess | None:
    for current in running:
        if not current.stage.timed:
            return None
        if current.is_waiting:
            return current
    return None
