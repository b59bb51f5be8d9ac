"""The training loop: when to log, preview, evaluate, save and stop."""

import logging
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from freqkit.config import TrainConfig, require_nonempty
from freqkit.data import exit_if_worker
from freqkit.errors import UserError, get_first_line, require_extra
from freqkit.progress import create_progress_bar
from freqkit.runtime import (
    get_distributed_context,
    get_launcher_overrides,
    initialize_distributed,
    record_failure,
    wrap_out_of_memory_errors,
)
from freqkit.training.batching import divide_batch
from freqkit.training.derived_settings import resolve_schedules
from freqkit.training.draws import preserve_generators, seed_global_generator
from freqkit.training.loss_meter import DivergenceError
from freqkit.training.run import TrainingRun
from freqkit.training.run_directory import Progress, RunDirectory
from freqkit.training.run_writer import RunWriter
from freqkit.training.signals import defer_signals
from freqkit.training.task import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """The state of a run when `fit` returns.

    Attributes:
        directory: The run directory.
        step: The number of completed steps.
        finished: False after `max_time`, a dry run, or a signal that the host program handles.
    """

    directory: Path
    step: int
    finished: bool


def fit[C: TrainConfig](
    config: C, build: Callable[[C, torch.device], Task], schedule_lengths: Mapping[str, int] | None = None
) -> TrainingResult:
    """Train the task that `build` returns, or resume its run in `config.out`.

    Args:
        config: The settings. Each `*_steps` field that is None is set to the step count of a new run.
        build: Creates the task on a device. It must load its model from `config.init` if that is set.
        schedule_lengths: Other values for such `*_steps` fields, by their flag names.

    Returns:
        The run directory, the number of completed steps, and whether that is `config.steps`.

    Raises:
        KeyboardInterrupt: After saving, on SIGINT.
        SystemExit: After saving, on another signal that would have terminated the process.

    Example:
        >>> from freqkit.config import Adam
        >>> from freqkit.models import Model
        >>> from freqkit.training import Network, Phase, Preview
        >>> class Scalar(Model):
        ...     architecture, Config = "Scalar", dataclass(type("Config", (), {}))
        >>> def build(config, device):
        ...     model = Scalar(Scalar.Config())
        ...     model.value = torch.nn.Parameter(torch.ones(()))
        ...     phase = Phase("fit", lambda batch: {"square": model.value.square()}, updates=["scalar"])
        ...     return Task(model, {"scalar": Network(model, Adam())}, [phase], {}, Preview(lambda *_: []))
        >>> result = fit(TrainConfig(out="run", steps=2, preview_every=0, device="cpu"), build)
        >>> result.step, result.finished
        (2, True)
    """
    exit_if_worker()
    deadline = time.monotonic() + config.max_seconds
    require_nonempty(out=config.out)
    for tracker in config.trackers:
        require_extra(tracker, tracker)
    config = replace(config, **get_launcher_overrides(vars(config)))
    device, context = initialize_distributed(config.device), get_distributed_context()
    directory = RunDirectory(config.out)
    shard = divide_batch(config.batch_size, config.micro_batch, context.rank, context.world_size)
    advice = "use smaller images or a smaller network, or --compile false"
    if shard.micro_batch_size > 1:
        advice = f"set --micro_batch below {shard.micro_batch_size}, which keeps the run; or {advice}"
    with (
        ExitStack() as stack,
        wrap_out_of_memory_errors(advice),
        preserve_generators(device),
        torch.inference_mode(False),  # This also enables gradients.
    ):
        stack.push(lambda error_type, *_: record_failure() if error_type else None)
        context.run_on_main_process(directory.require_writable)
        if not config.dry_run:
            context.run_on_main_process(lambda: stack.enter_context(directory.acquire_lock()))
        record = context.run_on_main_process(directory.read_record)
        config = resolve_schedules(config, record.experiment if record else {}, schedule_lengths or {})
        seed_global_generator(device, config.seed, "first weights")
        # A resumed run loads its own model, so the original `init` need not exist any more.
        task = build(replace(config, init=str(directory.model)) if directory.has_readable_model else config, device)
        writer = stack.enter_context(closing(RunWriter(directory, record, config, task)))
        run = TrainingRun(config, task, writer, shard, device)
        if config.dry_run:
            run.perform_dry_run()
        else:
            with defer_signals() as signals:
                TrainingLoop(run, deadline, signals).train()
        step = run.progress.step
        return TrainingResult(directory.path, step, finished=step >= config.steps and not config.dry_run)


