"""Inference leaves process-wide state as it found it, works in any torch mode and thread, and has bounded memory."""

import gc
import logging
import os
import platform
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch
from torch import nn

from freqkit.models import Model
from inference_calls import INFERENCE_CALLS
from task_table import INFERENCE_COMMANDS


def get_process_state():
    loggers = [logging.getLogger(name) for name in ("", "freqkit", "freq_styletransfer", "cwdiffusion")]
    return {
        "torch generator": torch.get_rng_state().tolist(),
        "numpy generator": repr(np.random.get_state()[2:]) + str(np.random.get_state()[1].tolist()),
        "python generator": random.getstate(),
        "logging": [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "torch modes": (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_default_dtype()),
        "torch backends": (torch.get_num_threads(), torch.backends.mkldnn.enabled, torch.backends.cudnn.benchmark),
    }


@pytest.mark.parametrize("name", INFERENCE_CALLS)
def test_loading_and_inference_leave_process_state_unchanged(name, monkeypatch):
    call = INFERENCE_CALLS[name]
    # Restoring the generator's state would rewind the draws that other threads made in the meantime.
    monkeypatch.setattr(torch, "set_rng_state", lambda _: pytest.fail("the global generator was rewound"))
    expected_state = get_process_state()
    call.run(call.load_model(), **({"seed": None} if call.takes_seed else {}))
    assert get_process_state() == expected_state


def test_first_calls_import_nothing_that_changes_process_state():
    script = """
import os, warnings
from inference_calls import INFERENCE_CALLS

expected_state = dict(os.environ), list(warnings.filters)
del INFERENCE_CALLS["predict"]  # Importing timm, as the attribute classifier must, sets TORCHINDUCTOR_CACHE_DIR.
for name, call in INFERENCE_CALLS.items():
    call.run(call.load_model())
    assert (dict(os.environ), list(warnings.filters)) == expected_state, name
"""
    environment = {name: value for name, value in os.environ.items() if name != "TORCHINDUCTOR_CACHE_DIR"}
    subprocess.run(
        [sys.executable, "-c", script], env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True
    )


@pytest.mark.parametrize(("task_name", "command"), INFERENCE_COMMANDS)
def test_command_leaves_process_state_unchanged(task_name, command, smoke_runs, tmp_path):
    smoke_runs.get_arguments(task_name, command)  # Trains the model.
    expected_state = get_process_state()
    smoke_runs.run_command(task_name, command, "--out", tmp_path / "out")
    assert get_process_state() == expected_state


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", INFERENCE_CALLS)
def test_result_is_independent_of_the_callers_torch_modes(name, precision):
    call = INFERENCE_CALLS[name]
    expected = call.run(call.load_model(precision))
    with torch.inference_mode():
        model = call.load_model(precision)
        results = [call.run(model)]
    results.append(call.run(model))
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        results.append(call.run(call.load_model(precision)))
    torch.testing.assert_close(results, [expected] * 3, rtol=0, atol=0)


@pytest.mark.parametrize("name", INFERENCE_CALLS)
def test_threads_share_a_model_from_its_first_call(name):
    call, barrier = INFERENCE_CALLS[name], threading.Barrier(3)
    expected, model = call.run(call.load_model("bf16")), call.load_model("bf16")

    def run_call(use_inference_mode):
        barrier.wait(60)
        with torch.inference_mode(use_inference_mode):
            return call.run(model)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run_call, [True, False, False]))
    torch.testing.assert_close(results, [expected] * 3)


@dataclass(frozen=True)
class Shape:
    width: int = 64


class PointwiseModel(Model):
    """Has a style network's activations and one oneDNN primitive for each layer, at a fraction of the arithmetic."""

    Config, architecture = Shape, "Pointwise"

    def __init__(self, config):
        super().__init__(config)
        width = config.width
        self.layers = nn.Sequential(*(nn.Conv2d(*sizes, 3) for sizes in [(3, width), (width, 3)] * 2))

    def forward(self, images):
        return self.layers(images)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the fragmentation is glibc's")
def test_memory_plateaus_over_random_sizes():
    model, size_generator, process = PointwiseModel(Shape()), random.Random(0), psutil.Process()
    initial_bytes, peak_bytes = process.memory_info().rss, 0
    for _ in range(120):
        image = torch.zeros(3, size_generator.randint(100, 300), size_generator.randint(100, 300))
        model.infer(model.forward, images=model.as_batch(image, "image"))
        peak_bytes = max(peak_bytes, process.memory_info().rss)
    assert peak_bytes - initial_bytes < 200e6
