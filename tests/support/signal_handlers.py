"""A test runner may have been started with signals ignored, as under `nohup`, and training leaves those ignored."""

import signal
from contextlib import contextmanager

from freqkit.data.workers import STOP_SIGNALS


@contextmanager
def use_default_signal_handlers():
    defaults = dict.fromkeys(STOP_SIGNALS, signal.SIG_DFL) | {signal.SIGINT: signal.default_int_handler}
    handlers = {signal_number: signal.signal(signal_number, handler) for signal_number, handler in defaults.items()}
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
