"""Ignoring a library's warnings in one thread. `warnings.catch_warnings` replaces the filters of all threads."""

import threading
import warnings
from contextlib import suppress
from typing import Any


class ThreadWarningFilter:
    """A context manager that ignores the warnings of the modules under `package`, in the threads that are inside it.

    It is the module pattern of one entry in `warnings.filters`, from the first thread's entry to the last exit.
    """

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."
        self._entry = ("ignore", None, Warning, self, 0)
        self._lock = threading.Lock()
        self._thread_ids: list[int] = []
        self._filters: Any = []

    def match(self, module: str) -> bool:
        return threading.get_ident() in self._thread_ids and module.startswith(self._prefix)

    def __enter__(self) -> None:
        with self._lock:
            if not self._thread_ids:
                self._filters = warnings.filters
                self._filters.insert(0, self._entry)
            self._thread_ids.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread_ids.remove(threading.get_ident())
            if not self._thread_ids:
                with suppress(ValueError):  # another thread called warnings.resetwarnings
                    self._filters.remove(self._entry)
