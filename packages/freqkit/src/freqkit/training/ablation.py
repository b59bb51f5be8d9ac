"""`compare`: trains variants on the same seeds and data order, and reports on them side by side."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import ClassVar

import torch
from PIL.Image import Image

from freqkit.config import CompareOptions, TrainConfig, require_nonempty
from freqkit.errors import UserError
from freqkit.evaluation import Curve, EvaluationInputs, Result, Variant, reserve_report, write_report
from freqkit.filesystem import OutputGuard, compute_source_digests, expand_path, redact_location
from freqkit.images import to_image
from freqkit.models import WEIGHTS_FILE_NAME, find_model
from freqkit.runtime import get_distributed_context, initialize_distributed
from freqkit.training.experiment import get_recorded_fingerprints, require_same_experiment
from freqkit.training.log import read_metrics
from freqkit.training.loop import TrainingResult
from freqkit.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)


# For each column's title, one (caption, image) pair per row of the report.
InputColumns = Mapping[str, Sequence[tuple[str, Image]]]


@dataclass(frozen=True)
class VariantResult:
    """One model's scores, its output image for each row of the report, and its trade-off curves by title."""

    result: Result
    images: Sequence[Image] = ()
    curves: Mapping[str, Curve] = field(default_factory=dict)


class VariantEvaluator[C: TrainConfig](ABC):
    """The task-specific part of `compare`.

    Attributes:
        command: The name in the report's mark, such as `cwdiffusion compare`.
        title: The report's heading.
    """

    command: ClassVar[str]
    title: ClassVar[str]

    def __init__(self, config: C) -> None:
        self.config, self.device = config, initialize_distributed(config.device)

    @abstractmethod
    def evaluate_model(self, model_directory: Path) -> VariantResult:
        """Load and score one trained model."""

    def get_input_columns(self) -> InputColumns:
        """Return the images to show before the models' outputs. Called after all models are evaluated."""
        return {}

    def get_notes(self, variants: Sequence[Variant]) -> list[str]:
        """Return the paragraphs to add to the report."""
        return []


@dataclass(frozen=True)
class _Job[C: TrainConfig]:
    variant: str
    config: C


def compare_variants[C: TrainConfig](
    config: C,
    options: CompareOptions,
    apply_variant: Callable[[C, str], C],
    train: Callable[[C], TrainingResult],
    evaluator: VariantEvaluator[C],
    overwrite: bool = False,
) -> Path | None:
    """Train each variant with each seed under `config.out`, and write the report.

    Args:
        config: The settings that the variants share.
        options: The variants and seeds, or the existing runs.
        apply_variant: Returns `config` with the changes that a variant's name specifies.
        train: The task's training function.
        evaluator: Scores the trained models.
        overwrite: Replace an existing report of other inputs.

    Returns:
        The report's path, or None if training is incomplete or `options.only` is set.
    """
    guard = create_report_guard(evaluator.command, config, options, overwrite)
    if options.runs:
        runs = {name: [RunDirectory(location)] for name, location in _name_runs(options.runs).items()}
    else:
        jobs = _create_jobs(config, options, apply_variant)
        if not options.report_only and not _train_jobs(_select_jobs(jobs, options.only), train, config):
            return None
        if options.only is not None:
            return None
        runs = _get_finished_runs(jobs)
    model_directories = {run.path: find_model(run.path) for seed_runs in runs.values() for run in seed_runs}
    variants = [_evaluate_variant(name, seed_runs, model_directories, evaluator) for name, seed_runs in runs.items()]
    notes = [_describe_training_cost(variants), *evaluator.get_notes(variants)]
    return write_comparison_report(
        guard, expand_path(config.out), evaluator.title, variants, evaluator.get_input_columns(), notes
    )


def create_input_column(inputs: EvaluationInputs, row_count: int) -> list[tuple[str, Image]]:
    """Return the first `row_count` images of `inputs`, captioned with their names."""
    return list(zip(inputs.names, map(to_image, inputs.images[:row_count]), strict=False))


def write_comparison_report(
    guard: OutputGuard, directory: Path, title: str, variants: Sequence[Variant], inputs: InputColumns, notes: list[str]
) -> Path:
    """Call `write_report` in the main process, and return the report's path in every process."""
    report_path = get_distributed_context().run_on_main_process(
        lambda: write_report(directory, title, variants, inputs, notes, guard=guard)
    )
    logger.info("wrote %s", report_path)
    return report_path


