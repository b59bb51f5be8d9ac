"""Defers signals that would terminate the process until the loop has saved a completed step."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from freqkit.data import STOP_SIGNALS


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield the list of the stop signals received so far. If the block succeeds, the first then takes effect.

    A second signal changes nothing: launchers follow the terminal's Ctrl-C with a signal of their own.
    """
    received_signals: list[int] = []
    deferred = filter(_should_defer, STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        signal_number: signal.signal(signal_number, lambda signal_number, _: received_signals.append(signal_number))
        for signal_number in deferred
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
    if received_signals:
        _deliver_signal(received_signals[0])


def _should_defer(signal_number: int) -> bool:
    """An ignored signal stays ignored, as `nohup` requires. Of handled signals, only SIGINT and SIGTERM stop."""
    handler = signal.getsignal(signal_number)
    return handler == signal.SIG_DFL or (callable(handler) and signal_number in (signal.SIGINT, signal.SIGTERM))


def _deliver_signal(signal_number: int) -> None:
    if callable(handler := signal.getsignal(signal_number)):
        handler(signal_number, None)  # Python's own handler of SIGINT raises KeyboardInterrupt.
    else:
        # Schedulers send SIGTERM at a job's time limit, and a job that saved has not failed.
        sys.exit(0 if signal_number == signal.SIGTERM else 128 + signal_number)
