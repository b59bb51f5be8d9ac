"""The `train`, `evaluate`, `compare`, `convert`, `export` and `demo` commands. Imports no torch."""

from dataclasses import dataclass

from freq_inversion.config import PRESETS, SEARCHES, EvaluationConfig
from freqkit import cli


@dataclass(frozen=True, kw_only=True)
class InverterFlags(cli.ModelFlags):
    """The networks that invert images.

    Args:
        generator: A StyleGAN's model directory, run directory or Hub id. By default, that of --encoder, or else the
            bundled model.
        encoder: A run of `train` for that generator, to start from its prediction instead of the mean latent.
    """

    generator: str | None = None
    encoder: str | None = None


@dataclass(frozen=True, kw_only=True)
class CompareFlags(InverterFlags, cli.RuntimeFlags):
    """The flags of `compare`, which trains nothing.

    Args:
        out: The directory for the report.
        variants: Frequency losses, as NAME or NAME:WEIGHT, or presets. The first is the baseline.
    """

    out: str
    variants: tuple[str, ...] = ("none", "gaussian", "fourier", "wavelet", "fdit", "wdig")


@dataclass(frozen=True, kw_only=True)
class ExportFlags(cli.Flags):
    """The task's own flags of `export`.

    Args:
        render: Export the generator alone, from latents to images. A model without an encoder always is.
    """

    render: bool = False


TASK = cli.TaskDeclaration(
    name="freq-inversion",
    train=cli.Train(
        "freq_inversion.train:train",
        "Train an encoder that predicts the initial latent of an inversion.",
        PRESETS,
        example="--generator models/ffhq --data images --out runs/encoder",
    ),
    evaluate=cli.Evaluate(
        "freq_inversion.evaluate:evaluate",
        "Invert held-out images, and score the reconstructions.",
        EvaluationConfig,
        models=InverterFlags,
        search_presets=SEARCHES,
    ),
    compare=cli.Compare(
        "freq_inversion.compare:compare",
        "Invert with each frequency loss, and write one report: the WDIG paper's Tables 4 and 5.",
        example="--generator models/ffhq --data images --count 100 --out reports/ablation",
        groups={"evaluation": EvaluationConfig},
        flags=CompareFlags,
        presets=SEARCHES,
    ),
    convert=cli.Convert(
        "freq_inversion.convert:convert",
        "Convert a StyleGAN 1 in PyTorch's format, or a StyleGAN2 of NVIDIA or rosinality, to a model directory.",
    ),
    export=cli.Export(
        "freq_inversion.export:create_graph",
        "Export the encoder to ONNX: from images to latents and their reconstructions.",
        ExportFlags,
    ),
    demo="freq_inversion.demo:create_page",
)
