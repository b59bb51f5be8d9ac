"""The WDIG paper's protocol (section 4.1), and the style distance."""

from pathlib import Path
from typing import Self

import torch

from freq_styletransfer.config import Config, EvaluationConfig
from freq_styletransfer.models import load
from freq_styletransfer.style_distance import StyleDistance
from freq_styletransfer.stylize import Stylizer
from freqkit.config import Precision, require_nonempty
from freqkit.evaluation import (
    MAX_REAL_IMAGE_COUNT,
    Evaluation,
    EvaluationInputs,
    Result,
    describe_resize,
    evaluate_pretrained,
    resolve_evaluation_config,
)
from freqkit.training import Scorer


def evaluate(
    model: str | Path | None,
    config: EvaluationConfig,
    alpha: float = 1.0,
    device: str = "auto",
    precision: Precision = "auto",
) -> Result:
    """Score a model directory, a run directory or a Hub id at strength `alpha`. None is the bundled model."""

    def score_model(stylizer: Stylizer) -> Result:
        return Evaluator(config, stylizer.runtime.device).score_model(stylizer, alpha)

    return evaluate_pretrained(load, model, score_model, device, precision)


class Evaluator:
    """Scores any number of models on all pairs of contents and styles, which it loads once."""

    def __init__(self, config: EvaluationConfig, device: torch.device) -> None:
        require_nonempty(content=config.content, style=config.style)
        self.config, self.device = config, device
        self._evaluation = Evaluation(config.metrics, config, device)
        self.contents = EvaluationInputs.load(
            config.content, config.content_options, config.contents, config.size, "content"
        )
        self.styles = EvaluationInputs.load(config.style, config.style_options, config.styles, config.size, "style")
        self._style_distance = StyleDistance(config.style_encoder, device)
        self._style_moments = [self._style_distance.compute_moments(style) for style in self.styles.images]

    @classmethod
    def from_training_config(cls, config: Config, device: torch.device) -> Self:
        """Create the evaluator for `config.evaluation`, whose sources default to the training sources."""
        return cls(resolve_evaluation_config(config, ("content", "style")), device)

    def score_model(self, model: Stylizer, alpha: float = 1.0, metrics: tuple[str, ...] | None = None) -> Result:
        """Return the style distance and `metrics`, by default the configured ones, at strength `alpha`."""
        config, style_distance, style_count = self.config, self._style_distance, len(self.styles.images)
        base_evaluation = Evaluation(metrics, config, self.device) if metrics else self._evaluation
        evaluation = base_evaluation.fresh(style_distance.metric)
        for batch in evaluation.batches(len(self.contents.images) * style_count, config.batch_size):
            content_ids, style_ids = [index // style_count for index in batch], [index % style_count for index in batch]
            contents = self.contents.images[content_ids].to(self.device)
            styles = self.styles.images[style_ids].to(self.device)
            with evaluation.timed():
                outputs = model.stylize(contents, styles, alpha)
            style_moments = (self._style_moments[style_id] for style_id in style_ids)
            distances = torch.stack(list(map(style_distance.compute_distance, outputs, style_moments)))
            clusters = {"content": content_ids, "style": style_ids}
            evaluation.add(batch, outputs, contents, clusters=clusters, style_distance=distances)
        evaluation.add_source(self.styles.source, config.size, MAX_REAL_IMAGE_COUNT, config.batch_size)
        return evaluation.result(
            split=f"content: {self.contents.describe()}; style: {self.styles.describe()}",
            resize=describe_resize(config.size),
            protocol={"alpha": alpha, "style encoder": f"{style_distance.encoder_label}, fp32"},
            model=model,
            inputs=[self.contents, self.styles],
        )


def create_validation_scorer(config: Config, device: torch.device) -> Scorer:
    """Return the function that `--evaluate_every` calls with the model."""
    evaluator = Evaluator.from_training_config(config, device)
    return lambda model: evaluator.score_model(model).scalars()
