"""Each trainer's real command, with captured steps against eager ones."""

from pathlib import Path
from tempfile import mkdtemp
from unittest import SkipTest

import torch
from torch import Tensor

from benchmarks.gpu.context import StageContext, compute_relative_error, require_replays
from freqkit.runtime import MIN_CAPTURE_REPEATS, resolve_runtime
from runs import load_last_state, read_losses
from smoke_training import TRAINERS, run_smoke_training, write_training_inputs

# With this many steps, `--compile auto` captures each phase and compiles none.
STEP_COUNT = MIN_CAPTURE_REPEATS + 4
QUICK_CPU_STEP_COUNT = 2
# The trainer and its further flags.
VARIANTS = [
    ("stytr2", "--transformer.dropout 0.1"),
    ("adain", "--optimizer.soap true"),
    ("translation", "--micro_batch 2"),
    ("diffusion", "--micro_batch 2 --workers 2"),
]
# Atomic additions make two eager runs differ, and training amplifies that. The tolerance is a multiple of their
# difference, within these bounds.
NOISE_FACTOR, MAX_TOLERANCE = 5, 0.5
MIN_TOLERANCES = {"fp32": {"losses": 0.01, "moments": 0.05}, "bf16": {"losses": 0.05, "moments": 0.15}}


def check_trainers(context: StageContext, precision: str) -> None:
    if precision == "bf16" and not resolve_runtime(context.device).bf16:
        raise SkipTest("this device has no native bf16")
    for trainer, flags in [(trainer, "") for trainer in TRAINERS] + ([] if context.quick else VARIANTS):
        context.run_check(f"{trainer} {flags}".strip(), compare_training, context, trainer, precision, flags)
    if not context.quick:
        context.run_check("diffusion --dry_run", check_dry_run, context, precision)


def run_training(context: StageContext, trainer: str, precision: str, compile: str, flags: str) -> Path:
    """Train in a new run directory, and return it."""
    if not Path("data").exists():
        write_training_inputs(Path())
    step_count = QUICK_CPU_STEP_COUNT if context.quick and context.device.type == "cpu" else STEP_COUNT
    run_directory = Path(mkdtemp(dir=".")) / "run"
    arguments = ["--device", context.device.type, "--precision", precision, "--compile", compile, "--workers", 0]
    arguments += ["--steps", step_count, "--out", run_directory, *flags.split()]
    if trainer == "freqencoder":
        arguments += ["--gan.steps", step_count * 2 // 3]
    run_smoke_training(trainer, *arguments)
    return run_directory


def compare_training(context: StageContext, trainer: str, precision: str, flags: str = "") -> str:
    torch.backends.cudnn.deterministic = True
    eager = run_training(context, trainer, precision, "false", flags)
    with require_replays(context.device) as describe_replays:
        captured = run_training(context, trainer, precision, "auto", flags)
    errors = compute_run_errors(captured, eager)
    tolerances = dict(MIN_TOLERANCES[precision])
    detail = ", ".join(f"{name} differ by {error:.1e}" for name, error in errors.items()) + f"; {describe_replays()}"
    if any(error > tolerances[name] for name, error in errors.items()):
        for name, noise in compute_run_errors(run_training(context, trainer, precision, "false", flags), eager).items():
            tolerances[name] = min(max(tolerances[name], NOISE_FACTOR * noise), MAX_TOLERANCE)
            detail += f"; two eager runs' {name} differ by {noise:.1e}, tolerance {tolerances[name]:.1e}"
        for captured_row, eager_row in zip(read_losses(captured), read_losses(eager), strict=True):
            print(f"captured {captured_row}\n   eager {eager_row}")
    assert all(error <= tolerances[name] for name, error in errors.items()), detail
    return detail


def compute_run_errors(actual_run: Path, expected_run: Path) -> dict[str, float]:
    """Return the relative errors of the worst loss curve, and of the optimizers' mean gradients at the last step."""
    actual_curves, expected_curves = read_loss_curves(actual_run), read_loss_curves(expected_run)
    return {
        "losses": max(compute_relative_error(actual_curves[name], curve) for name, curve in expected_curves.items()),
        "moments": compute_relative_error(read_first_moments(actual_run), read_first_moments(expected_run)),
    }


def read_loss_curves(run_directory: Path) -> dict[str, Tensor]:
    rows = read_losses(run_directory)
    names = {name for row in rows for name in row if name.endswith("_loss")}
    return {name: torch.tensor([row[name] for row in rows if name in row]) for name in names}


def read_first_moments(run_directory: Path) -> Tensor:
    state = load_last_state(run_directory)
    return torch.cat([state[name].flatten().float() for name in sorted(state) if name.endswith("/exp_avg")])


def check_dry_run(context: StageContext, precision: str) -> str:
    with require_replays(context.device) as describe_replays:
        run_training(context, "diffusion", precision, "auto", "--dry_run true")
    return describe_replays()
