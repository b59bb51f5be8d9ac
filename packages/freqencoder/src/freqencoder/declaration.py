"""The `train`, `evaluate`, `compare`, `convert`, `export` and `demo` commands. Imports no torch."""

from dataclasses import dataclass

from freqencoder.config import PRESETS, Comparison, EvaluationConfig
from freqkit import cli
from freqkit.config import Truncation


@dataclass(frozen=True, kw_only=True)
class EvaluateFlags(cli.Flags):
    """The task's own flags of `evaluate`.

    Args:
        truncation: The truncation of the guided images' styles.
    """

    truncation: Truncation = 1.0


@dataclass(frozen=True, kw_only=True)
class ExportFlags(cli.Flags):
    """The task's own flags of `export`.

    Args:
        unguided: Export the generator alone, without references. A model without an encoder always is.
    """

    unguided: bool = False


TASK = cli.TaskDeclaration(
    name="freqencoder",
    train=cli.Train(
        "freqencoder.train:train",
        "Train a StyleGAN2, then its frequency encoder.",
        PRESETS,
        example="--preset small --data images --gan.steps 2000 --encoder_steps 1000 --out runs/first",
    ),
    evaluate=cli.Evaluate(
        "freqencoder.evaluate:evaluate",
        "Score a model on held-out references, with its unguided generator as the control.",
        EvaluationConfig,
        flags=EvaluateFlags,
    ),
    compare=cli.Compare(
        "freqencoder.compare:compare",
        "Train encoders with other filters and depths, and write one report: the paper's Figures 8 to 11.",
        example="--preset small --data images --generator models/faces --out runs/ablation",
        groups={"comparison": Comparison},
    ),
    convert=cli.Convert(
        "freqencoder.convert:convert",
        "Convert a StyleGAN2 of NVIDIA (.pkl) or rosinality (.pt) to a model directory. No code in the file is run.",
    ),
    export=cli.Export(
        "freqencoder.export:create_graph", "Export a model to ONNX: from references and latents to images.", ExportFlags
    ),
    demo="freqencoder.demo:create_page",
)
