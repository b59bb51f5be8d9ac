"""Parquet files, including a cloned Hub repository.

`datasets` and `pyarrow` are imported inside the functions, so that the other layouts open without them.
"""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from freqkit.data.file_listing import FileListing
from freqkit.data.file_trees.tree_labels import MAX_STRAY_IMAGES, get_common_prefix
from freqkit.data.options import Request
from freqkit.data.source_types import Source
from freqkit.data.splits import choose_split, find_split_word, get_role
from freqkit.errors import UserError

MIN_PROGRESS_BAR_BYTES = 2**30


def open_parquet(listing: FileListing, request: Request) -> Source | None:
    """Open the requested split. Return None if there is no parquet file, or only metadata beside image files."""
    files = [file for file in listing.files if file.lower().endswith(".parquet")]
    if not files or _is_metadata(listing.root / files[0], len(listing.images)):
        return None
    import datasets
    import pyarrow.parquet as pq

    from freqkit.data.tables.table_source import create_table_source

    files_by_split = _group_files_by_split(listing.root, files, request)
    split = choose_split(set(filter(None, files_by_split)), request)
    paths = [Path(path) for path in files_by_split[split]]
    for path in paths:
        _has_image_column(path)  # Its error names a damaged file, unlike that of `datasets`.
    row_count = sum(pq.read_metadata(path).num_rows for path in paths)
    if row_count == 0:
        raise UserError("no images found")
    dataset_class = datasets.IterableDataset if request.streaming else datasets.Dataset
    is_small = sum(path.stat().st_size for path in paths) < MIN_PROGRESS_BAR_BYTES
    with _disable_progress_bars() if is_small else nullcontext():
        dataset = dataset_class.from_parquet([glob.escape(str(path)) for path in paths])
    return create_table_source(listing.name, "parquet", split, dataset, row_count, request)


def _is_metadata(path: Path, image_file_count: int) -> bool:
    try:
        return image_file_count > 0 and not _has_image_column(path)
    except UserError:  # Ignore a damaged file only if the image files are too many to be previews.
        return image_file_count > MAX_STRAY_IMAGES


def _has_image_column(path: Path) -> bool:
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    from freqkit.data.tables.columns import find_image_columns

    try:
        return bool(find_image_columns(datasets.Features.from_arrow_schema(pq.read_schema(path))))
    except pa.ArrowInvalid as error:
        raise UserError(f"{path.name} is truncated, or is not a parquet file") from error


def _group_files_by_split(root: Path, files: list[str], request: Request) -> dict[str | None, list[str]]:
    """Group `files` as the card of a cloned Hub repository declares, or else by the splits in their paths."""
    import datasets

    card_path = root / "README.md"
    if len(files) > 1 and card_path.is_file() and b"\nconfigs:" in card_path.read_bytes():
        declared = datasets.load_dataset_builder(str(root), request.config).config.data_files
        return {str(split): list(paths) for split, paths in declared.items()}
    groups: dict[str | None, list[str]] = {}
    depth = len(get_common_prefix([Path(file).parent.parts for file in files]))
    for file in files:
        # `datasets` names a single split train, so test/train-00000-of-00001.parquet is held out.
        held_out = (name for name in Path(file).parent.parts[depth:] if (role := get_role(name)) and role.is_held_out)
        groups.setdefault(next(held_out, None) or find_split_word(file), []).append(str(root / file))
    if None in groups and "train" not in groups:  # photos.parquet beside test.parquet is the training split
        groups["train" if len(groups) > 1 else None] = groups.pop(None)
    return groups


@contextmanager
def _disable_progress_bars() -> Iterator[None]:
    import datasets

    were_enabled = not datasets.are_progress_bars_disabled()
    if were_enabled:
        datasets.disable_progress_bars()
    try:
        yield
    finally:
        if were_enabled:
            datasets.enable_progress_bars()
