"""Writes losses and scores to `metrics.jsonl` and to the trackers."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from accelerate import PartialState
from accelerate.tracking import GeneralTracker, TensorBoardTracker, WandBTracker

from freqkit.config import TrainConfig
from freqkit.filesystem import write_text
from freqkit.training.experiment import get_tracked_settings
from freqkit.training.run_directory import Progress, RunDirectory


def read_metrics(path: Path) -> list[dict[str, float]]:
    """Return the rows of the `metrics.jsonl` at `path`, or no rows if it does not exist."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # A killed process may have left a truncated last line.
            rows.append(json.loads(line))
    return rows


class MetricsLog:
    """Opens the log at `step`. Later rows are deleted, since those steps will be repeated."""

    def __init__(self, directory: RunDirectory, config: TrainConfig, step: int, run_id: str) -> None:
        self._path = directory.metrics
        retained_rows = (row for row in read_metrics(self._path) if row["step"] <= step)
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in retained_rows))
        self._trackers: list[GeneralTracker] = []
        # The trackers need Accelerate's singleton state. One that is created here must not outlive the run.
        self._owns_state = bool(config.trackers) and not PartialState._shared_state
        if self._owns_state:
            PartialState(cpu=True)
        if "tensorboard" in config.trackers:
            self._trackers.append(TensorBoardTracker("tensorboard", directory.path, purge_step=step + 1))
        if "wandb" in config.trackers:
            project, settings = type(config).__module__.partition(".")[0], get_tracked_settings(config)
            self._trackers.append(
                WandBTracker(
                    project, id=run_id, resume="allow", name=directory.path.name, dir=directory.path, config=settings
                )
            )
        for tracker in self._trackers:
            tracker.start()

    def write_row(self, progress: Progress, values: Mapping[str, float]) -> None:
        json_values = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": progress.step, **json_values, "seconds": round(progress.seconds, 2)}) + "\n")
        for tracker in self._trackers:
            tracker.log(dict(values), step=progress.step)

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.finish()
        if self._owns_state:
            PartialState._reset_state()
