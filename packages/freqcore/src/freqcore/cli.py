"""The `freqcore` command. It imports torch only after parsing the arguments, so that `--help` is fast."""

from __future__ import annotations

import argparse
import inspect
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import freqcore
from freqcore import _output_file

if TYPE_CHECKING:
    from torch import Tensor

TRANSFORMS = ("gaussian", "fft", "dwt", "pyramid", "dfb", "contourlet", "wbct", "nsct")
MAX_SCALE_COUNT = 6
MAX_CUTOFF_COUNT = 16


def _compute_gaussian_bands(x: Tensor, sigma: float = 3.5) -> dict[str, Tensor]:
    low, high = freqcore.gaussian_split(x[None], sigma=sigma)
    return {"low": low[0], "high": high[0]}


def _compute_fft_bands(x: Tensor, cutoff: Sequence[float] = (10, 40), shape: str = "round") -> dict[str, Tensor]:
    if len(cutoff) > MAX_CUTOFF_COUNT:
        raise ValueError(f"--cutoff takes at most {MAX_CUTOFF_COUNT} values, got {len(cutoff)}")
    edges = sorted(set(cutoff))
    bands = {f"to {edges[0]:g}": freqcore.fft_filter(x, edges[0], "low", shape)}
    for inner, outer in itertools.pairwise(edges):
        bands[f"{inner:g} to {outer:g}"] = freqcore.fft_filter(x, (inner, outer), "band", shape)
    return bands | {f"over {edges[-1]:g}": freqcore.fft_filter(x, edges[-1], "high", shape)}


def get_transform(transform_name: str) -> Callable[..., Any]:
    aliases = {"gaussian": _compute_gaussian_bands, "fft": _compute_fft_bands, "pyramid": freqcore.laplacian_pyramid}
    return aliases[transform_name] if transform_name in aliases else getattr(freqcore, transform_name)  # type: ignore[return-value]


def main(argv: Sequence[str] | None = None) -> None:
    options = vars(_create_parser().parse_args(argv))
    try:
        _run_bands_command(
            options.pop("image"), options.pop("out"), options.pop("transform"), options.pop("overwrite"), options
        )
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"freqcore: error: {error}")


def _run_bands_command(
    image_path: Path, output_path: Path, transform_name: str, overwrite: bool, options: dict[str, Any]
) -> None:
    marker = _output_file.create_marker(image_path)
    _output_file.check_output_path(output_path, image_path, marker, overwrite)
    transform = _configure_transform(transform_name, options)
    try:
        from freqcore import _input_file, plot
    except ImportError as error:
        raise ImportError("drawing needs the extra freqcore[plot]") from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow warns of large images and invalid metadata.
        image, frame_count = _input_file.read_grey(image_path)
    if frame_count > 1:
        print(f"freqcore: {image_path} has {frame_count} frames; only the first is drawn", file=sys.stderr)
    with _output_file.open_atomically(output_path) as stream:
        description = f"{marker} transform={transform_name} options={options!a}"
        plot.draw_bands(image, transform, transform_name).savefig(
            stream, **_output_file.get_save_options(output_path, description)
        )
    print(output_path)


def _configure_transform(transform_name: str, options: dict[str, Any]) -> Callable[[Tensor], Any]:
    parameters = inspect.signature(get_transform(transform_name)).parameters
    for option in options:
        if option not in parameters:
            raise ValueError(f"--{option} does not apply to --transform {transform_name}")
    if levels := options.get("levels"):
        if max(len(levels), *levels) > MAX_SCALE_COUNT:
            raise ValueError(f"--levels: the figure shows at most {MAX_SCALE_COUNT} scales, got {levels}")
        if isinstance(parameters["levels"].default, int):
            if len(levels) > 1:
                raise ValueError(f"--levels takes one number with --transform {transform_name}")
            options = options | {"levels": levels[0]}
    return partial(get_transform(transform_name), **options)


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"freqcore: error: {message}\n")


def _parse_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for a name such as "~draft.png")


def _create_parser() -> argparse.ArgumentParser:
    parser = _OneLineErrorParser(prog="freqcore", description=freqcore.__doc__)
    description = (
        "Draw the bands of an image, in grey and at most 512 px a side, and the frequency plane that they tile."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    bands = commands.add_parser("bands", help=description, description=description, argument_default=argparse.SUPPRESS)
    bands.add_argument("image", type=_parse_path, metavar="IMAGE")
    bands.add_argument("--transform", choices=TRANSFORMS, default="wbct", help="default: wbct")
    bands.add_argument("--out", type=_parse_path, default=Path("bands.png"), help="default: bands.png")
    bands.add_argument("--overwrite", action="store_true", default=False, help="replace --out even if it exists")
    bands.add_argument("--levels", type=int, nargs="+", help="for contourlet and nsct, one number for each scale")
    bands.add_argument("--filters", help="pkva or orthonormal; for pyramid, 9-7 or 5-3")
    bands.add_argument("--wavelet", help="for dwt: a name in PyWavelets")
    bands.add_argument("--sigma", type=float, help="for gaussian")
    bands.add_argument("--cutoff", type=float, nargs="+", help="for fft: edges of the bands, in cycles per image")
    bands.add_argument("--shape", help="for fft: round, square or gaussian")
    return parser
