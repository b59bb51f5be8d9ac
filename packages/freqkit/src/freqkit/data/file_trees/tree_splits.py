"""Selecting a split from the relative paths in a directory or a zip archive."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from freqkit.data.file_trees.tree_labels import MAX_STRAY_IMAGES, Directory, get_common_prefix, read_labels
from freqkit.data.labels import Labels
from freqkit.data.options import ALL_SPLITS, Request
from freqkit.data.splits import Role, SplitName, choose_split, get_role, parse_split_name, select_preferred
from freqkit.errors import UserError


@dataclass(frozen=True)
class _Split:
    """`is_preferred` is false for train2014 beside train2017, which is read only by name."""

    name: str
    role: Role
    is_preferred: bool = True


@dataclass(frozen=True)
class _Location:
    """A directory's split, and its path components before and after the split's directory, which give the label.

    `is_final` marks a held-out split, which a nested split directory cannot override.
    """

    split: _Split | None
    prefix: Directory
    suffix: Directory = ()
    is_final: bool = False


def select_split_images(
    images: list[str], request: Request, read_file: Callable[[str], bytes]
) -> tuple[str | None, list[str], Labels]:
    """Return the chosen split of the sorted paths `images`, its paths and their labels.

    `read_file` returns the bytes of another file of the tree.
    """
    directories = [tuple(name.split("/")[:-1]) for name in images]
    counts = Counter(directories)
    if request.split == ALL_SPLITS:
        split, selected, training = None, {directory: directory for directory in counts}, dict[Directory, Directory]()
    else:
        split, selected, training = _select_split(counts, request)
    paths = [name for name, directory in zip(images, directories, strict=True) if directory in selected]
    components = [selected[directory] for directory in directories if directory in selected]
    training_components = [training[directory] for directory in directories if directory in training]
    return split, paths, read_labels(paths, components, training_components, read_file)


def _select_split(
    counts: Counter[Directory], request: Request
) -> tuple[str | None, dict[Directory, Directory], dict[Directory, Directory]]:
    """Return the split's name, then the label components of its directories and of the training split's."""
    locations = _locate_directories(counts, is_root_split=get_role(request.root_name) is not None)
    locations = _resolve_unsplit(locations, counts, request)
    splits = {location.split for location in locations.values() if location.split}
    by_name: defaultdict[str, set[_Split]] = defaultdict(set)
    for role in Role:  # cats/val and dogs/validation are one split
        if preferred := {split for split in splits if split.role is role and split.is_preferred}:
            by_name[next(iter(preferred)).name if len(preferred) == 1 else role.value] = preferred
    if request.split is not None:
        by_name |= {split.name: {split} for split in splits if split.name not in by_name}
    if (name := choose_split(by_name, request)) is None:
        return None, {directory: directory for directory in counts}, {}
    depth = len(get_common_prefix([location.prefix for location in locations.values() if location.split]))

    def get_label_components(selected: Collection[_Split]) -> dict[Directory, Directory]:
        return {
            key: location.prefix[depth:] + location.suffix
            for key, location in locations.items()
            if location.split in selected
        }

    training = {split for split in splits if split.role is Role.TRAIN and split.is_preferred}
    is_held_out = all(split.role.is_held_out for split in by_name[name])
    return name, get_label_components(by_name[name]), get_label_components(training) if is_held_out else {}


def _locate_directories(directories: Collection[Directory], is_root_split: bool) -> dict[Directory, _Location]:
    children: defaultdict[Directory, set[str]] = defaultdict(set)
    for directory in directories:
        for depth, name in enumerate(directory):
            children[directory[:depth]].add(name)
    # A directory that holds every training split only wraps the data set, even if it is called dev or test.
    training_parents = [parent for parent, names in children.items() if any(map(_mentions_training, names))]
    wrapper = get_common_prefix(training_parents or [()])
    locations = {Directory(): _Location(None, ())}
    for parent in sorted(children, key=len):
        outer = locations[parent]
        names = _find_split_directories(children[parent], is_root_split or outer.split is not None)
        for name, location in _enter_splits(outer, names).items():
            is_wrapper = wrapper[: len(parent) + 1] == (*parent, name)
            is_final = outer.is_final or (names[name].role.is_held_out and not is_wrapper)
            locations[*parent, name] = replace(location, is_final=is_final)
        for name in children[parent] - names.keys():
            inner = replace(outer, suffix=(*outer.suffix, name)) if outer.split else _Location(None, (*parent, name))
            locations[*parent, name] = inner
    return {directory: locations[directory] for directory in directories}


def _enter_splits(outer: _Location, names: Mapping[str, SplitName]) -> dict[str, _Location]:
    """Return the location of each of the sibling split directories `names`, whose parent is at `outer`."""
    if not names:
        return {}
    groups = [select_preferred([name for name in names if names[name].role is role]) for role in Role]
    preferred = set(chain.from_iterable(groups)) if outer.split is None or outer.split.is_preferred else set()
    # Qualifiers are labels where they tell the directories of one role apart: cats_train and dogs_train.
    are_labels = any(len({names[name].qualifier for name in group}) > 1 for group in groups)
    locations = {}
    for name, parsed in names.items():
        repeats_outer = outer.split is not None and outer.split.role is parsed.role and len(names) == 1
        split = outer.split if outer.is_final or repeats_outer else _Split(name, parsed.role, name in preferred)
        label = (parsed.qualifier,) if are_labels and parsed.qualifier else ()
        locations[name] = _Location(split, outer.prefix, outer.suffix + label)
    return locations


def _mentions_training(name: str) -> bool:
    return (parsed := parse_split_name(name)) is not None and parsed.role is Role.TRAIN


def _find_split_directories(siblings: Collection[str], is_inside_split: bool) -> dict[str, SplitName]:
    """Return the `siblings` that are splits. A qualified name needs a counterpart: seg_train beside seg_test."""
    parsed = {name: split_name for name in siblings if (split_name := parse_split_name(name))}
    training = {name.qualifier for name in parsed.values() if name.role is Role.TRAIN}
    held_out = {name.qualifier for name in parsed.values() if name.role.is_held_out}
    has_counterparts = training & held_out or (training and held_out and len(parsed) == len(siblings))
    # A single letter is CycleGAN's domain: trainA, train_B.
    splits = {name: split for name, split in parsed.items() if has_counterparts or len(split.qualifier) <= 1}
    roles = {split.role for split in splits.values()}
    is_class = roles == {Role.TRAIN} and is_inside_split and len(splits) < len(siblings)  # as in CIFAR-100
    return {} if is_class or roles == {Role.UNLABELED} else splits


def _resolve_unsplit(
    locations: dict[Directory, _Location], counts: Counter[Directory], request: Request
) -> dict[Directory, _Location]:
    """Exclude the images that are outside all splits, or assign them to the training split."""
    roles: defaultdict[Directory, set[Role]] = defaultdict(set)
    for location in locations.values():
        if location.split:
            roles[location.prefix].add(location.split.role)
    complete_parents = {
        parent for parent, parent_roles in roles.items() if Role.TRAIN in parent_roles and len(parent_roles) > 1
    }
    # Siblings of a training split and its held-out counterpart are excluded, even masks/train or backup/train.
    locations = {
        directory: location
        for directory, location in locations.items()
        if not any(
            location.prefix[:depth] in complete_parents
            for depth in range(len(location.prefix) + (location.split is None))
        )
    }
    unsplit = [directory for directory, location in locations.items() if not location.split]
    if not roles or not unsplit:
        return locations
    count = sum(counts[directory] for directory in unsplit)
    ancestors = {parent[:depth] for parent in roles for depth in range(len(parent) + 1)}
    split_count = sum(counts[directory] for directory, location in locations.items() if location.split)
    all_roles = set(chain.from_iterable(roles.values()))
    max_stray_count = MAX_STRAY_IMAGES if Role.TRAIN in all_roles and ancestors.issuperset(unsplit) else 1
    if count < split_count and count <= max_stray_count:
        return locations
    if Role.TRAIN not in all_roles:
        remainder = _Split(Role.TRAIN.value, Role.TRAIN)
        return locations | {directory: _Location(remainder, directory) for directory in unsplit}
    has_held_out = any(role.is_held_out for role in all_roles)
    if request.split is None and not (request.held_out and has_held_out):
        if not has_held_out and get_common_prefix([*roles, *set(unsplit) - ancestors]) not in roles:
            # As in vehicles/train beside animals/: nothing is held out, and train is below the level of the labels.
            return {directory: _Location(None, directory) for directory in locations}
        example = "/".join(unsplit[0]) or "."
        raise UserError(
            f"unclear layout: the source has a training split, and {count:,} image(s) outside any split, "
            f"as in {example!r}; set {request.split_flag} to train to read only that split, "
            f"or to {ALL_SPLITS} to read every image"
        )
    return locations
