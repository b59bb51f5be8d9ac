"""The WDIG paper's protocol (section 4.3): each reconstruction against its target image."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from freq_inversion.config import Config, EvaluationConfig, Search
from freq_inversion.invert import Inverter, load_inverter
from freq_inversion.latent_optimizer import LatentOptimizer
from freq_inversion.latents import Latent
from freqkit.config import Precision, require_nonempty
from freqkit.evaluation import (
    Evaluation,
    EvaluationInputs,
    Metric,
    Result,
    describe_resize,
    evaluate_pretrained,
    resolve_evaluation_config,
)
from freqkit.filesystem import redact_location
from freqkit.training import Scorer

SEARCH_TIME = Metric("search_seconds", "Seconds per image")
STEP_COUNT = Metric("steps", "Steps")
# Receives the batch, its optimiser, and the steps and seconds so far. Its own run time is not counted.
ProgressCallback = Callable[[range, LatentOptimizer, int, float], None]


def evaluate(
    generator: str | None,
    encoder: str | None,
    search: Search,
    config: EvaluationConfig,
    device: str = "auto",
    precision: Precision = "auto",
) -> Result:
    """Score `search` with the model `generator`, starting from the prediction of `encoder` if there is one."""

    def score_model(inverter: Inverter) -> Result:
        resolved_config = config.resolve_extractor(bool(inverter.loss_networks))
        return Evaluator(resolved_config, inverter.size, inverter.runtime.device).score_model(inverter, search)

    return evaluate_pretrained(
        lambda _, **options: load_inverter(generator, encoder, **options),
        encoder or generator,
        score_model,
        device,
        precision,
    )


class Evaluator:
    """Scores any number of models, loading the images and the metrics' networks once."""

    def __init__(self, config: EvaluationConfig, size: int, device: torch.device) -> None:
        require_nonempty(data=config.data)
        self.config, self._evaluation = config, Evaluation([*config.metrics, SEARCH_TIME, STEP_COUNT], config, device)
        self.inputs = EvaluationInputs.load(config.data, config.data_options, config.count, size)

    def compute_paired_metrics(self, reconstructions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the PSNR and LPIPS of each pair by label, if they are among the configured metrics."""
        return self._evaluation.paired(reconstructions, targets, ("psnr", "lpips"))

    def score_model(
        self,
        model: Inverter,
        search: Search,
        on_progress: ProgressCallback | None = None,
        on_batch: Callable[[range, Tensor], None] | None = None,
    ) -> Result:
        """Invert the inputs with `search`, and score the reconstructions and the time, which includes any tuning.

        `on_batch` receives each batch and its final reconstructions.
        """
        evaluation, search = self._evaluation.fresh(), replace(search, steps=search.step_count)
        batch_size = self.config.batch_size or model.runtime.get_batch_size(model.size**2)
        model.descent(self.inputs.images[:1], search)  # Initialise VGG and the principal axes untimed.
        for batch in evaluation.batches(len(self.inputs.images), batch_size):
            targets, seconds, start_time = self.inputs.images[batch.start : batch.stop], 0.0, time.perf_counter()
            optimizer = model.descent(targets, search)
            for step_count in optimizer.run():
                seconds += time.perf_counter() - start_time
                if on_progress:
                    on_progress(batch, optimizer, step_count, seconds)
                start_time = time.perf_counter()
            latents = model.finish_search(optimizer)
            seconds_per_image = [(seconds + time.perf_counter() - start_time) / len(batch)] * len(batch)
            reconstructions = render_latents(model, latents)
            if on_batch:
                on_batch(batch, reconstructions)
            evaluation.add(
                batch,
                reconstructions,
                targets,
                search_seconds=seconds_per_image,
                steps=optimizer.step_counts,
            )
            evaluation.add_real(batch, targets)
        start = "the encoder's guess" if model.encoder else "the mean latent"
        protocol = {
            "search": str(replace(search, vgg=redact_location(search.vgg))),
            "start": start,
            "batch size": batch_size,
        }
        return evaluation.result(
            split=self.inputs.describe(),
            resize=describe_resize(model.size),
            protocol=protocol,
            model=model,
            inputs=[self.inputs],
        )


def render_latents(model: Inverter, latents: Iterable[Latent]) -> Tensor:
    """Return the images of `latents`, as (B, 3, H, W)."""
    return torch.stack(list(map(model.drawer(), latents)))


def create_validation_scorer(config: Config, model: Inverter, device: torch.device) -> Scorer:
    """Return the function that `--evaluate_every` calls with the model."""
    evaluator = Evaluator(resolve_evaluation_config(config), model.size, device)
    return lambda model: evaluator.score_model(model, Search(steps=0)).scalars()
