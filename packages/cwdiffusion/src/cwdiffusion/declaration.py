"""The `train`, `evaluate`, `compare`, `convert`, `export` and `demo` commands. Imports no torch."""

from dataclasses import dataclass
from typing import Annotated

from cwdiffusion.config import PRESETS, BandOrder, Comparison, EvaluationConfig
from freqkit import cli
from freqkit.config import Range, SideLength


@dataclass(frozen=True, kw_only=True)
class ConvertFlags(cli.Flags):
    """What the checkpoint does not record.

    Args:
        data: The published model's data set, where two have the same architecture: celeba-hq-256 or lsun-church.
        size: For a model that you trained, the side length of its images.
        timesteps: Likewise, its number of denoising steps.
        band_order: Likewise: pytorch_wavelets if it was trained with --use_pytorch_wavelet, and dwt_2d if not.
    """

    data: str | None = None
    size: SideLength | None = None
    timesteps: Annotated[int, Range(1, 1000)] | None = None
    band_order: BandOrder | None = None


TASK = cli.TaskDeclaration(
    name="cwdiffusion",
    train=cli.Train(
        "cwdiffusion.train:train",
        "Train a contour wavelet diffusion model.",
        PRESETS,
        example="--preset small --data images --out runs/first",
    ),
    evaluate=cli.Evaluate(
        "cwdiffusion.evaluate:evaluate",
        "Score a model's samples against real images.",
        EvaluationConfig,
        runtime=cli.CompileFlags,
    ),
    compare=cli.Compare(
        "cwdiffusion.compare:compare",
        "Train without each component, and with Haar bands, and write one report: the paper's Table 6.",
        example="--preset small --data images --out runs/ablation",
        groups={"comparison": Comparison},
    ),
    convert=cli.Convert(
        "cwdiffusion.convert:convert",
        "Convert a netG_EPOCH.pth of WaveDiff or DDGAN to a model directory.",
        ConvertFlags,
    ),
    export=cli.Export(
        "cwdiffusion.export:create_graph", "Export the sampler to ONNX: from noise and labels to images."
    ),
    demo="cwdiffusion.demo:create_page",
)
