"""The WDIG paper's Table 1, with the curve of SSIM against style distance."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from freq_styletransfer.config import Config
from freq_styletransfer.evaluate import Evaluator
from freq_styletransfer.models import load
from freq_styletransfer.train import train
from freqkit.config import CompareOptions
from freqkit.evaluation import Curve, Variant
from freqkit.images import to_image
from freqkit.nn import apply_frequency_variant
from freqkit.training import InputColumns, VariantEvaluator, VariantResult, compare_variants, create_input_column

CURVE_TITLE = "Structure against style, as alpha varies"
MAX_ROW_COUNT = 6


def compare(config: Config, comparison: CompareOptions, overwrite: bool = False) -> Path | None:
    """Train the variants under `config.out`. Return the report's path, or None until all are finished."""
    return compare_variants(
        config, comparison, apply_frequency_variant, train, StyleTransferVariantEvaluator(config), overwrite
    )


class StyleTransferVariantEvaluator(VariantEvaluator[Config]):
    command = "freq-styletransfer compare"
    title = "Style transfer: does the frequency loss help?"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.evaluator = Evaluator.from_training_config(config, self.device)
        self.row_count = min(MAX_ROW_COUNT, len(self.evaluator.contents.names), len(self.evaluator.styles.names))

    def get_input_columns(self) -> InputColumns:
        return {
            "Content": create_input_column(self.evaluator.contents, self.row_count),
            "Style": create_input_column(self.evaluator.styles, self.row_count),
        }

    def evaluate_model(self, model_directory: Path) -> VariantResult:
        evaluator, model = self.evaluator, load(model_directory, device=self.device, precision=self.config.precision)
        result, points = evaluator.score_model(model), []
        for alpha in sorted(evaluator.config.alphas):
            is_scored = alpha == 1 and "ssim" in result.scores
            scores = result if is_scored else evaluator.score_model(model, alpha, ("ssim",))
            points.append((scores["style_distance"], scores["ssim"], f"{alpha:g}"))
        contents, styles = evaluator.contents.images, evaluator.styles.images
        images = [to_image(model.stylize(contents[row], styles[row])) for row in range(self.row_count)]
        curves = (
            {CURVE_TITLE: Curve(result.scores["style_distance"].metric.label, "SSIM to the content", points)}
            if points
            else {}
        )
        return VariantResult(result, images, curves)

    def get_notes(self, variants: Sequence[Variant]) -> list[str]:
        notes = [
            "SSIM and PSNR compare with the content, so they reward a model for not stylising. A loss helps only if it "
            "moves the curve of SSIM against style distance up and to the left; a lower alpha merely moves along it."
        ]
        if curves := {item.name: sorted(item.curves[CURVE_TITLE].points) for item in variants if item.curves}:
            # The strongest stylisation that every variant reaches.
            level = max(points[0][0] for points in curves.values())
            ssim_values = ", ".join(
                f"{name} {format_interpolated_ssim(level, points)}" for name, points in curves.items()
            )
            notes.append(f"SSIM at an equal style distance of {level:.3g}, read off those curves: {ssim_values}.")
        return notes


def format_interpolated_ssim(style_distance: float, points: Sequence[tuple[float, float, str]]) -> str:
    ssim = np.interp(style_distance, [point[0] for point in points], [point[1] for point in points], right=np.nan)
    return "(its curve ends before that)" if np.isnan(ssim) else f"{ssim:.3f}"
