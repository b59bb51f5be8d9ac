"""A run that is restored from its latest checkpoint, and the actions that the training loop schedules on it."""

import logging
from collections.abc import Generator
from contextlib import closing
from functools import cached_property

import torch
from PIL.Image import Image
from torch import Tensor

from freqkit.config import TrainConfig
from freqkit.errors import UserError
from freqkit.images import save_image
from freqkit.runtime import Runtime, get_distributed_context, resolve_runtime
from freqkit.training.batch_iterator import iterate_feed_batches
from freqkit.training.batching import BatchShard
from freqkit.training.derived_settings import warn_of_finished_schedules
from freqkit.training.loss_meter import LossMeter
from freqkit.training.preview import load_preview_inputs, render_preview_grid, use_eval_mode
from freqkit.training.run_writer import RunWriter
from freqkit.training.task import Batch, Task
from freqkit.training.trainer import Trainer

logger = logging.getLogger(__name__)


class TrainingRun:
    """Every rank calls each method, except the `save_*` methods, which are for the main process alone."""

    def __init__(
        self, config: TrainConfig, task: Task, writer: RunWriter, shard: BatchShard, device: torch.device
    ) -> None:
        if shard.micro_batch_size < task.least_micro_batch:
            raise UserError(f"these networks need a micro-batch of at least {task.least_micro_batch} in each process")
        self.config, self.writer = config, writer
        self._task, self._shard, self._device = task, shard, device
        self._context = context = get_distributed_context()
        self._scorer = task.judge() if task.judge and config.evaluate_every else None
        self._loss_meter = LossMeter()
        runtime = resolve_runtime(device, config.precision, config.compile, repeats=config.steps)
        self.trainer = Trainer(task, shard, runtime, config.seed)
        self.progress = writer.directory.restore_checkpoint(self.trainer.get_state())
        if context.all_reduce_any(self.progress != context.run_on_main_process(lambda: self.progress)):
            raise UserError(
                f"the machines read different checkpoints in {writer.directory.path}: all must see the same directory"
            )
        self._log_summary(runtime)

    def iterate_batches(self) -> Generator[dict[str, Tensor], None, None]:
        """Yield this rank's images for each step from the current one on."""
        seed, worker_count = self.config.seed, self.config.workers
        return iterate_feed_batches(self._task.feeds, self._shard, seed, self.progress.step, self._device, worker_count)

    def take_step(self, step: int, images: Batch) -> None:
        self._loss_meter.add_losses(self.trainer.step(step, images))

    def log_losses(self) -> dict[str, float]:
        """Log and return the mean losses since the last call."""
        losses = self._loss_meter.pop_means(self.progress.step)
        self._write_metrics(losses)
        return losses

    def log_scores(self) -> None:
        self._write_metrics(self._compute_scores())

    def save_checkpoint(self) -> None:
        self.writer.save_checkpoint(self.trainer, self.progress)

    def save_preview(self) -> None:
        save_image(self._render_preview(), self.writer.directory.samples / f"step-{self.progress.step:09}.jpg")

    def perform_dry_run(self) -> None:
        """Run each phase that the remaining steps contain, then the evaluation and a preview, and write nothing."""
        remaining_steps = range(self.progress.step, max(self.config.steps, self.progress.step + 1))
        steps = sorted({step for phase in self._task.phases for step in phase.get_due_steps(remaining_steps)[:1]})
        with closing(self.iterate_batches()) as batches:
            for step in steps:
                self.take_step(step, next(batches))
        values = self._loss_meter.pop_means(max(steps, default=remaining_steps.start) + 1) | self._compute_scores()
        if self.config.preview_every:
            self._render_preview()
        logger.info("dry run passed: " + ", ".join(f"{name} {value:.4g}" for name, value in values.items()))

    def _log_summary(self, runtime: Runtime) -> None:
        config, shard = self.config, self._shard
        for name, feed in self._task.feeds.items():
            logger.info(f"{name}: {feed.source.describe()}")
        logger.info(
            f"{runtime}; batch {config.batch_size} = {self._context.world_size} process(es) "
            f"x {len(shard.micro_batch_offsets)} micro-batch(es) x {shard.micro_batch_size}"
        )
        if self.progress.step:
            logger.info(f"resuming {self.writer.directory.path} at step {self.progress.step}")
        elif config.init:
            logger.info(f"fine-tuning {config.init}, with fresh optimizers")
        if self._context.is_main_process and self.progress.step < config.steps:
            warn_of_finished_schedules(self._task, config.steps)

    def _write_metrics(self, values: dict[str, float]) -> None:
        self._context.run_on_main_process(lambda: self.writer.write_metrics(self.progress, values))

    def _compute_scores(self) -> dict[str, float]:
        with use_eval_mode(self.trainer.model):
            return dict(self._scorer(self.trainer.model)) if self._scorer else {}

    @cached_property
    def _preview_inputs(self) -> dict[str, Tensor]:
        return load_preview_inputs(self._task, self._device)

    def _render_preview(self) -> Image:
        return render_preview_grid(self._task, self.trainer.model, self._preview_inputs, self._shard.micro_batch_size)
