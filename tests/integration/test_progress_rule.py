"""No task's `train` loses a completed step to a catchable signal or error, and each can read the files it wrote."""

import errno
import io
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load, load_file

from freqkit.models import WEIGHTS_FILE_NAME, find_model
from freqkit.training.phase_runner import PhaseRunner
from freqkit.training.trainer import Trainer
from runs import list_checkpoints, load_last_state, read_files
from signal_handlers import use_default_signal_handlers
from task_table import TASKS

pytestmark = pytest.mark.parametrize("task_name", TASKS)

# The flags under which a task's model has another shape than with its smoke preset.
OTHER_SHAPES = {
    "styletransfer": ["--preset", "stytr2-smoke", "--transformer.hidden", 8],
    "translation": ["--size", 64],
    "inversion": ["--encoder_width", 8],
    "freqencoder": ["--size", 64],
    "cwdiffusion": ["--size", 32],
}


@pytest.fixture
def train(smoke_runs, task_name, tmp_path, monkeypatch):
    """Run the task's `train` template in a directory with a copy of the data, and return the run directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(smoke_runs.get_data(), "data")

    def run_train(*arguments, out="run"):
        smoke_runs.run_command(task_name, "train", "--out", out, "--preview_every", 0, *arguments, data="data")
        return Path(out)

    return run_train


def get_init_arguments(task_name, model):
    return ["--init", model, *(["--generator", ""] if task_name == "inversion" else [])]


class ClosedPipe(io.StringIO):
    def write(self, text):
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def close_stderr(patch):
    patch.setattr(sys, "stderr", ClosedPipe())
    patch.setattr("tqdm.tqdm.update", lambda *_: sys.stderr.write("bar"))  # The bar is redrawn only every 10 s.


def fail_in_next_step(patch):
    """The earlier phases have then updated their networks, and the last has updated its running statistics."""
    run_trainer_step, run_phase = Trainer.step, PhaseRunner.run

    def step_with_failure(trainer, step, images):
        last_phase = [phase for phase in trainer.task.phases if phase.is_due(step)][-1]

        def run_with_failure(runner, *arguments):
            if runner.phase is last_phase:
                patch.setattr(torch.autograd, "grad", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
            return run_phase(runner, *arguments)

        patch.setattr(PhaseRunner, "run", run_with_failure)
        return run_trainer_step(trainer, step, images)

    patch.setattr(Trainer, "step", step_with_failure)


# For each stop: what causes it after the first step, the exit status, and the text that names the cause.
STOPS = {
    "SIGHUP": (lambda _: signal.raise_signal(signal.SIGHUP), 129, "stopped by SIGHUP"),
    "SIGINT": (lambda _: signal.raise_signal(signal.SIGINT), 130, "stopped by SIGINT"),
    "closed stderr": (close_stderr, 141, ""),
    "renamed data": (lambda _: Path("data").rename("moved"), 1, "was renamed, deleted or unmounted"),
    "error within a step": (fail_in_next_step, 1, "error: out of memory"),
}


@use_default_signal_handlers()
def test_each_stop_saves_a_completed_step(train, monkeypatch, capsys):
    """One run goes through all the stops, a step at a time, and must end as an uninterrupted one."""
    arguments = ["--steps", len(STOPS) + 1, "--log_every", 100]
    for step, (stop_name, (cause_stop, exit_status, message)) in enumerate(STOPS.items(), 1):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:

            def step_then_stop(*step_arguments, run_step=Trainer.step, cause_stop=cause_stop, patch=patch):
                losses = run_step(*step_arguments)
                patch.setattr(Trainer, "step", run_step)
                cause_stop(patch)
                return losses

            patch.setattr(Trainer, "step", step_then_stop)
            train(*arguments)
        assert stop.value.code == exit_status and message in capsys.readouterr().err, stop_name
        assert list_checkpoints(Path("run"))[-1].name == f"step-{step:09}.safetensors", stop_name
        if Path("moved").exists():
            Path("moved").rename("data")
    actual, expected = train(*arguments), train(*arguments, out="uninterrupted")
    torch.testing.assert_close(load_last_state(actual), load_last_state(expected), rtol=0, atol=0)


def test_a_removed_file_is_named_with_the_flag_that_accepts_it(train, run_expecting_error):
    Path("data/train/red/corrupt.png").write_text("not an image")
    original_files = read_files(train("--steps", 1))
    Path("data/train/red/corrupt.png").unlink()
    error_line = run_expecting_error(train)
    assert "removed train/red/corrupt.png" in error_line and "--accept_changed_data" in error_line
    assert read_files(Path("run")) == original_files
    assert list_checkpoints(train("--steps", 2, "--accept_changed_data"))[-1].name == "step-000000002.safetensors"
    train("--steps", 2)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["accept_changed_data"] is False


def test_a_retained_checkpoint_loads_as_the_model_of_its_step(train, smoke_runs, task_name):
    """The run's name is not UTF-8, which safetensors' own reader refuses."""
    step = 3 if task_name == "freqencoder" else 1  # Its encoder trains from step 3 on.
    out = os.fsdecode(b"run\xe9")
    run = train("--steps", step, out=out)
    expected, (checkpoint,) = load((run / "model" / WEIGHTS_FILE_NAME).read_bytes()), list_checkpoints(run)
    train("--steps", step + 1, out=out)
    latest = load((run / "model" / WEIGHTS_FILE_NAME).read_bytes())
    assert any(not torch.equal(x, expected[key]) for key, x in latest.items())
    torch.testing.assert_close(load_file(find_model(checkpoint) / WEIGHTS_FILE_NAME), expected, rtol=0, atol=0)

    encoder_arguments = ["--encoder", checkpoint] if task_name == "inversion" else []
    command = TASKS[task_name].inference_commands[0]
    smoke_runs.run_command(task_name, command, "--out", "images", *encoder_arguments, model=checkpoint)
    assert any(Path("images").iterdir())
    tuned = train("--steps", 1, *get_init_arguments(task_name, checkpoint), out="tuned")
    assert f"> Trained for {step} steps" in (tuned / "model/README.md").read_text()


def test_a_truncated_checkpoint_falls_back_to_the_previous_one(train, capsys):
    run = train("--steps", 2, "--save_every", 1)
    expected = {key: x.clone() for key, x in load_last_state(run).items()}
    for path in (list_checkpoints(run)[-1], run / "model" / WEIGHTS_FILE_NAME):
        path.write_bytes(path.read_bytes()[:1000])
    train("--steps", 2)
    assert "resuming from step-000000001.safetensors" in capsys.readouterr().err
    torch.testing.assert_close(load_file(run / "checkpoints/step-000000002.safetensors"), expected, rtol=0, atol=0)


def test_a_run_linked_into_its_data_is_rejected_before_training(train, run_expecting_error, monkeypatch):
    monkeypatch.setattr(Trainer, "step", None)
    Path("elsewhere").mkdir()
    Path("data/run").symlink_to("../elsewhere")
    assert "--out lies inside" in run_expecting_error(train, "--preview_every", 1, out="data/run")
    assert "--out lies inside" in run_expecting_error(train, "--preview_every", 1, out="elsewhere/run")


def test_a_model_of_another_shape_is_rejected_as_init(train, task_name, run_expecting_error):
    *preset, flag, value = OTHER_SHAPES[task_name]
    arguments = [*preset, "--steps", 1, *get_init_arguments(task_name, train(*preset, "--steps", 1, out="base"))]
    error_line = run_expecting_error(train, *arguments, flag, value)
    assert f"{flag.removeprefix('--')} is {value}" in error_line and not Path("run/run.json").exists()
    train(*arguments, flag, value, *error_line.partition(": give ")[2].split())


def test_a_schedule_spans_a_new_run_and_is_unchanged_by_an_extension(train, task_name, capsys):
    first_step = 2 if task_name == "freqencoder" else 0
    for steps in (first_step + 2, first_step + 3):
        assert "schedule ends" not in capsys.readouterr().err
        run = train("--optimizer.schedule", "cosine", "--steps", steps)
        assert yaml.safe_load((run / "config.yaml").read_text())["optimizer"]["schedule_steps"] == 2
    assert f"schedule ends at step {first_step + 2} of {first_step + 3}" in capsys.readouterr().err


def test_shared_files_hold_no_absolute_path(train, task_name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    base = train("--steps", 1, out="base").absolute()
    arguments = [*get_init_arguments(task_name, base), "--steps", 1]
    run = train(*arguments, out=tmp_path / "run")
    for name in ("run.json", "config.yaml", "data_files.json", "model/README.md"):
        assert str(tmp_path) not in (run / name).read_text(), name
    assert json.loads((run / "run.json").read_text())["experiment"]["init"].startswith("base")
    TASKS[task_name].main(["train", "--config", run / "config.yaml", "--steps", 2])
    assert list_checkpoints(train(*arguments, "--steps", 3))[-1].name == "step-000000003.safetensors"


def test_a_dry_run_runs_every_phase_and_writes_nothing(train, monkeypatch):
    declared_phases, executed_phases, run_phase = set(), set(), PhaseRunner.run

    def run_step(trainer, *arguments, run_trainer_step=Trainer.step):
        declared_phases.update(phase.name for phase in trainer.task.phases)
        return run_trainer_step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", run_step)
    monkeypatch.setattr(PhaseRunner, "run", lambda *a: executed_phases.add(a[0].phase.name) or run_phase(*a))
    assert not train("--dry_run", "--preview_every", 1).exists()
    assert executed_phases and executed_phases == declared_phases
