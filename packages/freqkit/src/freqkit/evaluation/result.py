"""The result of an evaluation, as a table, as JSON and as a row of a training log."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from freqkit.errors import UserError, get_first_line
from freqkit.evaluation.metrics.metric import Metric
from freqkit.filesystem import expand_path, write_text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Score:
    """One metric's value."""

    metric: Metric
    value: float
    interval: tuple[float, float] | None = None
    """The 95% confidence interval."""
    samples: list[float] = field(default_factory=list, repr=False)
    """A value for each sample, whose mean is `value`. Recall has one for each real image, and a timing has none."""

    def rename(self, name: str, title: str) -> "Score":
        """Return this score under another metric `name` and `title`."""
        return replace(self, metric=replace(self.metric, name=name, title=title))


@dataclass(frozen=True)
class Result:
    """The scores of one evaluation by metric name. `result[name]` is a score's value.

    Example:
        >>> result = Result({"mse": Score(Metric("mse", "MSE"), 0.25)}, {"samples": 1})
        >>> result.save("result.json")
        >>> Result.load("result.json").scalars()
        {'eval/mse': 0.25}
    """

    scores: dict[str, Score]
    protocol: dict[str, Any]
    """How the scores were computed: sample counts, split, resize, extractor and the task's entries."""
    warnings: list[str] = field(default_factory=list)
    band_errors: list[float] = field(default_factory=list)
    """The MSE in each band that `BAND_PERIODS` bounds, coarsest first; empty without references."""
    indices: list[int] = field(default_factory=list, repr=False)
    clusters: dict[str, list[int]] = field(default_factory=dict, repr=False)

    def __getitem__(self, name: str) -> float:
        return self.scores[name].value

    def table(self) -> str:
        """Return the scores, the protocol and the warnings as plain text."""
        rows = [("Metric", "Value", "95% interval", "Better")]
        for score in self.scores.values():
            interval = " to ".join(map(format_number, score.interval or ()))
            better = "higher" if score.metric.higher_is_better else "lower"
            rows.append((score.metric.label, format_number(score.value), interval, better))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        protocol = [f"{key}: {value}" for key, value in self.protocol.items()]
        return "\n".join([*lines, "", *protocol, *(f"warning: {warning}" for warning in self.warnings)])

    def scalars(self) -> dict[str, float]:
        """Return the finite scores under keys such as `eval/ssim`, with any backbone appended: `eval/lpips-vgg`."""
        return {
            "-".join([f"eval/{name}", *score.metric.backbone.split()]): score.value
            for name, score in self.scores.items()
            if math.isfinite(score.value)
        }

    def save(self, path: Path | str) -> None:
        """Write strict JSON to `path`. A non-finite number becomes the string "inf", "-inf" or "nan"."""
        scores = {
            name: {"label": score.metric.label, **vars(score), "metric": asdict(score.metric)}
            for name, score in self.scores.items()
        }
        document = _encode_nonfinite({"format_version": FORMAT_VERSION, **vars(self), "scores": scores})
        write_text(expand_path(path), json.dumps(document, allow_nan=False, default=str) + "\n")

    @classmethod
    def load(cls, path: Path | str) -> "Result":
        """Read a file that `save` wrote, or raise `UserError`."""
        try:
            document = json.loads(expand_path(path).read_text(encoding="utf-8"))
            document.pop("mark", None)
            if (version := document.pop("format_version")) != FORMAT_VERSION:
                raise ValueError(f"its format_version is {version}, and this release reads {FORMAT_VERSION}")
            return cls(
                **document | {"scores": {name: _parse_score(document) for name, document in document["scores"].items()}}
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"cannot read {path} as the result of an evaluation: {get_first_line(error)}") from error


def format_number(value: float) -> str:
    """Format `value` with four significant digits, including trailing zeros."""
    return f"{value:#.4g}".removesuffix(".")


def _parse_score(document: dict[str, Any]) -> Score:
    interval = document["interval"] and tuple(document["interval"])
    return Score(
        Metric(**document["metric"]), float(document["value"]), interval, list(map(float, document["samples"]))
    )


def _encode_nonfinite(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _encode_nonfinite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_encode_nonfinite(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
