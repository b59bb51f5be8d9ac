"""The paper's protocol (section 4.3), with the controls that its figures need."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from freqencoder.attributes import AttributeClassifier
from freqencoder.config import MAX_ENCODER_RESOLUTION, Config, EncoderShape, EvaluationConfig
from freqencoder.generate import GuidedGenerator
from freqencoder.networks.encoder import correlate_bands
from freqkit.config import Precision, require_nonempty
from freqkit.data import open_source
from freqkit.errors import UserError
from freqkit.evaluation import (
    NO_INPUTS,
    Evaluation,
    EvaluationInputs,
    Metric,
    Result,
    Score,
    describe_resize,
    evaluate_pretrained,
    get_training_options,
    resolve_evaluation_config,
)
from freqkit.runtime import create_sample_keys, disable_tf32
from freqkit.training import Scorer

THRESHOLDS = (0.3, 0.5, 0.7)
CONTENT_METRICS = [
    Metric("correlation", "Low-pass correlation with the reference", higher_is_better=True),
    Metric("shuffled_correlation", "Low-pass correlation with another reference"),
    Metric("colour_change", "Change of mean colour with the style", higher_is_better=True),
]
AGREEMENT_METRICS = [
    Metric(f"{prefix}agreement_{threshold}", f"Attributes shared with {counterpart}, at {threshold}", not prefix)
    for threshold in THRESHOLDS
    for prefix, counterpart in (("", "the reference"), ("shuffled_", "another reference"))
]
PRECISION_AT_EQUAL_FID = Metric("truncated_precision", "Precision, truncated to an equal FID", higher_is_better=True)


def evaluate(
    model: str | Path | None,
    config: EvaluationConfig,
    truncation: float = 1.0,
    device: str = "auto",
    precision: Precision = "auto",
) -> Result:
    """Score a model directory, a run directory or a Hub id at `truncation`, with its unguided controls."""

    def score_model(generator: GuidedGenerator) -> Result:
        generator.require_trained()
        evaluator = Evaluator(config.resolve_extractor(bool(generator.loss_networks)), generator.runtime.device)
        return add_control_scores(evaluator.score_guided(generator, truncation), evaluator.score_controls(generator))

    return evaluate_pretrained(GuidedGenerator.from_pretrained, model, score_model, device, precision)


def add_control_scores(result: Result, controls: dict[float, Result]) -> Result:
    """Return `result` with the unguided scores, and the precision that truncation alone gives at the same FID."""
    scores, warnings = dict(result.scores), list(result.warnings)
    for name, score in controls[1.0].scores.items() if controls else ():
        unguided_score = score.rename(f"unguided_{name}", f"{score.metric.title}, unguided")
        scores[unguided_score.metric.name] = replace(unguided_score, samples=[])
    if {"fid", "precision"} <= scores.keys():
        fids, precisions = zip(
            *sorted((control["fid"], control["precision"]) for control in controls.values()), strict=True
        )
        if not fids[0] <= result["fid"] <= fids[-1]:
            warnings.append(
                f"Truncation gave FIDs from {fids[0]:.4g} to {fids[-1]:.4g}; the nearest is used as the equal FID."
            )
        metric = PRECISION_AT_EQUAL_FID.with_backbone(scores["fid"].metric.backbone)
        scores[metric.name] = Score(metric, float(np.interp(result["fid"], fids, precisions)))
    return replace(result, scores=scores, warnings=warnings)


class Evaluator:
    """Scores any number of models, loading the images and the metrics' networks once."""

    def __init__(self, config: EvaluationConfig, device: torch.device) -> None:
        require_nonempty(data=config.data)
        self.config, self.device = config, device
        self._classifier = (
            AttributeClassifier.from_pretrained(config.attributes, device=device) if config.attributes else None
        )
        self._unguided_evaluation = Evaluation(config.metrics, config, device)
        self._guided_evaluation = self._unguided_evaluation.fresh(
            *CONTENT_METRICS, *(AGREEMENT_METRICS if self._classifier else ())
        )
        self._source = open_source(config.data, get_training_options(config.data_options))
        self.load_references = cache(
            lambda size: EvaluationInputs.load(
                config.data, config.data_options, min(config.references, config.count // 2), size
            )
        )

    def score_guided(self, model: GuidedGenerator, truncation: float = 1.0) -> Result:
        """Score guided samples. Samples 2k and 2k + 1 share a reference, which measures how much the style varies."""
        config, references, evaluation = self.config, self.load_references(model.size), self._guided_evaluation.fresh()
        reference_count = len(references.images)
        if reference_count < 2:
            raise UserError(f"{config.data}: the evaluation needs at least 2 references")
        # Each reference's partner is the next in a random cycle, since a source is often sorted by class.
        cycle = torch.randperm(reference_count, generator=torch.Generator().manual_seed(0))
        partner_ids = cycle.roll(1)[cycle.argsort()]
        for batch in evaluation.batches(config.count // 2 * 2, (config.batch_size + 1) // 2 * 2):
            reference_ids = torch.tensor(batch) // 2 % reference_count
            reference, shuffled_reference = (
                references.images[ids].to(self.device) for ids in (reference_ids, partner_ids[reference_ids])
            )
            output = model.guided(reference, create_sample_keys(config.seed, batch, self.device), truncation)
            mean_colors = output.mean((2, 3)).unflatten(0, (-1, 2))
            values = {"colour_change": mean_colors.diff(dim=1).abs().mean((1, 2)).repeat_interleave(2)}
            values |= {
                "correlation": compute_correlation(output, reference),
                "shuffled_correlation": compute_correlation(output, shuffled_reference),
            }
            evaluation.add(
                batch,
                output,
                None,
                clusters={"reference": reference_ids},
                **values | self._compute_agreement(output, reference, shuffled_reference),
            )
        return self._create_result(evaluation, model, truncation, references)

    def score_unguided(self, model: GuidedGenerator, truncation: float = 1.0) -> Result:
        """Score samples of the generator without references."""
        evaluation = self._unguided_evaluation.fresh()
        for batch in evaluation.batches(self.config.count, self.config.batch_size):
            evaluation.add(batch, model.unguided(create_sample_keys(self.config.seed, batch, self.device), truncation))
        return self._create_result(evaluation, model, truncation)

    def score_controls(self, model: GuidedGenerator) -> dict[float, Result]:
        """Return the unguided result for each truncation."""
        needs_truncation_sweep = "precision" in self.config.metrics and {"fid", "recall"} & set(self.config.metrics)
        truncations = (
            {1.0, *(self.config.truncations if needs_truncation_sweep else ())} if self.config.metrics else set()
        )
        return {truncation: self.score_unguided(model, truncation) for truncation in sorted(truncations)}

    @disable_tf32()
    def _compute_agreement(self, output: Tensor, reference: Tensor, shuffled_reference: Tensor) -> dict[str, Tensor]:
        if self._classifier is None:
            return {}
        output_probabilities, reference_probabilities, shuffled_probabilities = map(
            self._classifier.predict, (output, reference, shuffled_reference)
        )
        return {
            f"{prefix}agreement_{threshold}": ((output_probabilities > threshold) == (probabilities > threshold))
            .float()
            .mean(1)
            for threshold in THRESHOLDS
            for prefix, probabilities in (("", reference_probabilities), ("shuffled_", shuffled_probabilities))
        }

    def _create_result(
        self,
        evaluation: Evaluation,
        model: GuidedGenerator,
        truncation: float,
        references: EvaluationInputs | None = None,
    ) -> Result:
        evaluation.add_source(self._source, model.size, self.config.real, self.config.batch_size)
        protocol: dict[str, object] = {"truncation": truncation, "seed": self.config.seed}
        if self._classifier and references:
            protocol["attribute classifier"] = f"fingerprint {self._classifier.fingerprint()}"
        return evaluation.result(
            split=f"references: {references.describe()}" if references else NO_INPUTS,
            resize=describe_resize(model.size),
            protocol=protocol,
            model=model,
            inputs=[references] if references else [],
        )


@disable_tf32()
def compute_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Return Pearson's correlation of each pair of grey images under the paper's low pass, not the model's filter."""
    return correlate_bands(first, second, min(first.shape[-1] // 2, MAX_ENCODER_RESOLUTION), EncoderShape())


def create_validation_scorer(config: Config, device: torch.device) -> Scorer:
    """Return the function that `--evaluate_every` calls with the model."""
    evaluator = Evaluator(resolve_evaluation_config(config), device)
    return lambda model: (
        evaluator.score_guided(model) if model.encoder.is_trained else evaluator.score_unguided(model)
    ).scalars()
