"""Options that select a part of a source. This module imports no torch, so that --help is fast."""

from dataclasses import dataclass

ALL_SPLITS = "all"


@dataclass(frozen=True)
class SourceOptions:
    """Which part of a source to read, and how.

    Args:
        config: The configuration of a Hub data set that has several; in an LMDB with several sizes, the size.
        split: The split to read; by default, the training one. `all` reads every image of a directory or zip.
        image_column: The column of a table that holds the images; by default, its image column.
        label_column: The column of a table that holds the labels: classes, text, integers or booleans.
        label: Keep only the images with this label or in this subdirectory, such as one artist or one animal.
        streaming: Read a Hub data set or parquet files on demand, without a copy on disk.
    """

    config: str | None = None
    split: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    label: str | None = None
    streaming: bool = False


@dataclass(frozen=True)
class Request(SourceOptions):
    """The user's options, with the arguments of `open_source` that the layouts need.

    Args:
        held_out: Select the validation or test split instead of the training split.
        attributes: Read all boolean attributes, as the bits of each label.
        split_flag: The flag that sets `split`, for error messages.
        root_name: The name of the source's directory or archive, which may itself name a split.
    """

    held_out: bool = False
    attributes: bool = False
    split_flag: str = "--data_options.split"
    root_name: str = ""
