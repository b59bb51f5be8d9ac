"""The mark in each output file: its command, its settings and the digests of its inputs. See docs/formats.md."""

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from freqkit.filesystem.atomic import write_atomically, write_text
from freqkit.filesystem.output_formats import MARK_CONTAINERS
from freqkit.filesystem.paths import expand_path
from freqkit.filesystem.provenance import DIGEST_LENGTH, compute_file_digest

FORMAT_VERSION = 1
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Mark:
    """The provenance record of an output file.

    Attributes:
        command: Such as `freq-styletransfer stylize`.
        settings: JSON values, without paths.
        inputs: A digest for each input, by its role, such as `content` or `model`.
        is_modified: Whether the file has changed since the command wrote it.
    """

    command: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    is_modified: bool = field(default=False, compare=False)


def read_mark(path: str | Path) -> Mark | None:
    """Return the mark of the file at `path`, or None if it has none that this release can read.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     with write_marked(path := Path(directory, "notes.md"), Mark("demo", {"seed": 1})) as temporary_path:
        ...         _ = temporary_path.write_text("text")
        ...     read_mark(path)
        Mark(command='demo', settings={'seed': 1}, inputs={}, is_modified=False)
    """
    path = expand_path(path)
    if not path.is_file():
        return None
    try:
        checksum, text = _extract_mark(path)
        record = json.loads(text)
        if record["freqkit_mark"] != FORMAT_VERSION:
            return None
        is_modified = record["checksum"] != checksum
        return Mark(str(record["command"]), dict(record["settings"]), dict(record["inputs"]), is_modified)
    except (
        FileNotFoundError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        struct.error,
    ):
        return None


@contextmanager
def write_marked(path: Path, mark: Mark, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, then add `mark` and rename the file to `path`, as `write_atomically` does."""
    with write_atomically(path, durable) as temporary_path:
        yield temporary_path
        text = _serialize_mark(mark, compute_file_digest(temporary_path))
        if (container := MARK_CONTAINERS.get(path.suffix.lower())) is None:
            write_text(_get_sidecar_path(path), text + "\n")
        elif container.is_appended:
            with temporary_path.open("ab") as file:
                file.write(container.wrap(text.encode()))
        else:
            temporary_path.write_bytes(container.insert_mark(temporary_path.read_bytes(), text.encode()))


def _extract_mark(path: Path) -> tuple[str, bytes]:
    """Return the digest of the file without its mark, and the mark's JSON."""
    if (container := MARK_CONTAINERS.get(path.suffix.lower())) is None:
        text = _get_sidecar_path(path).read_bytes()
        return compute_file_digest(path), text
    digest = hashlib.sha256()
    with path.open("rb") as file:
        if container.is_appended:
            for _ in range(path.stat().st_size // _CHUNK_BYTES - 1):  # The mark is within the remainder.
                digest.update(file.read(_CHUNK_BYTES))
        data, text = container.extract_mark(file.read())
    digest.update(data)
    return digest.hexdigest()[:DIGEST_LENGTH], text


def _serialize_mark(mark: Mark, checksum: str) -> str:
    record = {"command": mark.command, "settings": mark.settings, "inputs": mark.inputs, "checksum": checksum}
    # The escapes keep a setting from ending an HTML comment.
    return json.dumps({"freqkit_mark": FORMAT_VERSION, **record}).replace("<", r"\u003c").replace(">", r"\u003e")


def _get_sidecar_path(path: Path) -> Path:
    """Return the hidden file that stores the mark for a format without comments or metadata, such as CSV."""
    return path.with_name(f".{path.name}.mark")
