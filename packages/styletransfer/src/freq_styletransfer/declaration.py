"""The `train`, `evaluate`, `compare`, `convert`, `export` and `demo` commands. Imports no torch."""

from dataclasses import dataclass

from freq_styletransfer.config import PRESETS, EvaluationConfig
from freqkit import cli
from freqkit.config import Fraction


@dataclass(frozen=True, kw_only=True)
class EvaluateFlags(cli.Flags):
    """The task's own flags of `evaluate`.

    Args:
        alpha: The style strength.
    """

    alpha: Fraction = 1.0


TASK = cli.TaskDeclaration(
    name="freq-styletransfer",
    train=cli.Train(
        "freq_styletransfer.train:train",
        "Train a style transfer model.",
        PRESETS,
        example="--preset small --content photos --style paintings --out runs/first",
    ),
    evaluate=cli.Evaluate(
        "freq_styletransfer.evaluate:evaluate",
        "Score a model on held-out images.",
        EvaluationConfig,
        flags=EvaluateFlags,
    ),
    compare=cli.Compare(
        "freq_styletransfer.compare:compare",
        "Train with each frequency loss, and write one report: the WDIG paper's Table 1.",
        example="--preset small --content photos --style paintings --out runs/ablation",
    ),
    convert=cli.Convert(
        "freq_styletransfer.convert:convert",
        "Convert AdaIN's decoder and VGG, or StyTr2's decoder, embedding and transformer, to a model directory.",
        multiple_checkpoints=True,
    ),
    export=cli.Export(
        "freq_styletransfer.export:create_graph",
        "Export a model to ONNX: from a content and a style to the stylised image.",
    ),
    demo="freq_styletransfer.demo:create_page",
)
