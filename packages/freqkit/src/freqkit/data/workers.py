"""Iterators that prefetch in worker processes."""

import atexit
import gc
import itertools
import multiprocessing
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from freqkit.errors import UserError

PREFETCH_COUNT = 2  # items per worker
EXIT_TIMEOUT_SECONDS = 10
# The signals that terminals, launchers and schedulers send to stop a job. Windows has only the first two.
_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = [signal.Signals[name] for name in _STOP_SIGNAL_NAMES if hasattr(signal, name)]
_PROCESS_NAME = "freqkit-data-worker"


def iterate_round_robin[T](
    create_iterator: Callable[[int, int], Iterator[T]], worker_count: int
) -> Generator[T, None, None]:
    """Yield from each worker's `create_iterator(worker_index, worker_count)` in rotation, until one is exhausted.

    With `worker_count` 0, yield from `create_iterator(0, 1)` in this process. Workers ignore `STOP_SIGNALS`, so that a
    trainer can finish its step and save. They are killed when this generator is closed or this process dies.

    A DataLoader whose `worker_init_fn` ignores the signals is not equivalent: it stops busy workers with SIGTERM, which
    they would ignore, and it raises for a dead worker from a SIGCHLD handler, even in the middle of a checkpoint.
    """
    if worker_count == 0:
        yield from create_iterator(0, 1)
        return
    exit_if_worker()
    processes: list[BaseProcess] = []

    def kill_workers() -> None:
        for process in processes:
            process.kill()
        while processes:  # emptied, because this may run again while the interpreter is being torn down
            processes.pop().join()

    try:
        # A spawned worker receives `create_iterator` through the pipe: `Process.start` would hang on large arguments
        # if the worker exited before reading them.
        is_forking = _get_process_context().get_start_method() == "fork"
        pipes = [
            _start_worker(create_iterator if is_forking else None, worker_index, worker_count, processes)
            for worker_index in range(worker_count)
        ]
        atexit.register(kill_workers)  # multiprocessing would send SIGTERM, and then hang in `join`.
        for pipe in () if is_forking else pipes:
            with suppress(ConnectionError):  # `_receive_item` reports it.
                pipe.send(create_iterator)
        for index, (pipe, process) in enumerate(itertools.cycle(zip(pipes, processes, strict=True))):
            if isinstance(item := _receive_item(pipe, process, is_first_item=index < worker_count), StopIteration):
                return
            yield item
    finally:
        kill_workers()
        atexit.unregister(kill_workers)


def exit_if_worker() -> None:
    """Exit silently in a spawned worker that is re-running the main script: its parent reports the missing guard."""
    if multiprocessing.current_process().name == _PROCESS_NAME:
        sys.exit(1)


def _start_worker(
    create_iterator: Callable[[int, int], Iterator[Any]] | None,
    worker_index: int,
    worker_count: int,
    processes: list[BaseProcess],
) -> Connection:
    parent_connection, child_connection = multiprocessing.Pipe()
    process = _get_process_context().Process(
        target=_run_worker,
        args=(create_iterator, worker_index, worker_count, child_connection),
        name=_PROCESS_NAME,
        daemon=True,
    )
    with child_connection, _block_stop_signals():
        process.start()
        processes.append(process)
    return parent_connection


def _get_process_context() -> Any:
    """Return the default start method's context, but spawn for a fork server, which a group SIGTERM would kill."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return multiprocessing.get_context("spawn" if method == "forkserver" else method)


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Block `STOP_SIGNALS`. A child inherits the mask, which protects it until it sets them to be ignored."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    if _get_process_context().get_start_method() != "fork":
        resource_tracker.ensure_running()  # Starting it later would unblock the signals.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _receive_item(pipe: Connection, process: BaseProcess, is_first_item: bool) -> Any:
    try:
        item = pipe.recv()
    except (EOFError, OSError):
        process.join(EXIT_TIMEOUT_SECONDS)
        raise UserError(_describe_exit(process.exitcode or 0, is_first_item)) from None
    if isinstance(item, UserError | RuntimeError):
        raise item
    return item


def _describe_exit(exit_code: int, is_first_item: bool) -> str:
    if exit_code > 0 and is_first_item:
        return (
            "a data worker exited while it imported the main script: "
            'put the call under `if __name__ == "__main__":`, or set workers to 0'
        )
    if exit_code >= 0:
        return f"a data worker died with exit status {exit_code}"
    advice = "; if the system ran out of memory, try fewer --workers" if -exit_code == signal.SIGKILL else ""
    return f"a data worker died of signal {-exit_code} ({signal.strsignal(-exit_code)}){advice}"


def _run_worker(
    create_iterator: Callable[[int, int], Iterator[Any]] | None, worker_index: int, worker_count: int, pipe: Connection
) -> None:
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    create_iterator = create_iterator or pipe.recv()
    gc.freeze()  # a collection would copy every page that a forked worker shares with its parent
    item_queue: queue.Queue[Any] = queue.Queue(PREFETCH_COUNT)
    threading.Thread(target=_send_items, args=(item_queue, pipe), daemon=True).start()
    parent_monitor = threading.Thread(target=_exit_with_parent)
    parent_monitor.start()
    try:
        for item in create_iterator(worker_index, worker_count):
            item_queue.put(item)
        item_queue.put(StopIteration())
    except UserError as error:
        item_queue.put(error)
    except Exception:
        item_queue.put(RuntimeError(f"in a data worker:\n{traceback.format_exc()}"))
    parent_monitor.join()  # The sender thread may not have sent the last items yet.


def _send_items(item_queue: queue.Queue[Any], pipe: Connection) -> None:
    try:
        while True:
            pipe.send(item_queue.get())
    finally:
        os._exit(1)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)
