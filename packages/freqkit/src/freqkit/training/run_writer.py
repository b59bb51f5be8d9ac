"""Checks that a launch matches its run directory, and writes its files there."""

from collections.abc import Mapping
from uuid import uuid4

import torch

from freqkit.config import TrainConfig
from freqkit.errors import UserError
from freqkit.models import Model
from freqkit.runtime import get_distributed_context
from freqkit.training.data_files import describe_changes, get_sources, require_outside_sources, write_file_lists
from freqkit.training.derived_settings import apply_model_settings, get_model_settings
from freqkit.training.experiment import (
    FINGERPRINT_PREFIX,
    describe_experiment,
    get_fingerprints,
    get_recorded_config,
    get_recorded_fingerprints,
    redact_urls,
    require_same_experiment,
)
from freqkit.training.log import MetricsLog
from freqkit.training.loss_meter import create_divergence_error
from freqkit.training.model_card import create_model_card
from freqkit.training.run_directory import Progress, RunDirectory, RunRecord
from freqkit.training.task import Task
from freqkit.training.trainer import Trainer


class RunWriter:
    """Raises `UserError` in every process if the launch contradicts `record`. Only the main process writes."""

    def __init__(self, directory: RunDirectory, record: RunRecord | None, config: TrainConfig, task: Task) -> None:
        self.directory, self._task, self._sources = directory, task, get_sources(config, task)
        self._log: MetricsLog | None = None
        get_distributed_context().run_on_main_process(lambda: require_outside_sources(directory, config, task))
        fingerprints, model_settings = get_fingerprints(task), get_model_settings(config, task)
        experiment, self._changed_sources = describe_experiment(config, fingerprints), []
        if record:
            old_fingerprints = get_recorded_fingerprints(record.experiment)
            self._changed_sources = [
                name
                for name, source in self._sources.items()
                if not source.has_fingerprint(old_fingerprints.get(name, "").removeprefix(FINGERPRINT_PREFIX))
            ]
            # Another name for the split of the same images is no change. Changed images get their own message.
            split_fields = {f"{name}_options.split" for name in self._sources if name not in self._changed_sources}
            exempt_fields = (split_fields & experiment.keys()) | (old_fingerprints.keys() & fingerprints.keys())
            exempt_values = {name: experiment[name] for name in exempt_fields}
            require_same_experiment(record.experiment | exempt_values, config, fingerprints, model_settings)
            if self._changed_sources and not config.accept_changed_data:
                raise UserError(
                    f"{self._describe_changes()} since {config.out} was trained on it: "
                    "restore it, or pass --accept_changed_data to resume on the new data"
                )
            # config.yaml has the model's values. The command that began the run must still match it too.
            experiment |= {name: record.experiment[name] for name in model_settings.keys() & record.experiment}
        self._config = apply_model_settings(config, model_settings, resuming=record is not None)
        origin = redact_urls(record.origin if record else task.model.card)
        self._record = RunRecord(record.id if record else uuid4().hex, experiment, origin)

    def initialize_directory(self, step: int) -> None:
        """Write the run's record and settings, and open its log at `step`."""
        self.directory.initialize(self._record, get_recorded_config(self._config))
        if self._changed_sources or not self.directory.data_files.exists():
            write_file_lists(self.directory.data_files, self._sources)
        self._log = MetricsLog(self.directory, self._config, step, self._record.id)

    def write_metrics(self, progress: Progress, values: Mapping[str, float]) -> None:
        assert self._log is not None
        self._log.write_row(progress, values)

    def save_checkpoint(self, trainer: Trainer, progress: Progress) -> None:
        """Write a checkpoint and the model. Raise `DivergenceError` instead if the state is not finite."""
        state = trainer.get_state()
        # A loss is computed before its update, so the last update is checked here.
        if not torch.stack([x.isfinite().all() for x in state.values()]).all():
            raise create_divergence_error("the weights or their gradients", progress.step)
        if not self.directory.record.exists():  # The directory was renamed or deleted during training.
            self.directory.initialize(self._record, get_recorded_config(self._config))
        self.directory.save_checkpoint(state, progress, self._config.keep_checkpoints)
        self.save_model(trainer.model, progress.step)

    def save_model(self, model: Model, step: int) -> None:
        self.directory.save_model(model, create_model_card(self._config, self._task, step, self._record.origin))

    def close(self) -> None:
        if self._log:
            self._log.close()

    def _describe_changes(self) -> str:
        return " and ".join(
            f"--{name} has changed ({describe_changes(self.directory.data_files, name, self._sources[name])})"
            for name in self._changed_sources
        )
