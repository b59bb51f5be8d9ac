"""The choice of device, precision and compilation."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from torch.backends import cudnn

from freqkit.errors import UserError
from freqkit.runtime import devices
from freqkit.runtime.backend_flags import disable_tf32
from freqkit.runtime.compilation import compile_function, get_compile_error
from freqkit.runtime.devices import Runtime, resolve_process_device, resolve_runtime
from toy_gan import Generator, GeneratorConfig


@pytest.fixture
def simulate_gpu(monkeypatch):
    def simulate(capability=(9, 0), architecture=None, compile_error=None):
        monkeypatch.setattr(devices, "_find_device", torch.device)
        monkeypatch.setattr(devices, "get_compile_error", lambda device: compile_error)
        monkeypatch.setattr(torch.version, "hip", architecture and "7.0")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName=architecture))
        devices._can_compile.cache_clear()

    yield simulate
    devices._can_compile.cache_clear()


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ({}, "bf16, compiled, captured"),
        ({"capability": (7, 5)}, "fp32, compiled, captured"),
        ({"capability": (6, 1), "compile_error": "too old for Triton"}, "fp32, eager, captured"),
        ({"capability": (9, 0), "architecture": "gfx906:sramecc+"}, "fp32, compiled"),
        ({"capability": (10, 3), "architecture": "gfx1030"}, "fp32, compiled"),
        ({"capability": (9, 4), "architecture": "gfx942:sramecc+"}, "bf16, compiled"),
        ({"capability": (11, 0), "architecture": "gfx1100"}, "bf16, compiled"),
    ],
)
def test_auto_matches_the_gpu_architecture(simulate_gpu, gpu, expected):
    simulate_gpu(**gpu)
    assert str(resolve_runtime("cuda", repeats=10**6)) == f"cuda, {expected}"


def test_a_broken_compiler_is_skipped_unless_it_was_requested(simulate_gpu, caplog):
    simulate_gpu(compile_error="Python.h: No such file")
    assert not Generator(GeneratorConfig()).optimize().runtime.compile
    assert "Python.h" in caplog.text
    with pytest.raises(UserError, match=r"Python\.h.*--compile auto"):
        resolve_runtime("cuda", compile=True)


def fail_to_build(x):
    raise RuntimeError("no C++ compiler\nSet TORCH_LOGS")


@pytest.mark.parametrize(
    ("compile", "expected"),
    [(lambda f: f, "None"), (lambda f: fail_to_build, "no C++ compiler"), (lambda f: lambda x: -f(x), "not close!")],
)
def test_the_probe_runs_the_compiled_function(monkeypatch, compile, expected):
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function))
    assert str(get_compile_error.__wrapped__(torch.device("cpu"))).endswith(expected)


def test_compile_function_keeps_float32_regions_in_the_backward_pass(monkeypatch):
    def function(x, weight):
        with torch.autocast("cpu", enabled=False):
            return (x @ weight).square().sum()

    compile, gradients = torch.compile, []
    monkeypatch.setattr(torch, "compile", lambda f, **options: compile(f, backend="aot_eager", **options))
    x, weight = torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0))
    for run in (function, compile_function(function)):
        with torch.autocast("cpu", torch.bfloat16):
            loss = run(x, weight.requires_grad_())
        gradients += torch.autograd.grad(loss, weight)
    torch.testing.assert_close(*gradients)


def test_one_gpu_for_several_processes_is_rejected(simulate_gpu, monkeypatch):
    simulate_gpu()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(UserError, match="--device cuda:0 would put every process on one GPU"):
        resolve_process_device("cuda:0")


@pytest.mark.parametrize("bf16", [False, True])
def test_fp32_turns_tf32_off_and_restores_it(request, bf16):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    with Runtime(torch.device("cuda"), bf16, False, False).set_float32_precision():
        assert cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == bf16
    assert cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


def test_tf32_stays_disabled_until_the_last_thread_exits():
    entered, released = threading.Event(), threading.Event()

    def hold_override():
        with disable_tf32():
            entered.set()
            released.wait(60)

    thread = threading.Thread(target=hold_override)
    with disable_tf32():
        thread.start()
        entered.wait(60)
    allow_tf32_while_held = cudnn.allow_tf32
    released.set()
    thread.join()
    assert (allow_tf32_while_held, cudnn.allow_tf32) == (False, True)


@pytest.mark.parametrize(
    ("setting", "getter"),
    [
        ("torch.set_float32_matmul_precision('medium')", "torch.get_float32_matmul_precision()"),
        ("torch.backends.fp32_precision = 'tf32'", "torch.backends.fp32_precision"),
    ],
)
def test_tf32_is_disabled_and_restored_under_both_interfaces(setting, getter):
    script = f"""
import torch
from freqkit.runtime import disable_tf32
{setting}
backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul
get_state = lambda: [{getter}, *(backend.fp32_precision for backend in backends)]
expected = get_state()
with disable_tf32():
    assert "tf32" not in get_state()[1:]
assert get_state() == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True)
