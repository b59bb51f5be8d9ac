import subprocess
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from freqcore import _cache, contourlet, dfb


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(_cache, "_entries", OrderedDict())
    monkeypatch.setattr(_cache, "_captured_values", {})


def compute_finest_subband(x):
    return contourlet(x).high[0][0]


@pytest.mark.parametrize("mode", [torch.inference_mode, partial(torch.autocast, "cpu"), partial(torch.device, "meta")])
def test_cached_filters_ignore_the_callers_thread_state(mode):
    x = torch.rand(16, 16, requires_grad=True)
    with mode():
        compute_finest_subband(x.detach())
    (gradient,) = torch.autograd.grad(compute_finest_subband(x).square().sum(), x, create_graph=True)
    assert_close(gradient, torch.autograd.grad(compute_finest_subband(x.double()).square().sum(), x)[0])


def test_export_caches_no_fake_tensor():
    class Model(torch.nn.Module):
        def forward(self, x):
            return dfb(x)[0]

    x = torch.rand(2, 16, 16)
    exported = torch.export.export(Model(), (x,), strict=False).module()
    assert_close(exported(x), dfb(x.double())[0].float())
    assert_close(dfb(x)[0], exported(x))


@pytest.mark.parametrize(("limit", "value", "entry_count"), [("MAX_BYTES", 1000, 2), ("MAX_ENTRIES", 3, 3)])
def test_the_least_recently_used_entry_is_evicted(monkeypatch, limit, value, entry_count):
    monkeypatch.setattr(_cache, limit, value)
    recently_used_value = _cache.get_cached(torch.zeros, 100)
    for size in range(101, 110):
        _cache.get_cached(torch.zeros, size)
        assert _cache.get_cached(torch.zeros, 100) is recently_used_value
    assert len(_cache._entries) == entry_count


def test_values_read_during_capture_are_retained(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    value = _cache.get_cached(torch.zeros, 1)
    assert any(retained_value is value for retained_value in _cache._captured_values.values())


def test_threads_share_the_cache(monkeypatch):
    monkeypatch.setattr(_cache, "MAX_ENTRIES", 4)
    images = [torch.rand(8 + 4 * (index % 3), 8) for index in range(9)]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(compute_finest_subband, images)), [compute_finest_subband(x) for x in images])


HOST_PROGRAM = """
import sys, threading, warnings
import torch
import freqcore

def print_round_trip_result():
    x = torch.rand(18, 22)
    threading.main_thread().join()
    print(torch.allclose(freqcore.icontourlet(freqcore.contourlet(x)), x, atol=1e-4))

sys.setswitchinterval(1e-5)
filters = list(warnings.filters)
threads = [threading.Thread(target=freqcore.dwt, args=(torch.rand(8, 8), 1, "db4")) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(warnings.filters == filters)
threading.Thread(target=print_round_trip_result).start()
"""


def test_first_calls_keep_the_warning_filters_and_work_after_the_main_thread_exits():
    result = subprocess.run([sys.executable, "-c", HOST_PROGRAM], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True\nTrue\n", "")
