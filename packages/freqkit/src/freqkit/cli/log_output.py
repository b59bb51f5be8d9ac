"""Prints log records to stderr while a command runs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.contrib.logging import logging_redirect_tqdm

from freqkit.runtime import is_main_process


def escape_surrogates(message: str) -> str:
    """Escape the surrogates of file names that are not UTF-8, which a replaced `sys.stderr` may refuse."""
    return message.encode(errors="backslashreplace").decode()


class _LevelPrefixFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return prefix + escape_surrogates(record.getMessage())


@contextmanager
def print_log_records(*packages: str) -> Iterator[None]:
    """Print the records of `packages` above any progress bar: from INFO in the main process, else from WARNING."""
    loggers, handler = [logging.getLogger(name) for name in dict.fromkeys(packages)], logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LevelPrefixFormatter())
    previous_states = [(logger.level, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.INFO if is_main_process() else logging.WARNING)
        logger.addHandler(handler)
        logger.propagate = False
    try:
        with logging_redirect_tqdm(loggers):
            yield
    finally:
        for logger, (level, propagate) in zip(loggers, previous_states, strict=True):
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate
