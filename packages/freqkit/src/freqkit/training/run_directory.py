"""The run directory: its record, its lock and its checkpoints. See docs/formats.md."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock
from torch import Tensor

from freqkit.config import TrainConfig, serialize_to_yaml
from freqkit.errors import UserError
from freqkit.filesystem import PARTIAL_PREFIX, expand_path, require_writable, write_text
from freqkit.models import WEIGHTS_FILE_NAME, Model, copy_state_strictly, read_tensors, write_tensors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Progress:
    """The number of completed steps of a run, and their total duration."""

    step: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class RunRecord:
    """The contents of run.json: the run's id for trackers, its experiment, and the card of its initial weights."""

    id: str
    experiment: dict[str, Any]
    origin: str


class RunDirectory:
    """The paths of a run's files, as attributes, and the operations on those files."""

    def __init__(self, path: str | Path) -> None:
        self.path = expand_path(path)
        self.record = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.samples = self.path / "samples"
        self.metrics = self.path / "metrics.jsonl"
        self.data_files = self.path / "data_files.json"
        self._damaged_checkpoints: list[Path] = []

    @property
    def has_model(self) -> bool:
        return self.record.exists() and (self.model / WEIGHTS_FILE_NAME).exists()

    @property
    def has_readable_model(self) -> bool:
        try:
            read_tensors(self.model / WEIGHTS_FILE_NAME, lambda _: False)
        except UserError:
            return False
        return self.has_model

    @property
    def saved_step(self) -> int:
        return max((int(path.stem.removeprefix("step-")) for path in self._list_checkpoints()), default=0)

    def require_writable(self) -> None:
        for directory in (self.path, self.checkpoints, self.model, self.samples):
            require_writable(directory)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory, or raise `UserError`. The operating system releases the lock if the process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"{self.path} is in use by another launch") from None
        with lock:
            yield

    def read_record(self) -> RunRecord | None:
        """Return the record that `initialize` wrote, or None if the directory contains no run."""
        if not self.record.exists():
            for path in (self.config, self.checkpoints, self.model, self.samples, self.metrics, self.data_files):
                if path.exists():
                    raise UserError(f"{self.path} is not a run directory, and training would overwrite its {path.name}")
            return None
        try:
            record = json.loads(self.record.read_bytes())
            if (version := record.pop("format_version")) > FORMAT_VERSION:
                raise UserError(f"{self.path} has format {version}: it needs a later release of freqkit")
            return RunRecord(**record)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.record} is not a valid run record: {error!r}") from error

    def initialize(self, record: RunRecord, config: TrainConfig) -> None:
        """Write run.json and config.yaml, delete partial files, and rename damaged checkpoints."""
        write_text(self.record, json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}, indent=2) + "\n")
        write_text(self.config, serialize_to_yaml(config))
        for directory in (self.path, self.checkpoints, self.model, self.samples):
            for partial_file in directory.glob(f"{PARTIAL_PREFIX}*"):
                partial_file.unlink()
        while self._damaged_checkpoints:  # They would otherwise count towards `keep_checkpoints`.
            path = self._damaged_checkpoints.pop()
            path.replace(path.with_name(f"{path.name}.damaged"))

    def save_checkpoint(self, state: Mapping[str, Tensor], progress: Progress, keep_count: int) -> None:
        """Write `state`, and delete all but the latest `keep_count` checkpoints."""
        path = self.checkpoints / f"step-{progress.step:09}.safetensors"
        write_tensors(path, state, {"position": json.dumps(asdict(progress))})
        for old_path in self._list_checkpoints()[:-keep_count]:
            old_path.unlink()

    def save_model(self, model: Model, card: str) -> None:
        """Write `model/` with `card`, unless the user has edited the card that is there."""
        model.card = card
        model.save_pretrained(self.model)

    def restore_checkpoint(self, state: Mapping[str, Tensor]) -> Progress:
        """Fill `state` from the latest checkpoint that can be read, if there is any checkpoint."""
        errors = []
        for path in reversed(self._list_checkpoints()):
            try:
                tensors, metadata = read_tensors(path)
            except UserError as error:
                errors.append(error)
                self._damaged_checkpoints.append(path)
                continue
            copy_state_strictly(state, tensors, path)
            if errors:
                logger.warning(f"{errors[0]}; resuming from {path.name} instead")
            return Progress(**json.loads(metadata["position"]))
        advice = f"{self.path} has no checkpoint left to resume; pass it as --init of a new run"
        if errors or self.has_model:
            raise UserError(f"{errors[0]}; {advice}" if errors else advice)
        return Progress()

    def _list_checkpoints(self) -> list[Path]:
        return sorted(self.checkpoints.glob(f"step-{'[0-9]' * 9}.safetensors"))
