"""Labels of the images in a tree of files: from StyleGAN's dataset.json, or from the directories."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from freqkit.data.labels import Labels
from freqkit.data.splits import get_role
from freqkit.errors import UserError, get_first_line

Directory = tuple[str, ...]

MAX_STRAY_IMAGES = 4  # preview images beside the directories of a data set
_NUMBERED_SHARD_FILE = re.compile(r"(?<![^/])\d{5}/(img\d{8}|\d{5})\.\w+$")  # as in StyleGAN's and FFHQ's shards
_SHARD_DIRECTORY = re.compile(r"(?<![^/])\d{5}/[^/]+$")


def read_labels(
    paths: list[str],
    directories: Sequence[Directory],
    training_directories: Sequence[Directory],
    read_file: Callable[[str], bytes],
) -> Labels:
    """Return the labels of `paths`.

    Args:
        paths: The sorted images of one split.
        directories: For each path, the components of its directory that name no split.
        training_directories: For a held-out split, the training split's `directories`, which define the label indices.
        read_file: Returns the bytes of a file of the tree, or raises FileNotFoundError.
    """
    labels = _label_by_directory(directories, training_directories)
    declared_labels = _read_dataset_json(paths, read_file)
    is_sharded = _match_all_but_strays(_SHARD_DIRECTORY if declared_labels else _NUMBERED_SHARD_FILE, paths)
    if is_sharded or (declared_labels and declared_labels.names and not _is_same_partition(declared_labels, labels)):
        labels = declared_labels or Labels.create_unlabeled(len(paths))
    return replace(labels, legacy_values=_label_by_first_level(directories).values)


def get_common_prefix(directories: Collection[Directory]) -> Directory:
    pairs = zip(min(directories), max(directories), strict=False)
    return tuple(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _label_by_directory(directories: Sequence[Directory], training_directories: Sequence[Directory]) -> Labels:
    if training_directories:
        # A held-out split that lacks a class must still number the others as training did.
        parent = _find_class_parent(training_directories)
        classes, names = _get_classes(directories, parent), set(_get_classes(training_directories, parent))
        if any(classes) and set(classes) <= names | {None}:
            return Labels.from_values(classes, sorted(filter(None, names)))
    return Labels.from_values(_get_classes(directories, _find_class_parent(directories)))


def _label_by_first_level(directories: Sequence[Directory]) -> Labels:
    """Label as release 0.1 did, whose runs recorded fingerprints that cover these values."""
    return Labels.from_values(_get_classes(directories, get_common_prefix(directories)))


def _find_class_parent(directories: Sequence[Directory]) -> Directory:
    """Return the first directory with several subdirectories, or else the parent of the one that holds the images."""
    counts = Counter(directories)
    parent = get_common_prefix(counts)
    stray_count = 0
    while deeper_directories := [directory for directory in counts if len(directory) > len(parent)]:
        stray_count += counts[parent]
        prefix = get_common_prefix(deeper_directories)
        if prefix == parent or stray_count > MAX_STRAY_IMAGES or 2 * stray_count >= len(directories):
            return parent
        parent = prefix
    return parent if not parent or get_role(parent[-1]) else parent[:-1]


def _get_classes(directories: Sequence[Directory], parent: Directory) -> list[str | None]:
    depth = len(parent)
    return [parts[depth] if len(parts) > depth and parts[:depth] == parent else None for parts in directories]


def _read_dataset_json(paths: list[str], read_file: Callable[[str], bytes]) -> Labels | None:
    """Return the labels of the nearest dataset.json above the images; None if there is none in StyleGAN's format."""
    sample_path = paths[len(paths) // 2]
    parents = sample_path.split("/")[:-1]
    for depth in reversed(range(len(parents) + 1)):
        root = "".join(f"{name}/" for name in parents[:depth])
        try:
            declared_labels = dict(json.loads(read_file(f"{root}dataset.json"))["labels"] or ())
        except FileNotFoundError:
            continue
        except (ValueError, KeyError, TypeError) as error:
            if _SHARD_DIRECTORY.search(sample_path):
                raise UserError(f"{root}dataset.json has no valid list of labels ({get_first_line(error)})") from error
            continue  # another tool's file of that name
        classes = (declared_labels.get(path.removeprefix(root)) for path in paths)
        return Labels.from_values(
            [label if isinstance(label, int) else None for label in classes]
        )  # ignores label vectors
    return None


def _match_all_but_strays(pattern: re.Pattern[str], paths: list[str]) -> bool:
    stray_count = sum(pattern.search(path) is None for path in paths)
    return stray_count <= MAX_STRAY_IMAGES and 2 * stray_count < len(paths)


def _is_same_partition(first: Labels, second: Labels) -> bool:
    """Return whether both labelings group the images identically."""
    pairs = {pair for pair in zip(first.values.tolist(), second.values.tolist(), strict=True) if pair[0] >= 0}
    return len(pairs) == len(first.names) == len(second.names) == len({value for _, value in pairs} - {-1})
