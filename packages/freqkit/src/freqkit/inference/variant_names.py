"""File name components for the variants of an output that are each derived from an input file, such as a style."""

from collections.abc import Mapping
from pathlib import Path


def get_variant_names(input_names: Mapping[Path, Path]) -> list[str]:
    """Return each name from `assign_input_names` as one path component.

    Two results can be equal, as for `a/b` and `a-b`. `assign_output_paths` rejects the output paths that then collide.
    """
    return ["-".join(name.parts) for name in input_names.values()]
