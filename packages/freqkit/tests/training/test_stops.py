"""Checkpoints after signals and errors, and the host program's state after training."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
import torch
from accelerate import PartialState

import toy_gan
from freqkit.data.workers import STOP_SIGNALS
from freqkit.errors import UserError
from freqkit.training.optimizers.adam import FusedAdam
from freqkit.training.run_directory import RunDirectory
from freqkit.training.task import Preview
from runs import assert_same_run, find_free_port, list_checkpoints, write_images
from signal_handlers import use_default_signal_handlers


def create_build(step, action):
    """Return a `build` whose last phase calls `action` after its forward pass in this launch's `step`-th step."""

    def build(config, device):
        task, steps = toy_gan.create_task(config, device), iter(range(1, 10**6))
        *other_phases, last_phase = task.phases

        def compute_losses(batch):
            losses = last_phase.losses(batch)
            if next(steps) == step:
                action()
            return losses

        return replace(task, phases=[*other_phases, replace(last_phase, losses=compute_losses)])

    return build


@pytest.mark.parametrize("signal_number", STOP_SIGNALS)
@use_default_signal_handlers()
def test_a_signal_saves_and_then_ends_the_program(train, tmp_path, signal_number):
    handlers = [signal.getsignal(other) for other in STOP_SIGNALS]
    with pytest.raises(KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit) as stop:
        [train(name, create_build(3, lambda: signal.raise_signal(signal_number))) for name in ("first", "second")]
    assert stop.value.args == {signal.SIGINT: (), signal.SIGTERM: (0,)}.get(signal_number, (128 + signal_number,))
    assert RunDirectory(tmp_path / "first").saved_step == 3 and not (tmp_path / "second").exists()
    assert [signal.getsignal(other) for other in STOP_SIGNALS] == handlers
    assert_same_run(train("first"), train("uninterrupted"))


@use_default_signal_handlers()
def test_the_hosts_signal_handlers_keep_their_effect(train):
    received = []
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for signal_number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(signal_number, lambda signal_number, _: received.append(signal_number))
    for signal_number, saved_step in [(signal.SIGHUP, 8), (signal.SIGUSR1, 8), (signal.SIGTERM, 3)]:
        run = train(
            signal_number.name, create_build(3, lambda signal_number=signal_number: signal.raise_signal(signal_number))
        )
        assert RunDirectory(run).saved_step == saved_step
    assert received == [signal.SIGUSR1, signal.SIGTERM]


def test_an_error_within_a_step_saves_the_step_before(train, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(build=create_build(4, lambda: 1 / 0))
    assert_same_run(tmp_path / "run", train("expected", steps=3))


def test_a_partial_update_that_cannot_be_undone_is_not_saved(train, tmp_path, monkeypatch, caplog):
    with pytest.raises(TypeError):
        train(build=create_build(4, lambda: monkeypatch.setattr(FusedAdam, "step", None)), save_every=2)
    assert RunDirectory(tmp_path / "run").saved_step == 2 and "after step 2 are not saved" in caplog.text


def test_a_failed_preview_between_checkpoints_saves(train, tmp_path):
    def build(config, device):
        return replace(toy_gan.create_task(config, device), preview=Preview(lambda *_: 1 / 0))

    with pytest.raises(ZeroDivisionError):
        train(build=build, preview_every=3)
    assert RunDirectory(tmp_path / "run").saved_step == 3


def test_a_renamed_run_directory_loses_no_step(train, tmp_path):
    with pytest.raises(FileNotFoundError):
        train(build=create_build(3, lambda: (tmp_path / "run").rename(tmp_path / "renamed")))
    assert RunDirectory(tmp_path / "run").saved_step == 3 and RunDirectory(train()).saved_step == 8


def test_a_killed_worker_saves_and_is_named(train, tmp_path):
    data = write_images(tmp_path / "data", count=400, side_length=12)  # Fewer would soon be cached in memory.
    build = create_build(2, lambda: multiprocessing.active_children()[0].kill())
    with pytest.raises(UserError, match="worker died of signal 9"):
        train(build=build, data=data, workers=1, steps=100)
    step = RunDirectory(tmp_path / "run").saved_step
    assert_same_run(tmp_path / "run", train("expected", data=data, steps=step))


def test_a_script_without_a_main_guard_gets_one_error_that_names_it(tmp_path):
    data = tmp_path / "data"
    write_images(data, count=1)
    for index in range(500):  # The list of names is larger than a pipe's buffer.
        os.link(data / "0.png", data / f"{index:0200}.png")
    script = tmp_path / "script.py"
    script.write_text("import toy_gan\ntoy_gan.main('--data data --out run --workers 1 --device cpu'.split())")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, timeout=240)
    assert result.returncode == 1 and b'__name__ == "__main__"' in result.stderr
    assert result.stderr.count(b"error") == 1 and b"Traceback" not in result.stderr


def test_an_error_in_the_second_process_saves_and_ends_both(data, tmp_path):
    """The second process fails in the data of step 4, and after resuming within step 6."""
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port()), "WORLD_SIZE": "2"}
    environment |= {"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, data, tmp_path]
    processes = [subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(240) for process in processes] == [1, 1]
    finally:
        for process in processes:
            process.kill()
    assert [path.name for path in list_checkpoints(tmp_path)] == [f"step-{step:09}.safetensors" for step in (3, 5)]


def test_training_preserves_process_wide_state(train, monkeypatch):
    monkeypatch.setattr(PartialState, "_shared_state", {})
    train("warm-up", steps=1)  # tqdm starts one thread for the whole process.
    generator_state, threads, environment = torch.get_rng_state(), set(threading.enumerate()), dict(os.environ)
    with torch.inference_mode():
        train(trackers=("tensorboard",), evaluate_every=4)
        assert torch.is_inference_mode_enabled()
    assert torch.equal(torch.get_rng_state(), generator_state) and not PartialState._shared_state
    assert set(threading.enumerate()) <= threads and dict(os.environ) == environment


if __name__ == "__main__":
    from itertools import islice

    from freqkit.training import run as training_run

    def fail_after_three_batches(*arguments, iterate_feed_batches=training_run.iterate_feed_batches):
        yield from islice(iterate_feed_batches(*arguments), 3)
        raise UserError("the second process has no data")

    config = toy_gan.Config(data=sys.argv[1], out=sys.argv[2], device="cpu")
    is_second = os.environ["RANK"] == "1"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="second process has no data"):
        if is_second:
            patch.setattr(training_run, "iterate_feed_batches", fail_after_three_batches)
        toy_gan.fit(config, toy_gan.create_task)
    toy_gan.fit(config, create_build(3, lambda: is_second and 1 / 0))
