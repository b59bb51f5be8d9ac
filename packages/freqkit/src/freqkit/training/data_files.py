"""The files of a run's sources: which of them changed, and whether the run would write among them."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from freqkit.config import TrainConfig
from freqkit.data import DirectoryStore, IndexedSource, Source
from freqkit.errors import UserError
from freqkit.filesystem import expand_path, is_hidden, write_text
from freqkit.training.run_directory import RunDirectory
from freqkit.training.task import Task

MAX_NAMED_FILES = 3


def get_sources(config: TrainConfig, task: Task) -> dict[str, Source]:
    """Return each source by its flag name."""
    return {name: feed.source for name, feed in task.feeds.items() if hasattr(config, name)}


def write_file_lists(path: Path, sources: Mapping[str, Source]) -> None:
    """Write the name and size of each file of `sources` to `path`, as JSON."""
    file_lists = {name: sizes for name, source in sources.items() if (sizes := _get_file_sizes(source))}
    write_text(path, json.dumps(file_lists, indent=0) + "\n")


def describe_changes(path: Path, name: str, source: Source) -> str:
    """Describe how `source` differs from the list that `write_file_lists` wrote for `name`."""
    old_sizes, new_sizes = {}, _get_file_sizes(source)
    with suppress(OSError, ValueError, KeyError):  # Release 0.1 wrote no list.
        old_sizes = json.loads(path.read_bytes())[name]
    if not old_sizes or not new_sizes:
        return f"it is now {source.describe()}"
    changes = {
        "removed": [file for file in old_sizes if file not in new_sizes],
        "added": [file for file in new_sizes if file not in old_sizes],
        "modified": [file for file in new_sizes if old_sizes.get(file, new_sizes[file]) != new_sizes[file]],
    }
    descriptions = [
        f"{change} {', '.join(files[:MAX_NAMED_FILES])}"
        + (f" and {len(files) - MAX_NAMED_FILES:,} more" if len(files) > MAX_NAMED_FILES else "")
        for change, files in changes.items()
        if files
    ]
    return "; ".join(descriptions) or "the files have the same names and sizes, but other contents or labels"


def require_outside_sources(run: RunDirectory, config: TrainConfig, task: Task) -> None:
    """Raise `UserError` if `run` lies inside a source directory, also through a symbolic link in either of them."""
    for name in get_sources(config, task):
        root = expand_path(getattr(config, name)).resolve()
        link_targets = _find_link_targets(root, root, set()) if config.preview_every and root.is_dir() else ()
        if run.path.resolve().is_relative_to(root) or any(map(run.samples.resolve().is_relative_to, link_targets)):
            raise UserError(f"--out lies inside --{name}, so its sample grids would become training data")


def _find_link_targets(directory: Path, root: Path, visited: set[Path]) -> Iterator[Path]:
    with os.scandir(directory) as entries:
        children = [entry for entry in entries if not is_hidden(entry.name) and (entry.is_symlink() or entry.is_dir())]
    for entry in children:
        if not entry.is_symlink():
            yield from _find_link_targets(Path(entry.path), root, visited)
        elif not (link := Path(entry.path)).is_file():
            target = Path(os.path.realpath(link))
            if target not in visited and not root.is_relative_to(target):  # The listing skips a link to an ancestor.
                visited.add(target)
                yield target
                if target.is_dir():
                    yield from _find_link_targets(target, root, visited)


def _get_file_sizes(source: Source) -> dict[str, int | None]:
    """Return the size of each file by its relative name. It is empty unless `source` is a directory of images."""
    if not isinstance(source, IndexedSource) or not isinstance(store := source.store, DirectoryStore):
        return {}
    sizes: dict[str, int | None] = dict.fromkeys(store.names)
    for name in store.names:
        with suppress(OSError):
            sizes[name] = (store.root / name).stat().st_size
    return sizes