class TrainingLoop:
    """Advances `run` until its last step, `time.monotonic()` reaches `deadline`, or a rank has `signals`."""

    def __init__(self, run: TrainingRun, deadline: float, signals: list[int]) -> None:
        self._run, self._deadline, self._signals = run, deadline, signals
        self._context = get_distributed_context()
        self._has_unsaved_steps = False

    def train(self) -> None:
        """Run the remaining steps. After an error other than divergence, save the last completed step."""
        run = self._run
        if run.progress.step >= run.config.steps:
            # The process may have been killed between writing the last checkpoint and its model.
            self._context.run_on_main_process(lambda: run.writer.save_model(run.trainer.model, run.progress.step))
            logger.info(f"nothing to do: a --steps above {run.progress.step} would extend the run")
            return
        with closing(run.iterate_batches()) as batches:
            try:
                self._run_steps(batches)
            except BaseException as error:
                if isinstance(error, torch.OutOfMemoryError):
                    traceback.clear_frames(error.__traceback__)  # They hold the activations, and saving needs memory.
                if self._has_unsaved_steps and self._context.is_main_process and not isinstance(error, DivergenceError):
                    self._save_after_error()
                raise
        if run.progress.step < run.config.steps:
            self._report_stop(signal.Signals(self._signals[0]).name if self._signals else "--max_time")
        else:
            logger.info(f"wrote {run.writer.directory.model}")

    def _run_steps(self, batches: Iterator[dict[str, Tensor]]) -> None:
        run, context, step_count, initial = self._run, self._context, self._run.config.steps, self._run.progress
        with create_progress_bar(step_count, "step", initial.step, visible=context.is_main_process) as bar:
            start_time, images = time.monotonic(), next(batches)
            for step in range(initial.step, step_count):
                run.take_step(step, images)
                if step == initial.step:  # A launch that cannot complete a step leaves the directory unchanged.
                    context.run_on_main_process(lambda: run.writer.initialize_directory(initial.step))
                run.progress = Progress(step + 1, initial.seconds + time.monotonic() - start_time)
                self._has_unsaved_steps, failure = True, None
                try:
                    bar.update()
                    if step + 1 < step_count:
                        images = next(batches)  # This overlaps the GPU's work, which the all-reduce below waits for.
                except Exception as error:  # The main process, which saves, may be another rank.
                    failure = error
                should_stop = failure is not None or bool(self._signals) or time.monotonic() >= self._deadline
                if context.all_reduce_any(should_stop):
                    self._stop(failure)
                    return
                if losses := self._run_periodic_actions():
                    bar.set_postfix({name: x for name, x in losses.items() if name.endswith("_loss")}, refresh=False)

    def _stop(self, failure: Exception | None) -> None:
        """Save, and propagate the cause to every rank: raise the error, or append the signal to `signals`."""
        causes = self._context.all_gather_object((get_first_line(failure) if failure else None, self._signals[:1]))
        self._signals += [number for _, numbers in causes for number in numbers]
        if messages := [message for message, _ in causes if message]:
            self._run.log_losses()
            self._save_checkpoint()
            self._report_stop("an error")
            raise failure or UserError(messages[0])
        self._run_periodic_actions(stopping=True)

    def _run_periodic_actions(self, stopping: bool = False) -> dict[str, float]:
        """Log, save, preview and evaluate where the interval is due. Return the losses that were logged."""
        run, config, step = self._run, self._run.config, self._run.progress.step

        def is_due(interval: int) -> bool:
            return interval > 0 and (step % interval == 0 or step == config.steps)

        should_save = stopping or is_due(config.save_every)
        losses = run.log_losses() if should_save or is_due(config.log_every) else {}
        if should_save:  # First, so that a failing preview or evaluation loses no step.
            self._save_checkpoint()
        if is_due(config.preview_every):
            self._context.run_on_main_process(run.save_preview)
        if is_due(config.evaluate_every):
            run.log_scores()
        return losses

    def _save_checkpoint(self) -> None:
        self._has_unsaved_steps = False  # A failed save is not retried.
        self._context.run_on_main_process(self._run.save_checkpoint)

    def _save_after_error(self) -> None:
        """Use no collective, since the other ranks may have exited, and do not mask the original error."""
        run = self._run
        try:
            if (step := run.trainer.roll_back()) is None:
                raise UserError("an update was applied only in part")
            run.progress = replace(run.progress, step=step)
            run.save_checkpoint()
        except Exception as error:
            with suppress(OSError):
                saved_step = run.writer.directory.saved_step
                logger.warning(f"the steps after step {saved_step} are not saved: {get_first_line(error)}")
        else:
            self._report_stop("an error")

    def _report_stop(self, cause: str) -> None:
        step = self._run.progress.step
        with suppress(OSError):  # A closed terminal or pipe may be the cause.
            logger.info(f"stopped by {cause}, and saved step {step}; the same command resumes the run")
