"""Self-checks and fallbacks, with substitute kernels that run on a CPU."""

import contextlib
import warnings
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

import freqcore as fc
from freqcore import _cache, _launcher
from freqcore.plain.distances import compute_plain_distances
from freqcore.plain.filters import compute_plain_product
from freqcore.plain.haar import analyse_plain, synthesise_plain

CPU = torch.device("cpu")
OPERATIONS = {
    "haar_analysis": fc.dwt,
    "haar_synthesis": fc.dwt,  # In the backward pass.
    "banded_product": partial(fc.laplacian_pyramid, levels=1),
    "spectral_product": fc.dfb,
    "wdig_forward": lambda x: fc.WDIGLoss()(x, x.detach().flip(-1), 2 * x),
    "wdig_backward": lambda x: fc.WDIGLoss()(x, x.detach().flip(-1), 2 * x),
}


def compute_distances(image, source, options, scales):
    """Save the difference, a format that the non-Triton backward pass cannot read."""
    return compute_plain_distances(options, image.double(), source.double()).float(), [image - source]


@torch.enable_grad()
def compute_gradient(image, weights, options, scales, signs):
    difference = signs[0].double().requires_grad_()
    return torch.autograd.grad((compute_plain_distances(options, difference, 0) * weights).sum(), difference)[0].float()


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    module = SimpleNamespace(
        haar_analysis=analyse_plain,
        haar_synthesis=synthesise_plain,
        banded_product=lambda x, *arguments: compute_plain_product(*arguments, x),
        spectral_product=lambda matrix, spectra: torch.einsum("mkhw,knhw->mnhw", matrix, spectra),
        wdig_forward=compute_distances,
        wdig_backward=compute_gradient,
    )
    monkeypatch.setattr(_launcher, "_modules", {CPU: module})
    monkeypatch.setattr(_launcher, "_verified_kernels", {})
    monkeypatch.setattr(_launcher, "_failed_kernels", set())
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        yield module


def assert_matches_float64(operation):
    x, results = torch.randn(1, 3, 20, 24), []
    for image in (x.clone().requires_grad_(), x.double().requires_grad_()):
        outputs = tree_leaves(operation(image))
        results.append([*outputs, *torch.autograd.grad(sum(y.sin().sum() for y in outputs), image)])
    assert_close(*results, atol=1e-4, rtol=1e-4, check_dtype=False)


def count_calls(kernels):
    call_counts = Counter()
    for name, kernel in list(vars(kernels).items()):
        setattr(kernels, name, lambda *arguments, n=name, k=kernel: call_counts.update([n]) or k(*arguments))
    return call_counts


def raise_build_error(*arguments):
    raise RuntimeError("at 3:4:\n    source listing\nptxas exited with status 1")


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_correct_kernel_is_checked_once(kernels, name):
    call_counts = count_calls(kernels)
    counts = []
    for _ in range(3):
        assert_matches_float64(OPERATIONS[name])
        counts.append(call_counts.pop(name))
    assert counts[0] > counts[1] == counts[2] > 0


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_an_incorrect_kernel_falls_back(kernels, name, factor):
    kernel = getattr(kernels, name)
    setattr(kernels, name, lambda *arguments: tree_map(lambda y: factor * y, kernel(*arguments)))
    with pytest.warns(RuntimeWarning, match=f"{name} failed on cpu.*differs from the plain definition") as records:
        assert_matches_float64(OPERATIONS[name])
    assert len(records) == 1
    assert_matches_float64(OPERATIONS[name])


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("successful_call_count", [0, 1])  # With 1, the self-check passes and the real launch fails.
def test_a_kernel_that_fails_to_build_falls_back(kernels, name, successful_call_count):
    implementations = iter([getattr(kernels, name)] * successful_call_count)
    setattr(kernels, name, lambda *arguments: next(implementations, raise_build_error)(*arguments))
    with pytest.warns(RuntimeWarning, match=rf"^freqcore: .* {name} failed .* exited with status 1\)$") as records:
        assert_matches_float64(OPERATIONS[name])
    assert len(records) == 1
    assert_matches_float64(OPERATIONS[name])


def test_out_of_memory_does_not_disable_a_kernel(kernels):
    def raise_out_of_memory(x):
        raise torch.OutOfMemoryError

    kernels.haar_analysis = raise_out_of_memory
    with pytest.raises(torch.OutOfMemoryError):
        fc.dwt(torch.rand(4, 4))
    assert not _launcher._failed_kernels


@pytest.mark.parametrize(
    "create_context",
    [contextlib.nullcontext, torch.inference_mode, partial(torch.autocast, "cpu"), partial(torch.device, "meta")],
)
def test_self_checks_ignore_thread_state_and_keep_the_random_stream(create_context):
    x = torch.rand(1, 3, 8, 8)
    random_state = torch.get_rng_state()
    with create_context():
        for operation in OPERATIONS.values():
            operation(x)
    assert torch.equal(torch.get_rng_state(), random_state)
    # The backward kernels are neither compiled nor checked.
    assert {key[0] for key in _launcher._verified_kernels} == {
        "haar_analysis",
        "banded_product",
        "spectral_product",
        "wdig_forward",
    }


def test_concurrent_first_calls_share_one_check(kernels):
    call_counts = count_calls(kernels)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fc.dwt, torch.rand(4, 8, 8)))
    assert call_counts == {"haar_analysis": 5}


def test_a_capture_runs_no_check_and_no_unchecked_kernel(kernels, monkeypatch):
    call_counts = count_calls(kernels)
    monkeypatch.setattr(_cache, "_entries", OrderedDict())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    for name in ("haar_analysis", "banded_product", "wdig_forward"):
        assert_matches_float64(OPERATIONS[name])
    assert_matches_float64(partial(fc.gaussian_blur, padding="zeros"))
    assert not call_counts
    assert not _cache._entries  # Building an entry copies it to the device.


@pytest.mark.parametrize(
    ("capability", "hip_version", "disable_value"), [((7, 5), None, ""), ((9, 4), "7.0", ""), ((9, 0), None, "1")]
)
def test_old_gpus_rocm_and_the_disable_variable_load_no_kernels(monkeypatch, capability, hip_version, disable_value):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "hip", hip_version)
    monkeypatch.setenv("FREQCORE_DISABLE_KERNELS", disable_value)
    assert _launcher._load_kernels(torch.device("cuda", 0)) is None


def test_a_triton_that_fails_to_initialize_is_reported_once(monkeypatch):
    monkeypatch.delenv("FREQCORE_DISABLE_KERNELS", raising=False)
    monkeypatch.setattr(_launcher, "_modules", {})
    monkeypatch.setattr(_launcher, "_supports_kernels", lambda device: True)
    monkeypatch.setitem(vars(fc), "kernels", SimpleNamespace(initialize_driver=raise_build_error))
    with pytest.warns(RuntimeWarning, match="Triton failed to initialize") as records:
        assert_matches_float64(fc.wbct)
    assert len(records) == 1
