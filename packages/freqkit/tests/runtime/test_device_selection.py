"""Resolving the device and the compile setting."""

import pytest

from freqkit.errors import UserError
from freqkit.runtime.devices import resolve_runtime


def test_auto_does_not_compile_on_a_cpu_and_a_missing_device_is_reported():
    assert not resolve_runtime("cpu", repeats=10**9).compile
    with pytest.raises(UserError, match="no device 'cuda:99'; it has cpu"):
        resolve_runtime("cuda:99")
