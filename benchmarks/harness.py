"""Times a candidate beside its peers, and formats each comparison as a row of a Markdown table."""

import functools
import gc
import importlib
import itertools
import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from freqkit.runtime import WARM_UP_CALLS

Workload = Callable[[], Any]
WarmUpResults = dict[Workload, tuple[float, int]]  # The results of `warm_up`.
SAMPLE_SECONDS = 0.03  # Faster workloads are repeated within a sample until it takes this long.
COLUMNS = [
    "Work", "Input", "Ours, ms", "First call, ms", "Fastest peer", "Peer, ms", "Ratio", "Target", "Result",
    "Peak MB: ours / peer",
]  # fmt: skip


def assert_results_close(actual: Any, expected: Any, tolerance: float = 1e-4) -> str:
    """Assert that each tensor of `actual` is within a relative L2 distance `tolerance` of that of `expected`."""
    errors = []
    for actual_tensor, expected_tensor in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert actual_tensor.shape == expected_tensor.shape, (
            f"the results have the shapes {actual_tensor.shape} and {expected_tensor.shape}"
        )
        error = ((actual_tensor.double() - expected_tensor.double()).norm() / expected_tensor.double().norm()).item()
        assert error <= tolerance, f"the results differ by {error:.1e}"
        errors.append(error)
    return f"error {max(errors):.1e}"


@dataclass(frozen=True)
class PublishedTiming:
    """The published code's time `ms` on the GPU `card`, and the candidate's time limit `target_ms` on that GPU.

    If the baseline is over 20% slower than the published code, the ratio uses `ms` instead, unless that code is
    `tuned`: then the ratio is always against the baseline, and only `target_ms` compares with the published code.
    """

    ms: float
    target_ms: float
    card: str = "H100"
    tuned: bool = False


@dataclass
class Case:
    """One table row. Suites yield cases from `create_cases(device)`, so only one case's tensors need to be alive."""

    operation: str
    input_description: str
    candidate: Workload
    peers: dict[str, Workload]
    target: float | None  # The minimum of peer time / candidate time: 1 / 4 allows a 4x slowdown.
    # Compares the candidate's result with a peer's, and may return the error as text. None if they are not comparable.
    check: Callable[[Any, Any], str | None] | None = assert_results_close
    memory_target: float | None = None  # The maximum fraction of the peer's peak memory.
    steps: int = 1  # Steps in one call, so that lazy penalties are included. Times are per step.
    published: PublishedTiming | None = None
    owns_memory: bool = False  # The workloads are built lazily, so on CUDA all reserved memory is attributed to them.


def create_lazy_workload(build: Callable[[], Workload]) -> Workload:
    """Return a workload that is built at its first call, so that a skipped row costs nothing."""
    get_workload = functools.cache(build)
    return lambda: get_workload()()


def select_cases(suites: list[str], row_pattern: str, device: torch.device) -> Iterator[Case]:
    for suite in suites:
        torch.manual_seed(0)
        cases = importlib.import_module(f"benchmarks.{suite}").create_cases(device)
        yield from (case for case in cases if re.search(row_pattern, f"{case.operation} {case.input_description}"))


def run_comparison(
    case: Case, device: torch.device, rounds: int, warm_ups: WarmUpResults | None = None
) -> tuple[list[str], bool]:
    """Return the cells of the row of `case`, and whether it meets its targets. `warm_ups` lists finished warm-ups."""
    workloads = [case.candidate, *case.peers.values()]
    warm_up_results = [(warm_ups or {}).get(workload) or warm_up(workload, device) for workload in workloads]
    (first_call, *_), reserved = zip(*warm_up_results, strict=True)
    for peer in case.peers.values() if case.check else ():
        case.check(case.candidate(), peer())
    candidate_seconds, *all_peer_seconds = (
        median / case.steps for median in _measure_median_seconds(workloads, device, rounds)
    )
    peer_seconds, peer_name, peer_index = min(zip(all_peer_seconds, case.peers, itertools.count(1)))
    uses_reserved_memory = case.owns_memory and device.type == "cuda"
    memory = [
        reserved[index] if uses_reserved_memory else _measure_peak_bytes(workloads[index], device)
        for index in (0, peer_index)
    ]
    published = case.published if case.published and case.published.card in get_device_name(device) else None
    if published and not published.tuned and peer_seconds > 1.2 * published.ms / 1e3:
        peer_name, peer_seconds = f"published ({peer_name}: {format_milliseconds(peer_seconds)})", published.ms / 1e3
    target = case.target or 0
    goals = {_format_ratio(target, case): peer_seconds / candidate_seconds >= target} if target else {}
    if published and target:
        goals[f"{published.target_ms:g} ms"] = candidate_seconds * 1e3 <= published.target_ms
    if case.memory_target:
        goals[f"{case.memory_target:.0%} memory"] = memory[0] <= case.memory_target * memory[1]
    missed_goals = [goal for goal, met in goals.items() if not met]
    result = "met" if goals else ""
    if missed_goals:
        result = "**missed**" + f": {', '.join(missed_goals)}" * (len(goals) > 1)
    cells = [
        case.operation,
        case.input_description,
        format_milliseconds(candidate_seconds),
        format_milliseconds(first_call),
        peer_name,
        format_milliseconds(peer_seconds),
        _format_ratio(peer_seconds / candidate_seconds, case),
    ]
    megabytes = " / ".join(f"{size / 1e6:.{0 if size > 1e8 else 1}f}" for size in memory) if any(memory) else ""
    return [*cells, ", ".join(goals) or "none", result, megabytes], not missed_goals


def is_gpu(device: torch.device) -> bool:
    """Return whether a suite should yield its GPU rows. The meta device represents an absent GPU."""
    return device.type != "cpu"


def format_unmeasured_cells(case: Case) -> list[str]:
    """Return the cells of a GPU row that has a target, for a machine without a GPU."""
    assert case.target
    goals, published = [_format_ratio(case.target, case)], case.published
    goals += [f"{published.target_ms:g} ms on an {published.card}"] if published else []
    goals += [f"{case.memory_target:.0%} memory"] if case.memory_target else []
    return [case.operation, case.input_description, ", ".join(goals), "not measured"]


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name() if device.type == "cuda" else f"{platform.machine()} CPU"


def warm_up(workload: Workload, device: torch.device) -> tuple[float, int]:
    """Return the seconds of the first call and, on CUDA, the additional bytes reserved at the peak of a later call."""
    if device.type != "cuda":
        return measure_seconds(workload, device), 0
    gc.collect()
    torch.cuda.empty_cache()
    before, first_call = torch.cuda.memory_reserved(), measure_seconds(workload, device)
    measure_seconds(workload, device, WARM_UP_CALLS)
    torch.cuda.empty_cache()  # Release the temporaries of cuDNN's and the compiler's autotuning.
    torch.cuda.reset_peak_memory_stats()
    measure_seconds(workload, device)
    return first_call, torch.cuda.max_memory_reserved() - before


def format_row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _measure_median_seconds(workloads: list[Workload], device: torch.device, rounds: int) -> list[float]:
    """Time the workloads in round-robin order, so that a change in the machine's load affects all of them."""
    first_sample = [measure_seconds(workload, device) for workload in workloads]
    repeats = [math.ceil(SAMPLE_SECONDS / call_seconds) for call_seconds in first_sample]
    samples = [first_sample] if max(repeats) == 1 else []
    samples += [
        [measure_seconds(workload, device, count) for workload, count in zip(workloads, repeats, strict=True)]
        for _ in range(rounds - len(samples))
    ]
    return [statistics.median(times) for times in zip(*samples, strict=True)]


def measure_seconds(workload: Workload, device: torch.device, repeats: int = 1) -> float:
    backend = torch.get_device_module(device)
    backend.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        workload()
    backend.synchronize()
    return (time.perf_counter() - start) / repeats


def _measure_peak_bytes(workload: Workload, device: torch.device) -> int:
    """Return the peak tensor memory of one call, in addition to what was allocated before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        workload()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise the profiler logs into the table.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        workload()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(itertools.accumulate(changes, initial=0))


def format_milliseconds(duration: float) -> str:
    return f"{duration * 1e3:.3g}" if duration < 0.1 else f"{duration * 1e3:.0f}"


def _format_ratio(ratio: float, case: Case) -> str:
    """Format a speed-up, or its inverse if the target is an allowed slowdown."""
    return f"{ratio:.3g}x faster" if case.target and case.target >= 1 else f"{1 / ratio:.3g}x its time"
