"""StarGAN v2's protocol, against the target domain, and the WDIG paper's (section 4.2), against the source."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from freq_translation.config import Config, EvaluationConfig
from freq_translation.translate import StarGAN
from freqkit.config import Precision, require_nonempty
from freqkit.data import Source, open_source
from freqkit.evaluation import (
    MAX_REAL_IMAGE_COUNT,
    Evaluation,
    EvaluationInputs,
    Metric,
    Result,
    Score,
    collect_input_warnings,
    describe_model,
    describe_resize,
    estimate_mean,
    evaluate_pretrained,
    get_training_options,
    is_per_real_image,
    needs_real_images,
    resolve_evaluation_config,
)
from freqkit.training import Scorer

DIVERSITY = Metric("diversity", "LPIPS diversity", higher_is_better=True)


def evaluate(
    model: str | Path | None, config: EvaluationConfig, device: str = "auto", precision: Precision = "auto"
) -> Result:
    """Score a model directory, a run directory or a Hub id on every pair of its domains."""

    def score_model(translator: StarGAN) -> Result:
        options = config.resolve_extractor(bool(translator.loss_networks))
        return Evaluator(options, translator.runtime.device).score_model(translator)

    return evaluate_pretrained(StarGAN.from_pretrained, model, score_model, device, precision)


@dataclass(frozen=True)
class Domain:
    """One domain's held-out inputs, and its training images, which are the real images for FID."""

    held_out: EvaluationInputs
    training: Source


