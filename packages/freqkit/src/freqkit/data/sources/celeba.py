"""CelebA as its authors publish it: the images, with two text files for the splits and the attributes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from freqkit.data.file_listing import FileListing
from freqkit.data.file_trees.tree_labels import MAX_STRAY_IMAGES
from freqkit.data.labels import Labels, find_name_index, get_attribute_label_names
from freqkit.data.options import ALL_SPLITS, Request
from freqkit.data.row_storage import SplitContents
from freqkit.data.sources.directory import open_image_files
from freqkit.data.sources.zip_archive import open_zip_file
from freqkit.data.splits import choose_split

_PARTITION_FILE_NAME = "list_eval_partition.txt"
_SPLITS = {"train": "0", "valid": "1", "test": "2"}


def open_celeba(listing: FileListing, request: Request) -> SplitContents | None:
    """Open the requested split. Return None if `listing` has no partition file."""
    root = next((path.parent for path in listing.marker_paths if path.name == _PARTITION_FILE_NAME), None)
    if root is None:
        return None
    prefix = "" if root == listing.root else f"{root.name}/"
    images = [name.removeprefix(prefix) for name in listing.images if name.startswith(prefix)]
    archive, all_splits = root / "img_align_celeba.zip", Request(split=ALL_SPLITS)
    is_zipped = not images or (len(images) <= MAX_STRAY_IMAGES and archive.is_file())
    contents = open_zip_file(archive, all_splits) if is_zipped else open_image_files(root, images, all_splits)
    stems = [Path(contents.store.get_name(row)).stem for row in range(len(contents.store))]
    split = choose_split(_SPLITS, request) or "train"
    partition = {Path(name).stem: part for name, part in _read_text_table(root / _PARTITION_FILE_NAME)}
    rows = np.flatnonzero([partition.get(stem) == _SPLITS[split] for stem in stems])
    labels = Labels.create_unlabeled(len(stems))
    if request.label_column is not None or request.attributes:
        _, header, *lines = _read_text_table(root / "list_attr_celeba.txt")
        attributes_by_stem = {Path(name).stem: [value == "1" for value in values] for name, *values in lines}
        if request.label_column is not None:
            column = find_name_index(request.label_column, header, "attribute")
            values = [attributes_by_stem[stem][column] if stem in attributes_by_stem else -1 for stem in stems]
            labels = Labels.from_indices(values, get_attribute_label_names(request.label_column))
        else:
            labels = Labels.from_attributes(
                header, [attributes_by_stem.get(stem, [False] * len(header)) for stem in stems]
            )
            rows = rows[[stems[row] in attributes_by_stem for row in rows]]
    return replace(contents, kind="CelebA", split=split, labels=labels, rows=rows, has_label_columns=True)


def _read_text_table(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
