"""The progress bar of all commands."""

import sys
from typing import NoReturn

from tqdm.auto import tqdm


def create_progress_bar(total: int, unit: str, initial: int = 0, visible: bool = True) -> "tqdm[NoReturn]":
    """Return a bar on stderr that counts from `initial` to `total`, with the estimated remaining time."""
    # Without a terminal, updates are infrequent to keep logs short. `accelerate launch` pipes only stderr.
    interval = 0.2 if sys.stderr.isatty() or sys.stdout.isatty() else 10
    return tqdm(total=total, unit=unit, initial=initial, disable=not visible, mininterval=interval, dynamic_ncols=True)
