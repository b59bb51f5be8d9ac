"""Stages that run tests of the test suite, each recorded as one check."""

import os
from importlib.util import find_spec
from typing import Any
from unittest import SkipTest

from benchmarks import REPOSITORY_ROOT
from benchmarks.gpu.context import StageContext
from benchmarks.gpu.results import CheckResult, read_results

CUDA_TEST_FILES = [
    "packages/freqcore/tests/kernel_checks.py",
    "packages/freqcore/tests/test_contract.py",
    "packages/cwdiffusion/tests/test_sample.py",
    "packages/inversion/tests/test_invert.py",
    "packages/freqkit/tests/training/test_step.py",
]


def run_cuda_tests(context: StageContext) -> None:
    if context.device.type != "cuda":
        raise SkipTest("these tests need a CUDA device")
    run_pytest(context, CUDA_TEST_FILES, "kernel_checks or cuda_graph or captured")


def run_compiled_tests(context: StageContext, task: str) -> None:
    run_pytest(context, ["tests/compiled"], f"[{task}]")


def run_pytest(context: StageContext, paths: list[str], keyword_expression: str) -> None:
    if not find_spec("pytest"):
        raise SkipTest("pytest is not installed; the test group has it")
    import pytest

    os.chdir(REPOSITORY_ROOT)  # Tracebacks have paths relative to the working directory.
    options = ["-q", "-s", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    options += ["--basetemp", context.directory / "pytest"]
    arguments = [*options, "-k", keyword_expression, *paths]
    exit_status = pytest.main(list(map(str, arguments)), [RecordingPlugin(context)])
    if exit_status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError(f"pytest ended with {exit_status!r}")


class RecordingPlugin:
    def __init__(self, context: StageContext) -> None:
        self._context, self._reports = context, list[Any]()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._record_reports(report.nodeid, [report])

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        finished = read_results(self._context.directory)
        items[:] = [item for item in items if item.nodeid not in finished]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._reports = []
        self._context.start_check(nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._record_reports(nodeid, self._reports)

    def _record_reports(self, name: str, reports: list[Any]) -> None:
        result = CheckResult(name, "passed", seconds=round(sum(getattr(each, "duration", 0) for each in reports), 2))
        if report := next((each for each in reports if not each.passed), None):
            result.status, text = report.outcome, report.longreprtext
            result.detail = " ".join(line[1:] for line in text.splitlines() if line.startswith("E ")) or text
            result.traceback = f"{text}\n" if report.failed else ""
        self._context.finish_check(result)
