"""The overwrite rule, which every command's output files go through. See docs/formats.md."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from freqkit.errors import UserError, get_first_line
from freqkit.filesystem.atomic import require_writable
from freqkit.filesystem.marks import Mark, read_mark, write_marked
from freqkit.filesystem.output_formats import IMAGE_SUFFIXES, get_image_format
from freqkit.filesystem.provenance import compute_digest, compute_file_digest, redact_settings

# By role: an identifier, such as a model's fingerprint or a sample's index, or the files to compute a digest from.
InputsByRole = Mapping[str, str | Path | tuple[Path, ...]]
# Masks control a result as weights do: they are recorded and protected, but may differ when a command runs again.
CONTROL_ROLES = frozenset({"masks"})


class OutputGuard:
    """Checks one command's output paths before the work starts, and then writes each file with its mark.

    An existing file is replaced only if it is unmodified, and its mark has the same command and inputs. Under a
    launcher every process reserves all paths, so that all of them refuse together.

    Args:
        command: The name for the marks, such as `cwdiffusion sample`.
        settings: Recorded in the marks, without paths. They may differ from those of a file that is replaced.
        inputs: The inputs that all outputs share, by role.
        overwrite: Replace any file, except an input.
    """

    def __init__(
        self, command: str, settings: Any = None, inputs: InputsByRole | None = None, overwrite: bool = False
    ) -> None:
        self.overwrite = overwrite
        self._command, self._settings, self._shared_inputs = command, redact_settings(settings or {}), inputs or {}
        self._inputs_by_path: dict[Path, InputsByRole] = {}
        # Files are hashed on first use, which for a new output is on the thread that writes it.
        self._get_digest = cache(_compute_input_digest)

    def reserve_paths(self, inputs_by_path: Mapping[Path, InputsByRole]) -> None:
        """Register output paths with their own inputs. Raise `UserError` if any of them must not be written."""
        self._inputs_by_path |= inputs_by_path
        for path in inputs_by_path:
            if path.suffix.lower() in IMAGE_SUFFIXES:
                get_image_format(path)  # It raises for a format that is only read, such as HEIC.
        for directory in dict.fromkeys(path.parent for path in inputs_by_path):
            require_writable(directory)
        if not (existing_paths := [path for path in inputs_by_path if _is_occupied(path)]):
            return
        input_files = _list_files(self._shared_inputs, *inputs_by_path.values())
        input_ids = {file: _get_file_id(file) for file in input_files}
        protected_ids = set(input_ids.values()) - {None}
        for path in existing_paths:
            if _get_file_id(path) in protected_ids:
                raise UserError(f"{path} is an input and would be overwritten; choose another --out")
            # A missing input is reported when it is read, and then has no output.
            if all(input_ids[file] for file in _list_files(inputs_by_path[path])):
                self._require_replaceable(path)

    @contextmanager
    def open_output(self, path: Path, durable: bool = True) -> Iterator[Path]:
        """Yield a temporary path to write to, which becomes the reserved `path`, with its mark, on success."""
        try:
            with write_marked(path, self._create_mark(path), durable) as temporary_path:
                try:
                    yield temporary_path
                except UserError as error:
                    raise UserError(str(error).replace(str(temporary_path), str(path))) from error
                # Another program may have created the file during the work.
                if _is_occupied(path):
                    self._require_replaceable(path)
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror or get_first_line(error)}") from error

    def write_text(self, path: Path, text: str) -> None:
        """Write `text` as UTF-8 to the reserved `path`, with its mark."""
        with self.open_output(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")

    def _create_mark(self, path: Path) -> Mark:
        inputs = {**self._shared_inputs, **self._inputs_by_path[path]}
        return Mark(self._command, self._settings, {role: self._get_digest(x) for role, x in inputs.items() if x})

    def _require_replaceable(self, path: Path) -> None:
        if path.is_dir():
            raise UserError(f"the output file {path} is an existing directory; choose another --out")
        if not self.overwrite and (conflict := _describe_conflict(read_mark(path), self._create_mark(path))):
            raise UserError(f"{path} {conflict}, and would be overwritten; choose another --out, or pass --overwrite")


def _describe_conflict(existing: Mark | None, planned: Mark) -> str | None:
    if existing is None:
        return f"has no mark of `{planned.command}`"
    if existing.command != planned.command:
        return f"was written by {existing.command!r}"
    roles = sorted({*existing.inputs, *planned.inputs} - CONTROL_ROLES)
    if changed_roles := [role for role in roles if existing.inputs.get(role) != planned.inputs.get(role)]:
        return f"was made from other inputs ({', '.join(changed_roles)})"
    return "was modified after it was written" if existing.is_modified else None


def _compute_input_digest(value: str | Path | tuple[Path, ...]) -> str:
    if isinstance(value, str):
        return value
    digests = [compute_file_digest(file) for file in (value if isinstance(value, tuple) else [value])]
    return digests[0] if len(digests) == 1 else compute_digest(" ".join(digests).encode())


def _list_files(*inputs: InputsByRole) -> set[Path]:
    values = {value for inputs_by_role in inputs for value in inputs_by_role.values() if not isinstance(value, str)}
    return {file for value in values for file in (value if isinstance(value, tuple) else [value])}


def _is_occupied(path: Path) -> bool:
    """Return whether `path` has a directory entry. Unlike `os.path.lexists`, raise if its name is too long."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    return True


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which are equal across links and case variants, or None for a missing file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
