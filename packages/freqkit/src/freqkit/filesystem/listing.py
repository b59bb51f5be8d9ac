"""Recursive directory listings, in an order that does not depend on the file system."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from freqkit.errors import UserError
from freqkit.filesystem.paths import expand_path

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths, with forward slashes, of the files in `directory` and its subdirectories.

    Hidden entries are skipped, and symbolic links are followed. An unreadable directory raises `UserError`.
    """
    try:
        return sorted(_walk_directory(directory, "", frozenset()), key=get_sort_key)
    except OSError as error:
        raise UserError(f"{error.filename}: {str(error.strerror).lower()}") from error


def list_files_by_suffix(
    directory: str | Path, suffixes: tuple[str, ...], check_content: Callable[[Path], bool] | None = None
) -> list[Path]:
    """Return the full paths of the files from `list_files` that `matches_suffix` accepts."""
    directory = expand_path(directory)
    return [
        directory / name for name in list_files(directory) if matches_suffix(directory, name, suffixes, check_content)
    ]


def matches_suffix(
    directory: Path, name: str, suffixes: tuple[str, ...], check_content: Callable[[Path], bool] | None = None
) -> bool:
    """Return whether the relative path `name` ends in one of the lower-case `suffixes`, ignoring case.

    A file without a suffix, such as one saved from a URL, matches if `check_content` accepts its full path.
    """
    if name.lower().endswith(suffixes):
        return True
    return check_content is not None and "." not in name.rpartition("/")[2] and check_content(directory / name)


def is_hidden(name: str) -> bool:
    """Return whether the path component `name` is a dotfile or an operating system's own directory."""
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES


def get_sort_key(name: str) -> str:
    """Return a key that compares relative paths component by component, in Unicode normalization form C."""
    return unicodedata.normalize("NFC", name).replace("/", "\0")


def _walk_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    resolved_path = directory.resolve()
    if any(ancestor.is_relative_to(resolved_path) for ancestor in ancestors):  # A symbolic link forms a cycle.
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if _is_directory(entry):
                yield from _walk_directory(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {resolved_path})
            elif entry.is_symlink() or entry.is_file():  # Not a pipe or socket. The reader reports a dangling link.
                yield prefix + entry.name


def _is_directory(entry: os.DirEntry[str]) -> bool:
    # `DirEntry.is_dir` raises for a link to itself.
    return Path(entry.path).is_dir() if entry.is_symlink() else entry.is_dir()
