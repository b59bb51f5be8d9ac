"""Checks the CUDA path on this machine and measures it, offline and on generated data.

The exit status is 1 if a check fails, or if a stage crashes or times out. A missed target only shows in the table.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import REPOSITORY_ROOT, SOURCE_DIRECTORIES, START_TIME
from benchmarks.gpu.report import REPORT_FILE_NAMES, format_summary, write_report
from benchmarks.gpu.scheduler import StageResult, run_stages
from benchmarks.gpu.stages import DEFAULT_STAGES, OPTIONAL_STAGES, QUICK_STAGE_NAMES, select_stages

# The stages' timeouts are for a machine that runs this many at once, and ends within this time.
REFERENCE_JOB_COUNT, REFERENCE_TIMEOUT_SECONDS = 16, 480
SHUTDOWN_SECONDS = 10
GPU_BYTES_PER_JOB = 4 * 2**30
THREAD_COUNTS = {"OMP_NUM_THREADS": 4, "TORCHINDUCTOR_COMPILE_THREADS": 8}  # For each job.
CREDENTIAL_VARIABLE = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|_KEY|PROXY", re.IGNORECASE)


def main(command_line: Sequence[str]) -> int:
    parser = create_parser()
    arguments = parser.parse_args(command_line)
    if os.name != "posix":
        parser.error("the stages need POSIX process groups; on Windows, run the command in WSL")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device; --device cpu runs the stages that need none")
    for name in ("jobs", "timeout"):
        if (value := getattr(arguments, name)) is not None and value < 1:
            parser.error(f"--{name} must be at least 1, got {value}")
    try:
        stages = select_stages(arguments.stages or (QUICK_STAGE_NAMES if arguments.quick else ["default"]))
        if existing := [name for name in REPORT_FILE_NAMES if (arguments.out / name).exists()]:
            raise ValueError(f"--out {arguments.out} already contains {existing[0]}; give another directory")
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))

    job_count = arguments.jobs or choose_job_count(arguments.device)
    timeout = arguments.timeout or REFERENCE_TIMEOUT_SECONDS * max(1, REFERENCE_JOB_COUNT / job_count)
    timeout_scale = max(1, timeout / REFERENCE_TIMEOUT_SECONDS)
    stages = [replace(stage, timeout_seconds=stage.timeout_seconds * timeout_scale) for stage in stages]
    machine = describe_machine(arguments.device)
    print(*machine.values(), f"{len(stages)} stages, {job_count} at once", sep="; ", file=sys.stderr, flush=True)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwinds, so that the stages' processes are killed.
    settings = {"device": arguments.device, "quick": arguments.quick, "profile": arguments.profile}
    environment, deadline = create_environment(arguments.device), START_TIME + timeout - SHUTDOWN_SECONDS
    results: list[StageResult] = []
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        closing(run_stages(stages, Path(directory), settings, environment, job_count, deadline)) as stage_results,
    ):
        for result in stage_results:
            results.append(result)
            results.sort(key=lambda each: [stage.name for stage in stages].index(each.name))
            machine["Total time"] = f"{time.monotonic() - START_TIME:.0f} s"
            write_report(arguments.out, machine, results)
            print(f"{machine['Total time']:>7}  {result.name}: {result.status}", file=sys.stderr, flush=True)
    print(format_summary(machine, results))
    return int(any(check.is_failure for result in results for check in result.checks))


def create_parser() -> argparse.ArgumentParser:
    default_names, optional_names = (", ".join(s.name for s in stages) for stages in (DEFAULT_STAGES, OPTIONAL_STAGES))
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks gpu",
        description=__doc__,
        epilog=f"Default stages: {default_names}. Other stages: {optional_names}.",
    )
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="DIR", help=f"the directory for {', '.join(REPORT_FILE_NAMES)}")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--stages", nargs="+", metavar="NAME", help="stages' names or their first words, as in stargan; or default")
    add("--quick", action="store_true", help="run only short correctness checks, without the compiler or the peers")
    add("--profile", action="store_true", help="log the slowest operations of each model row")
    add("--jobs", type=int, help="how many stages run at once (default: by the cores and the GPU's memory)")
    add("--timeout", type=int, metavar="SECONDS", help="for all stages (default: 480, and more with under 16 jobs)")
    return parser


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_job_count(device: str) -> int:
    if device == "cpu":
        return 1
    return max(1, min(2 * count_cores(), torch.cuda.get_device_properties(0).total_memory // GPU_BYTES_PER_JOB))


def create_environment(device: str) -> dict[str, str]:
    """Return the stages' environment: offline, without credentials, and with the checkout's packages first."""
    environment = {name: value for name, value in os.environ.items() if not CREDENTIAL_VARIABLE.search(name)}
    inherited_paths = [Path(path).resolve() for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path]
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [REPOSITORY_ROOT, *SOURCE_DIRECTORIES, *inherited_paths]))
    environment |= {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if device == "cpu":
        return environment | {"CUDA_VISIBLE_DEVICES": ""}
    return {name: str(min(count, count_cores())) for name, count in THREAD_COUNTS.items()} | environment


def describe_machine(device: str) -> dict[str, str]:
    machine = {"Device": f"{platform.machine()} CPU"}
    if device == "cuda":
        card = torch.cuda.get_device_properties(0)
        machine["Device"] = f"{card.name}, {card.total_memory / 2**30:.0f} GiB, capability {card.major}.{card.minor}"
        driver = read_first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
        machine["Driver"] = f"{driver}, CUDA {torch.version.cuda}"
    triton = next((each.version for each in importlib.metadata.distributions(name="triton")), "not installed")
    return machine | {
        "Host": f"{platform.system()}, {count_cores()} cores",
        "Software": f"Python {platform.python_version()}, torch {torch.__version__}, triton {triton}",
        "Commit": read_first_line("git", "describe", "--always", "--dirty"),
    }


def read_first_line(*command: str) -> str:
    if not shutil.which(command[0]):
        return "unknown"
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=60)
    return "unknown" if process.returncode else process.stdout.partition("\n")[0]
