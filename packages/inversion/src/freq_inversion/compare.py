"""The WDIG paper's Tables 4 and 5, with quality plotted against time."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from PIL.Image import Image

from freq_inversion.config import SEARCHES, EvaluationConfig, Search
from freq_inversion.evaluate import Evaluator, render_latents
from freq_inversion.invert import Inverter, load_inverter
from freq_inversion.latent_optimizer import SYNC_INTERVAL, LatentOptimizer
from freqkit.config import Precision
from freqkit.errors import UserError
from freqkit.evaluation import Curve, Variant, reserve_report
from freqkit.filesystem import OutputGuard, compute_source_digests
from freqkit.images import to_image
from freqkit.inference import resolve_output_directory
from freqkit.nn import apply_frequency_variant
from freqkit.runtime import initialize_distributed, wrap_out_of_memory_errors
from freqkit.training import create_input_column, write_comparison_report

logger = logging.getLogger(__name__)
MAX_ROW_COUNT, CURVE_POINT_COUNT = 6, 20
TITLE = "Inversion: does the frequency loss help?"
NOTE = "The curves are measured on the first batch, before any tuning, and their times are per image of that batch."


def compare(
    config: Search,
    evaluation: EvaluationConfig,
    generator: str | None,
    encoder: str | None,
    variants: Sequence[str],
    out: str,
    device: str = "auto",
    precision: Precision = "auto",
    overwrite: bool = False,
) -> Path:
    """Invert the same images with each variant of `config`, and return the path of the report in `out`."""
    if not variants:
        raise UserError("--variants needs at least one name")
    model = load_inverter(generator, encoder, initialize_distributed(device), precision)
    evaluation = evaluation.resolve_extractor(bool(model.loss_networks))
    output_directory, searches = resolve_output_directory(out), {name: apply_variant(config, name) for name in variants}
    settings = {"search": config, "variants": variants, "evaluation": evaluation}
    input_digests = {"model": model.fingerprint(), **compute_source_digests(evaluation)}
    guard = OutputGuard("freq-inversion compare", settings, input_digests, overwrite)
    reserve_report(guard, output_directory)
    with wrap_out_of_memory_errors("give a smaller --batch_size"):
        evaluator = Evaluator(evaluation, model.size, model.runtime.device)
        results = [_evaluate_variant(model, evaluator, name, search) for name, search in searches.items()]
    inputs = {"Image": create_input_column(evaluator.inputs, len(results[0].pictures))}
    return write_comparison_report(guard, output_directory, TITLE, results, inputs, [NOTE])


def apply_variant(search: Search, variant: str) -> Search:
    """Return `search` with the frequency loss NAME or NAME:WEIGHT, or else the preset named `variant`."""
    return (
        replace(SEARCHES[variant], vgg=search.vgg) if variant in SEARCHES else apply_frequency_variant(search, variant)
    )


def _evaluate_variant(model: Inverter, evaluator: Evaluator, name: str, search: Search) -> Variant:
    logger.info("inverting with %s", name)
    points: defaultdict[str, list[tuple[float, float, str]]] = defaultdict(list)
    images: list[Image] = []
    # Denser at the start, where the metrics change fastest.
    sample_steps = sorted(
        {
            round(search.step_count * (point / CURVE_POINT_COUNT) ** 2 / SYNC_INTERVAL) * SYNC_INTERVAL
            for point in range(CURVE_POINT_COUNT)
        }
    )

    def record_progress(batch: range, optimizer: LatentOptimizer, steps: int, seconds: float) -> None:
        if batch.start > 0 or (
            steps < search.step_count and (not sample_steps or steps < sample_steps[0]) and not optimizer.is_converged
        ):
            return
        sample_steps[:] = [step for step in sample_steps if step > steps]
        reconstructions = render_latents(model, model.latents(optimizer))
        for label, values in evaluator.compute_paired_metrics(reconstructions, optimizer.targets).items():
            points[label].append((seconds / len(batch), torch.mean(values).item(), ""))

    def record_images(batch: range, reconstructions: torch.Tensor) -> None:
        if batch.start == 0:
            images[:] = map(to_image, reconstructions[:MAX_ROW_COUNT])

    result = evaluator.score_model(model, search, record_progress, record_images)
    curves = {f"{label} against time": Curve("Seconds", label, values) for label, values in points.items()}
    return Variant(name, [result], (), images, curves)
