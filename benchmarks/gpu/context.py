"""What a stage's function uses to run its checks and to record their results."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import SkipTest, mock

import torch

from benchmarks.gpu.results import READY_FILE_NAME, RESTART_EXIT_STATUS, CheckResult, append_result, read_results
from freqkit.runtime import Runtime
from simulated_graph import SimulatedGraph


@dataclass
class StageContext:
    device: torch.device
    quick: bool = False
    profile: bool = False
    directory: Path = field(default_factory=Path.cwd)

    def run_check(self, name: str, function: Callable[..., str | list[str] | None], *arguments: object) -> bool:
        """Record the outcome of `function`, and return whether it passed. A check that ran before a restart is skipped.

        `function` returns its measured error as text, or a row of the timing table. It may raise `SkipTest`.
        """
        if previous := read_results(self.directory).get(name):
            return previous.status == "passed"
        self.start_check(name)
        result, start_time = CheckResult(name, "passed"), time.monotonic()
        try:
            torch.manual_seed(0)
            outcome = function(*arguments)
            torch.get_device_module(self.device).synchronize()
            result.detail, result.row = ("", outcome) if isinstance(outcome, list) else (outcome or "", [])
        except SkipTest as reason:
            result.status, result.detail = "skipped", str(reason)
        except (Exception, SystemExit) as error:
            result.status, result.traceback = "failed", traceback.format_exc()
            result.detail = f"{type(error).__name__}: {error}"
        result.seconds = round(time.monotonic() - start_time, 2)
        self.finish_check(result)
        return result.status == "passed"

    def start_check(self, name: str) -> None:
        print(f"--- {name}", flush=True)
        append_result(self.directory, CheckResult(name, "running"))

    def finish_check(self, result: CheckResult) -> None:
        print(f"{result.traceback}--- {result.status} in {result.seconds} s: {result.detail}", flush=True)
        append_result(self.directory, result)
        if result.is_failure and not self._is_device_usable():
            print("--- the CUDA context is unusable, so this process ends", flush=True)
            os._exit(RESTART_EXIT_STATUS)

    def wait_for_exclusive_access(self) -> None:
        """Block until the scheduler has suspended all other stages. They resume when this process ends."""
        (self.directory / READY_FILE_NAME).touch()
        if not sys.stdin.readline():
            sys.exit("the scheduler has exited")

    def _is_device_usable(self) -> bool:
        """An illegal memory access fails all later calls, and an aborted capture all later random draws."""
        try:
            torch.rand(1, device=self.device).item()
            return self.device.type != "cuda" or torch.cuda.current_stream() == torch.cuda.default_stream()
        except RuntimeError:
            return False


@contextmanager
def count_calls(owner: object, name: str) -> Iterator[list[None]]:
    """Yield a list that gains one entry for each call of the attribute `name` of `owner`."""
    calls: list[None] = []
    original = getattr(owner, name)

    def call_and_count(*arguments: object, **keywords: object) -> object:
        calls.append(None)
        return original(*arguments, **keywords)

    with mock.patch.object(owner, name, call_and_count):
        yield calls


@contextmanager
def require_replays(device: torch.device) -> Iterator[Callable[[], str]]:
    """Fail unless the block replays a graph, and yield a function that describes the replay count.

    On a CPU, every runtime in the block captures simulated graphs, which exercises all but the CUDA calls.
    """
    is_simulated = device.type != "cuda"
    with ExitStack() as stack:
        if is_simulated:
            stack.enter_context(mock.patch("freqkit.runtime.capture.CudaGraph", SimulatedGraph))
            stack.enter_context(mock.patch("freqkit.runtime.devices.Runtime", create_capturing_runtime))
        replays = stack.enter_context(count_calls(SimulatedGraph if is_simulated else torch.cuda.CUDAGraph, "replay"))
        yield lambda: f"{len(replays)} {'simulated ' * is_simulated}replays"
    assert replays, "no graph was replayed"


def create_capturing_runtime(*arguments: Any) -> Runtime:
    return replace(Runtime(*arguments), capture=True)


def compute_relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Return the L2 norm of the difference over that of `expected`, or infinity if either is not finite."""
    assert actual.shape == expected.shape, f"expected shape {tuple(expected.shape)}, got {tuple(actual.shape)}"
    difference = actual.to(expected.device, torch.float64) - expected.double()
    error = difference.norm() / expected.double().norm().clamp_min(1e-30)
    return error.item() if error.isfinite() else float("inf")
