"""The `train`, `evaluate`, `compare`, `convert`, `export` and `demo` commands. Imports no torch."""

from dataclasses import dataclass

from freq_translation.config import PRESETS, Comparison, EvaluationConfig
from freqkit import cli


@dataclass(frozen=True, kw_only=True)
class ConvertFlags(cli.Flags):
    """What the checkpoint does not record.

    Args:
        domains: For a model that you trained, the names of its training directories in sorted order.
    """

    domains: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ExportFlags(cli.Flags):
    """The task's own flags of `export`.

    Args:
        reference: Take each style from a reference image, instead of a random latent.
    """

    reference: bool = False


TASK = cli.TaskDeclaration(
    name="freq-translation",
    train=cli.Train(
        "freq_translation.train:train",
        "Train a StarGAN v2.",
        PRESETS,
        example="--preset small --data images --out runs/first",
    ),
    evaluate=cli.Evaluate(
        "freq_translation.evaluate:evaluate", "Score a model on each pair of domains.", EvaluationConfig
    ),
    compare=cli.Compare(
        "freq_translation.compare:compare",
        "Train with each frequency loss, and write one report: the WDIG paper's Table 3.",
        example="--preset small --data images --variants none wdig --out runs/ablation",
        groups={"comparison": Comparison},
    ),
    convert=cli.Convert(
        "freq_translation.convert:convert",
        "Convert a 100000_nets_ema.ckpt of StarGAN v2 to a model directory.",
        ConvertFlags,
    ),
    export=cli.Export(
        "freq_translation.export:create_graph",
        "Export a model to ONNX: from images, domains and latents to the translations.",
        ExportFlags,
    ),
    demo="freq_translation.demo:create_page",
)
