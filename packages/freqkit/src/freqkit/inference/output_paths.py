"""The output paths of each input file: unique, and within the file system's limit on name length."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from freqkit.errors import UserError
from freqkit.filesystem import DIGEST_LENGTH, compute_digest, expand_path
from freqkit.images import has_image_suffix, list_images

# File systems allow 255 bytes. The limit is the same for every suffix, so files that belong together share a stem.
MAX_STEM_BYTES = 255 - len(".safetensors")
# Maps a directory to the input files under it.
InputLister = Callable[[Path], Sequence[Path]]


def resolve_output_directory(out: str) -> Path:
    """Return the directory that `--out` names. Raise `UserError` if it is a file, or has an image's suffix."""
    directory = expand_path(out)
    if directory.is_file() or (has_image_suffix(directory.name) and not directory.is_dir()):
        raise UserError(f"--out must be a directory, and {out} names a file")
    return directory


def assign_input_names(
    inputs: Sequence[str], out: str | None = None, list_inputs: InputLister = list_images
) -> dict[Path, Path]:
    """Map each input file to a unique relative name without a suffix.

    A file in a directory keeps its relative path. Names that collide, ignoring case, get their parent directory's name
    as a prefix, and then a numeric suffix.

    Args:
        inputs: Paths of files and directories.
        out: The output directory. If it is inside an input directory, its files are excluded.
        list_inputs: Lists the input files under a directory.
    """
    names = _get_relative_names(inputs, None if out is None else resolve_output_directory(out), list_inputs)
    name_counts = Counter(str(name).casefold() for name in names.values())
    assigned_names = {name for name, count in name_counts.items() if count == 1}
    collision_counts = Counter[str]()
    for file, name in names.items():
        if name_counts[str(name).casefold()] > 1:
            prefixed_name = Path(file.resolve().parents[len(name.parts) - 1].name, name)
            candidate, key = str(prefixed_name), str(prefixed_name).casefold()
            while candidate.casefold() in assigned_names:
                collision_counts[key] += 1
                candidate = f"{prefixed_name}-{collision_counts[key] + 1}"
            names[file] = Path(candidate)
            assigned_names.add(candidate.casefold())
    return names


def assign_output_paths(
    inputs: Sequence[str], out: str, name_suffixes: Sequence[str], list_inputs: InputLister = list_images
) -> dict[Path, list[Path]]:
    """Map each input file to its paths in `out`: its name from `assign_input_names` plus each of `name_suffixes`."""
    directory, names = resolve_output_directory(out), assign_input_names(inputs, out, list_inputs)
    outputs = {
        file: [shorten_name(directory / f"{name}{suffix}") for suffix in name_suffixes] for file, name in names.items()
    }
    path_counts = Counter(str(path).casefold() for paths in outputs.values() for path in paths)
    if duplicate_paths := [path for path, count in path_counts.items() if count > 1]:
        raise UserError(f"two results have the same output path {duplicate_paths[0]}; rename one of the inputs")
    return outputs


def shorten_name(path: Path) -> Path:
    """Return `path`, with a stem longer than `MAX_STEM_BYTES` truncated and made unique by its digest."""
    stem = os.fsencode(path.stem)
    if len(stem) <= MAX_STEM_BYTES:
        return path
    prefix = stem[: MAX_STEM_BYTES - DIGEST_LENGTH - 1].decode(errors="ignore")
    return path.with_stem(f"{prefix}-{compute_digest(stem)}")


def _get_relative_names(
    inputs: Sequence[str], output_directory: Path | None, list_inputs: InputLister
) -> dict[Path, Path]:
    names = {}
    for path in map(expand_path, inputs):
        if not path.is_dir():
            names[path] = Path(path.stem)
            continue
        files = list_inputs(path)
        if output_directory and path.resolve() in output_directory.resolve().parents:  # Exclude earlier results.
            excluded_directory = path / output_directory.resolve().relative_to(path.resolve())
            files = [file for file in files if excluded_directory not in file.parents]
        if not files:
            raise UserError(f"{path} contains no {'images' if list_inputs is list_images else 'inputs'}")
        names |= {file: file.relative_to(path).with_suffix("") for file in files}
    return names
