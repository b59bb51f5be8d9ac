"""Atomic writes: a file is either replaced completely or unchanged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from freqkit.errors import UserError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path in the directory of `path`, and rename it to `path` if the block succeeds.

    With `durable`, call `fsync` before the rename, so that the file also survives a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def require_writable(directory: Path) -> None:
    """Raise `UserError` unless files can be created in `directory`, which need not exist yet. No file is created."""
    existing_ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    try:
        # Only an attempt accounts for read-only mounts, access control lists and network file systems.
        TemporaryFile(dir=existing_ancestor, prefix=PARTIAL_PREFIX).close()
    except OSError as error:
        raise UserError(f"cannot write to the directory {directory}: {str(error.strerror).lower()}") from error
