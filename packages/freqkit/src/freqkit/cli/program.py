"""The `freqkit` program, whose commands need no model. Imports no torch until a command runs."""

import logging
from collections.abc import Sequence
from typing import Annotated, Literal

from freqkit.cli import dispatch
from freqkit.cli.command import Command
from freqkit.cli.demo import DEMO_DESCRIPTION, run_demo
from freqkit.cli.shared_flags import DemoFlags, DeviceFlags, ImageFormatName
from freqkit.config import Range
from freqkit.errors import UserError, require_extra
from freqkit.evaluation import ScoreConfig
from freqkit.filesystem import OutputGuard, compute_source_digest, expand_path

logger = logging.getLogger(__name__)

RESULT_FILE_NAME = "evaluation.json"


def score(sources: list[str], evaluation: ScoreConfig, runtime: DeviceFlags, out: str = "score") -> None:
    """Score any images against references: `freqkit score OUTPUTS REFERENCES`.

    Each is a directory, or any other data source. Prints a table, and writes it as JSON and as a report.

    Args:
        sources: The outputs, and then the references.
        out: The directory for the result and the report.
    """
    if len(sources) != 2:
        raise UserError(f"score expects 2 sources, OUTPUTS and REFERENCES, got {len(sources)}")
    require_extra("eval", "torchmetrics", "matplotlib", "jinja2")
    from freqkit.evaluation import ImageSets, reserve_report
    from freqkit.runtime import initialize_distributed, is_main_process

    (outputs, references), directory = sources, expand_path(out)
    inputs = {
        "outputs": compute_source_digest(outputs, evaluation.outputs_options),
        "references": compute_source_digest(references, evaluation.references_options),
    }
    guard = OutputGuard("freqkit score", evaluation, inputs, runtime.overwrite)
    guard.reserve_paths({directory / RESULT_FILE_NAME: {}})
    reserve_report(guard, directory)
    device = initialize_distributed(runtime.device)
    image_sets = ImageSets(outputs, references, evaluation)
    result = image_sets.score(device)
    if is_main_process():
        print(result.table())
        with guard.open_output(directory / RESULT_FILE_NAME) as temporary_path:
            result.save(temporary_path)
        logger.info("wrote %s", image_sets.write_report(result, directory, guard))


def equalize(
    images: list[str],
    gains: tuple[Annotated[float, Range(-100, 100)], ...],
    out: str,
    runtime: DeviceFlags,
    transform: Literal["gaussian", "wavelet", "fourier", "directional"] = "gaussian",
    show_bands: bool = False,
    format: ImageFormatName = "png",
) -> None:
    """Turn the frequency bands of images, or directories of them, up or down.

    Args:
        gains: The factor on the low band, and then on each of 4 octaves from coarse to fine, or of 8 directions.
        out: The directory for the results, each named IMAGE_TRANSFORM.png.
        transform: How the bands are separated. wavelet is Haar's, and directional the directional filter bank.
        show_bands: Also write the scaled bands side by side, as IMAGE_TRANSFORM_bands.png.
        format: The results' file format.
    """
    from freqkit.inference import equalize_files
    from freqkit.runtime import resolve_process_device

    guard = OutputGuard("freqkit equalize", {"gains": gains, "transform": transform}, {}, runtime.overwrite)
    equalize_files(guard, images, out, transform, gains, show_bands, format, resolve_process_device(runtime.device))


def demo(flags: DemoFlags) -> None:
    from freqkit.demo.bands import create_page

    run_demo("freqkit", COMMANDS, create_page(), flags)


COMMANDS = {
    "score": Command(score, positional="sources"),
    "equalize": Command(equalize, positional="images"),
    "demo": Command(demo, description=DEMO_DESCRIPTION),
}


def main(arguments: Sequence[str] | None = None) -> None:
    dispatch.main("freqkit", COMMANDS, arguments)
