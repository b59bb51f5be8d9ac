"""Converts input files into output files, one input at a time."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from PIL.Image import Image

from freqkit.filesystem import OutputGuard
from freqkit.inference.output_paths import resolve_output_directory
from freqkit.inference.writing import FailureCollector, ImageWriter
from freqkit.runtime import get_rank_shard

logger = logging.getLogger(__name__)


class Savable(Protocol):
    def save(self, path: Path, /) -> None: ...


def convert_files(
    guard: OutputGuard,
    outputs: Mapping[Path, Sequence[Path]],
    out: str,
    create_outputs: Callable[[Path], Sequence[Image | Savable]],
) -> None:
    """Write `create_outputs` of each input to its paths, then raise if any file failed. Ranks share the inputs.

    Args:
        guard: Has reserved the paths in `outputs`.
        outputs: The result of `assign_output_paths`.
        out: The output directory.
        create_outputs: Maps an input file to one result for each of its paths.
    """
    failures = FailureCollector(len(outputs))
    with ImageWriter(guard, failures) as writer:
        for file, paths in get_rank_shard(list(outputs.items())):
            with failures.collect_errors(file):
                for result, path in zip(create_outputs(file), paths, strict=True):
                    if isinstance(result, Image):
                        writer.save(result, path, source=file)
                    else:
                        with guard.open_output(path) as temporary_path:
                            result.save(temporary_path)
    failures.raise_if_failed()
    logger.info("the results are in %s", resolve_output_directory(out))
