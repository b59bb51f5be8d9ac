"""Read-only directories, also for tests that run as root."""

import ctypes
import os
from contextlib import contextmanager

CAPABILITY_VERSION = 0x20080522
CAP_DAC_OVERRIDE = 1


@contextmanager
def make_read_only(directory):
    """Remove the write permission from `directory` for the duration of the block."""
    mode = directory.stat().st_mode
    directory.chmod(0o555)
    try:
        with enforce_mode_bits():
            yield directory
    finally:
        directory.chmod(mode)


@contextmanager
def enforce_mode_bits():
    """Drop the Linux capability with which root ignores mode bits, in this thread and in those that it starts."""
    if os.geteuid() != 0:
        yield
        return
    libc, header, capabilities = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(CAPABILITY_VERSION), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    effective_set = capabilities[0]
    capabilities[0] &= ~(1 << CAP_DAC_OVERRIDE)
    assert libc.capset(header, capabilities) == 0
    try:
        yield
    finally:
        capabilities[0] = effective_set
        assert libc.capset(header, capabilities) == 0
