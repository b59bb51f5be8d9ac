"""Isolation from torch's thread-local state."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def run_in_new_thread[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, computed without the calling thread's torch state.

    That state includes inference mode, autocast, torch.func, fake tensors, the default device and the CUDA stream.
    """
    future: Future[T] = Future()

    def set_result() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    # Not an executor: executors reject work once the main thread has exited.
    thread = threading.Thread(target=set_result, name="freqcore")
    thread.start()
    thread.join()
    return future.result()