def create_report_guard(command: str, config: TrainConfig, options: CompareOptions, overwrite: bool) -> OutputGuard:
    """Return the guard for the report in `config.out`. Raise `UserError` if the report must not be written there."""
    require_nonempty(out=config.out)
    evaluation = getattr(config, "evaluation", config)
    inputs: dict[str, str | tuple[Path, ...]] = {
        **compute_source_digests(config),
        **{f"evaluation.{name}": digest for name, digest in compute_source_digests(evaluation).items()},
        "runs": tuple(find_model(location) / WEIGHTS_FILE_NAME for location in options.runs),
    }
    settings = {"steps": config.steps, "comparison": options, "evaluation": evaluation}
    guard = OutputGuard(command, settings, inputs, overwrite)
    reserve_report(guard, expand_path(config.out))
    return guard


def _name_runs(locations: Sequence[str]) -> dict[str, str]:
    """Map a name for the report to each location. If two redacted locations are equal, all names are numbered."""
    names = {location: redact_location(location) for location in locations}
    if len(set(names.values())) == len(names):
        return {name: location for location, name in names.items()}
    return {f"{number}: {name}": location for number, (location, name) in enumerate(names.items(), 1)}


def _create_jobs[C: TrainConfig](
    config: C, options: CompareOptions, apply_variant: Callable[[C, str], C]
) -> list[_Job[C]]:
    jobs = []
    for variant in dict.fromkeys(options.variants):
        for seed in dict.fromkeys(options.seeds or [config.seed]):
            directory = Path(config.out, f"{variant.replace(':', '-')}-seed{seed}")
            jobs.append(_Job(variant, replace(apply_variant(config, variant), seed=seed, out=str(directory))))
    return jobs


def _select_jobs[C: TrainConfig](jobs: list[_Job[C]], only: int | str | None) -> list[_Job[C]]:
    selected_jobs = [job for index, job in enumerate(jobs) if only is None or str(only) in (str(index), job.variant)]
    if not selected_jobs:
        raise UserError(f"--only expects a variant's name or a run index from 0 to {len(jobs) - 1}, got {only}")
    return selected_jobs


def _train_jobs[C: TrainConfig](jobs: list[_Job[C]], train: Callable[[C], TrainingResult], config: C) -> bool:
    """Train `jobs` in order, within one shared `max_time`. Return whether all have finished."""
    deadline = time.monotonic() + config.max_seconds
    for job in jobs:
        logger.info("training %s, seed %d", job.variant, job.config.seed)
        torch.compiler.reset()  # The variants share code, which Dynamo recompiles at most eight times.
        remaining_seconds = None if config.max_time is None else max(0, round(deadline - time.monotonic()))
        if not train(replace(job.config, max_time=remaining_seconds)).finished and not config.dry_run:
            return False
    return not config.dry_run


def _get_finished_runs[C: TrainConfig](jobs: list[_Job[C]]) -> dict[str, list[RunDirectory]]:
    """Return each variant's runs. Raise `UserError` unless all are finished, with their jobs' settings and data."""
    runs: dict[str, list[RunDirectory]] = {}
    fingerprints: dict[str, str] = {}
    for job in jobs:
        run = RunDirectory(job.config.out)
        if (record := run.read_record()) is None or run.saved_step != job.config.steps:
            raise UserError(
                f"{run.path} is at step {run.saved_step}, but the comparison has --steps {job.config.steps}"
            )
        fingerprints = fingerprints or get_recorded_fingerprints(record.experiment)
        require_same_experiment(record.experiment, job.config, fingerprints)
        runs.setdefault(job.variant, []).append(run)
    return runs


def _evaluate_variant[C: TrainConfig](
    name: str, runs: Sequence[RunDirectory], model_directories: Mapping[Path, Path], evaluator: VariantEvaluator[C]
) -> Variant:
    logger.info("evaluating %s", name)
    seed_results = [evaluator.evaluate_model(model_directories[run.path]) for run in runs]
    first = seed_results[0]
    curves = {title: _average_curves([item.curves[title] for item in seed_results]) for title in first.curves}
    logs = [read_metrics(run.metrics) for run in runs]
    return Variant(name, [item.result for item in seed_results], logs, first.images, curves)


def _average_curves(curves: Sequence[Curve]) -> Curve:
    mean_points = []
    for points in zip(*(curve.points for curve in curves), strict=True):
        x_values, y_values, labels = zip(*points, strict=True)
        mean_points.append((fmean(x_values), fmean(y_values), labels[0]))
    return replace(curves[0], points=mean_points)


def _describe_training_cost(variants: Sequence[Variant]) -> str:
    def describe_cost(variant: Variant) -> str:
        if not all(variant.logs):
            return "not recorded"
        minutes = fmean(log[-1]["seconds"] for log in variant.logs) / 60
        return f"{len(variant.logs)} x {variant.logs[0][-1]['step']:,} steps, {minutes:.1f} minutes a run"

    return "Training: " + "; ".join(f"{variant.name} ({describe_cost(variant)})" for variant in variants) + "."
