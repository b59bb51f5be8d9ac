"""The paper's sweeps over the filter, the EM blocks and truncation (Figures 8 to 11)."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from freqencoder.config import Architecture, Config
from freqencoder.evaluate import Evaluator, add_control_scores
from freqencoder.generate import GuidedGenerator
from freqencoder.train import train
from freqkit.config import CompareOptions
from freqkit.errors import UserError
from freqkit.evaluation import Curve, Result, Variant, resolve_evaluation_config
from freqkit.images import create_grid, to_images
from freqkit.models import find_model
from freqkit.stylegan2 import StyleGAN2
from freqkit.training import (
    InputColumns,
    VariantEvaluator,
    VariantResult,
    compare_variants,
    create_input_column,
    create_report_guard,
)

CURVE_X_LABELS = {"recall": "Recall", "fid": "FID"}
MAX_ROW_COUNT, STYLES_PER_ROW = 6, 3


def compare(config: Config, comparison: CompareOptions, overwrite: bool = False) -> Path | None:
    """Train one generator, unless `config` names one, and an encoder per variant. Return the report's path, or None."""
    create_report_guard(EncoderVariantEvaluator.command, config, comparison, overwrite)  # before any training
    variant_evaluator = EncoderVariantEvaluator(config)
    if not comparison.runs:
        location = config.generator or config.init
        shape = (
            StyleGAN2.from_pretrained(find_model(location, __name__), device="cpu").config
            if location
            else config.gan.generator_shape(config.size)
        )
        for variant in comparison.variants:  # Validate each variant before the generator's long run.
            Architecture(shape, apply_variant(config, variant).encoder_shape)
    if not comparison.runs and not config.generator:
        if config.steps:
            raise UserError("the variants share a generator: pass --gan.steps and --encoder_steps instead of --steps")
        generator_config = replace(config, out=str(Path(config.out, "generator")), steps=config.gan.steps)
        if not comparison.report_only and not train(generator_config).finished:
            return None
        config = replace(config, generator=generator_config.out, init=None)
    return compare_variants(config.with_steps(), comparison, apply_variant, train, variant_evaluator, overwrite)


def apply_variant(config: Config, variant: str) -> Config:
    """Return `config` with the filter or block count that `variant` specifies."""
    name, _, value = variant.partition(":")
    changes: dict[str, Any] = {}
    with suppress(ValueError):
        if name == "blocks":
            changes = {"blocks": int(value)}
        elif name in ("low", "high", "none"):
            changes = {"band": name, "cutoff": float(value or config.cutoff)}
    if variant in ("vector", "alignment"):
        changes = {"feature_offsets": False} | (
            {} if variant == "vector" else {"layout_weight": 0, "drifting_weight": 0}
        )
    if changes:
        return replace(config, **changes)
    raise UserError(
        f"unknown variant {variant!r}; choose from none, low:CUTOFF, high:CUTOFF, blocks:COUNT, vector and alignment"
    )


class EncoderVariantEvaluator(VariantEvaluator[Config]):
    command = "freqencoder compare"
    title = "Content-preserving generation: which frequencies, and how many blocks?"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.evaluator = Evaluator(resolve_evaluation_config(config), self.device)
        self._controls: dict[str, dict[float, Result]] = {}  # by the generator's fingerprint
        self._size = config.size

    def get_input_columns(self) -> InputColumns:
        return {"Reference": create_input_column(self.evaluator.load_references(self._size), MAX_ROW_COUNT)}

    def evaluate_model(self, model_directory: Path) -> VariantResult:
        evaluator = self.evaluator
        model = GuidedGenerator.from_pretrained(model_directory, device=self.device, precision=self.config.precision)
        self._size, fingerprint = model.size, model.generator.fingerprint()
        rows = model.generate(evaluator.load_references(model.size).images[:MAX_ROW_COUNT], STYLES_PER_ROW)
        if fingerprint not in self._controls:
            self._controls[fingerprint] = evaluator.score_controls(model)
        controls = self._controls[fingerprint]
        guided = {truncation: evaluator.score_guided(model, truncation) for truncation in controls or [1.0]}
        curves = {
            f"Precision against {label}, as the truncation varies": Curve(
                label, "Precision", _get_curve_points(guided, name), _get_curve_points(controls, name), "unguided"
            )
            for name, label in CURVE_X_LABELS.items()
            if len(guided) > 1 and name in guided[1.0].scores
        }
        return VariantResult(
            add_control_scores(guided[1.0], controls), [create_grid([to_images(row)]) for row in rows], curves
        )

    def get_notes(self, variants: Sequence[Variant]) -> list[str]:
        return [
            "A regressed guiding vector lies nearer the mean than a drawn one, which raises precision just as "
            "truncation does. Guidance improves precision only where it beats truncation at an equal recall or FID."
        ]


def _get_curve_points(results: dict[float, Result], x_metric: str) -> list[tuple[float, float, str]]:
    return [(result[x_metric], result["precision"], f"{truncation:g}") for truncation, result in results.items()]
