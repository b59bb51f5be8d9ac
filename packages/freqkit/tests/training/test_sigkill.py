"""SIGKILL at random times. FREQ_KILLS sets the number of kills."""

import os
import random
import subprocess
import sys
import time

import toy_gan
from freqkit.training.run_directory import RunDirectory
from runs import assert_same_run, wait_until


def test_a_killed_and_resumed_run_equals_an_uninterrupted_run(data, tmp_path):
    kill_count, delay_generator = int(os.environ.get("FREQ_KILLS", 4)), random.Random(0)
    run, interrupted_save_count = RunDirectory(tmp_path / "killed"), 0

    def start_training(out, steps):
        flags = ["--data", data, "--out", out, "--steps", steps, "--save_every", 3, "--padding", 2_000_000]
        return subprocess.Popen([sys.executable, toy_gan.__file__, "--device", "cpu", *map(str, flags)])

    def is_saving():
        return any(run.checkpoints.glob(".partial-*")) or any(run.model.glob(".partial-*.safetensors"))

    for kill_index in range(kill_count):
        with start_training(run.path, 10**6) as process:
            try:
                wait_until(lambda previous_step=run.saved_step: run.saved_step > previous_step, process)
                time.sleep(delay_generator.uniform(0, 0.2))
                if kill_index % 2 == 0:
                    wait_until(is_saving, process, poll_interval=0)
            finally:
                process.kill()
        interrupted_save_count += is_saving()

    steps = run.saved_step + 7
    assert start_training(run.path, steps).wait() == 0 and start_training(tmp_path / "uninterrupted", steps).wait() == 0
    assert_same_run(run.path, tmp_path / "uninterrupted")
    assert interrupted_save_count and not is_saving()
    print(f"{kill_count} kills, {interrupted_save_count} in a save, {steps} steps")