class Evaluator:
    """Scores any number of models, loading the images and the metrics' networks once."""

    def __init__(self, config: EvaluationConfig, device: torch.device) -> None:
        require_nonempty(data=config.data)
        self.config, self.device = config, device
        source_metrics = [name for name in config.metrics if name != "copies"]  # A result should resemble its source.
        self._source_evaluation = Evaluation(
            [*source_metrics, *[DIVERSITY] * ("lpips" in config.metrics)], config, device
        )
        self._target_evaluation = Evaluation(
            [name for name in config.metrics if needs_real_images(name)], config, device
        )
        self._domains: dict[tuple[str, int], Domain] = {}

    def load_domains(self, model: StarGAN) -> dict[str, Domain]:
        """Return the data of each of `model`'s domains, loading it on first use."""
        config, size = self.config, model.config.size
        for name in model.config.domains:
            if (name, size) not in self._domains:
                options = replace(config.data_options, label=name)
                held_out = EvaluationInputs.load(config.data, options, config.sources, size)
                self._domains[name, size] = Domain(held_out, open_source(config.data, get_training_options(options)))
        return {name: self._domains[name, size] for name in model.config.domains}

    def score_model(self, model: StarGAN, include_pairs: bool = True) -> Result:
        """Return the means over all ordered pairs of domains, and with `include_pairs` also each pair's scores."""
        model.require_masks(has_masks=False, allow_missing=self.config.without_masks)
        pairs, scores, pair_scores = list(permutations(model.config.domains, 2)), dict[str, Score](), {}
        for guidance in ("latent", "reference"):
            results = [self._score_pair(model, *pair, guidance) for pair in pairs]
            # All translations of one source image form one cluster.
            clusters = [
                model.config.domains.index(source) * self.config.sources + index
                for (source, _), result in zip(pairs, results, strict=True)
                for index in result.clusters["source"]
            ]
            scores_by_name: defaultdict[str, list[Score]] = defaultdict(list)
            for (source, target), result in zip(pairs, results, strict=True):
                for name, score in result.scores.items():
                    scores_by_name[name].append(score := _add_suffix(score, guidance, f", {guidance}"))
                    pair_score = _add_suffix(
                        replace(score, samples=[]), f"{source}_to_{target}", f", {source} to {target}"
                    )
                    pair_scores[pair_score.metric.name] = pair_score
            scores |= {group[0].metric.name: _average_scores(group, clusters) for group in scores_by_name.values()}
        protocol: dict[str, object] = {"pairs of domains": len(pairs), "seed": self.config.seed}
        protocol |= {f"{key} (the last pair)": value for key, value in results[-1].protocol.items()}
        inputs = {name: domain.held_out for name, domain in self.load_domains(model).items()}
        protocol |= {f"inputs of domain {name}": item.describe() for name, item in inputs.items()}
        protocol |= describe_model(model)
        warnings = collect_input_warnings(inputs.values(), model.card)
        warnings += dict.fromkeys(warning for result in results for warning in result.warnings)
        return Result(
            scores | (pair_scores if include_pairs else {}),
            protocol,
            warnings,
            [],
            list(range(len(clusters))),
            {"source": clusters},
        )

    def _score_pair(self, model: StarGAN, source: str, target: str, guidance: str) -> Result:
        config, domains, outputs_per_source = self.config, self.load_domains(model), self.config.outputs
        source_evaluation = self._source_evaluation.fresh()
        target_evaluation = self._target_evaluation.fresh()
        source_images = domains[source].held_out.images
        batch_size = max(config.batch_size // outputs_per_source, 1) * outputs_per_source
        for batch in source_evaluation.batches(len(source_images) * outputs_per_source, batch_size):
            source_ids = [index // outputs_per_source for index in batch]
            inputs = source_images[source_ids].to(self.device)
            styles = self._create_styles(model, target, guidance, batch)
            outputs = model.infer(model.forward, pictures=inputs, styles=styles)
            # The distance to the next output of the same source is an unbiased estimate of the mean over pairs.
            next_outputs = outputs.unflatten(0, (-1, outputs_per_source)).roll(1, 1).flatten(0, 1)
            lpips_by_label = source_evaluation.paired(outputs, next_outputs, ["lpips"])
            diversity = dict(zip([DIVERSITY.name], lpips_by_label.values(), strict=False))
            source_evaluation.add(batch, outputs, inputs, clusters={"source": source_ids}, **diversity)
            source_evaluation.add_real(source_ids[::outputs_per_source], inputs[::outputs_per_source])
            target_evaluation.add(batch, outputs, clusters={"source": source_ids})
        target_evaluation.add_source(
            domains[target].training, model.config.size, MAX_REAL_IMAGE_COUNT, config.batch_size
        )
        split, resize = domains[source].held_out.describe(), describe_resize(model.config.size)
        source_result, target_result = (
            item.result(split=split, resize=resize) for item in (source_evaluation, target_evaluation)
        )
        scores = [_add_suffix(score, "target", " to the target domain") for score in target_result.scores.values()]
        scores += [
            score if score.metric == DIVERSITY else _add_suffix(score, "source", " to the source")
            for score in source_result.scores.values()
        ]
        scores_by_name = {score.metric.name: score for score in scores}
        return replace(source_result, scores=scores_by_name, protocol=source_result.protocol | target_result.protocol)

    def _create_styles(self, model: StarGAN, target: str, guidance: str, batch: range) -> Tensor:
        if guidance == "latent":
            return model.random_styles(target, len(batch), self.config.seed, batch.start)
        references = self.load_domains(model)[target].held_out.images
        return model.reference_styles(
            target, references[[(index + self.config.seed) % len(references) for index in batch]]
        )


def _add_suffix(score: Score, name_suffix: str, title_suffix: str) -> Score:
    """Append to the name and title of `score`, and drop its samples unless there is one per translation."""
    renamed = score.rename(f"{score.metric.name}_{name_suffix}", score.metric.title + title_suffix)
    return replace(renamed, samples=[]) if is_per_real_image(score.metric.name) else renamed


def _average_scores(scores: list[Score], clusters: list[int]) -> Score:
    """Return the mean of the pairs' `scores`, with an interval if there is a value for each translation."""
    samples = [sample for score in scores for sample in score.samples]
    if len(samples) != len(clusters):
        return Score(scores[0].metric, fmean(score.value for score in scores))
    estimate = estimate_mean(np.array([samples]), [clusters])
    return Score(scores[0].metric, estimate.value, estimate.interval, samples)


def create_validation_scorer(config: Config, model: StarGAN, device: torch.device) -> Scorer:
    """Return the function that `--evaluate_every` calls with the model."""
    evaluator = Evaluator(resolve_evaluation_config(config), device)
    evaluator.load_domains(model)  # Fail for a missing domain before training starts.
    return lambda model: evaluator.score_model(model, include_pairs=False).scalars()
