"""The table that compares variants: its numbers, and its CSV and LaTeX forms."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from freqkit.errors import UserError
from freqkit.evaluation import bootstrap
from freqkit.evaluation.bootstrap import Array, Estimate
from freqkit.evaluation.metrics.metric import Metric
from freqkit.evaluation.metrics.registry import get_bootstrap_clusters
from freqkit.evaluation.result import Result, format_number

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@dataclass(frozen=True)
class Cell:
    metric: Metric
    score: Estimate
    change: Estimate | None
    """The change relative to the first variant, as a fraction."""

    @property
    def change_status(self) -> str:
        """The word "better" or "worse" if the interval of the change excludes zero, and otherwise empty."""
        low, high = (self.change and self.change.interval) or (0, 0)
        if low <= 0 <= high:
            return ""
        return "better" if (low > 0) == self.metric.higher_is_better else "worse"


@dataclass(frozen=True)
class Comparison:
    metrics: list[Metric]
    rows: dict[str, list[Cell]]
    seed_counts: dict[str, int]

    def format_csv(self) -> str:
        """Return CSV with one line for each variant and metric. Changes are fractions."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["variant", "seeds", "metric", "value", "low", "high", "change", "change_low", "change_high"])
        for name, cells in self.rows.items():
            for cell in cells:
                numbers = [*_format_csv_estimate(cell.score), *_format_csv_estimate(cell.change)]
                writer.writerow([_escape_csv(name), self.seed_counts[name], _escape_csv(cell.metric.label), *numbers])
        return text.getvalue()

    def format_latex(self) -> str:
        """Return a tabular that needs no package: each score with its interval, and the change below it."""
        arrows = {True: r" $\uparrow$", False: r" $\downarrow$"}
        header = [
            "Variant",
            *(_escape_latex(metric.label) + arrows[metric.higher_is_better] for metric in self.metrics),
        ]
        lines = [rf"\begin{{tabular}}{{l{'c' * len(self.metrics)}}}", r"\hline", _format_latex_row(header), r"\hline"]
        for name, cells in self.rows.items():
            lines.append(
                _format_latex_row(
                    [_escape_latex(name), *(_format_latex_estimate(cell.score, format_number) for cell in cells)]
                )
            )
            if any(cell.change for cell in cells):
                lines.append(
                    _format_latex_row(["", *(_format_latex_estimate(cell.change, format_percent) for cell in cells)])
                )
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def compare_results(variants: Mapping[str, Sequence[Result]]) -> Comparison:
    """Compare each variant's results, one per seed, with those of the first variant."""
    if not variants or not all(variants.values()):
        raise UserError("a comparison needs at least one variant, and a result for each")
    baseline_name, baseline = next(iter(variants.items()))
    rows = {}
    for name, results in variants.items():
        if any(_get_comparability_key(result) != _get_comparability_key(baseline[0]) for result in results):
            raise UserError(
                f"{name!r} and {baseline_name!r} were not all evaluated on the same samples with the same metrics"
            )
        reference_results = None if name == baseline_name else baseline
        rows[name] = [_create_cell(score.metric, results, reference_results) for score in baseline[0].scores.values()]
    seed_counts = {name: len(results) for name, results in variants.items()}
    return Comparison([cell.metric for cell in rows[baseline_name]], rows, seed_counts)


def format_percent(fraction: float) -> str:
    return f"{fraction:+.1%}"


def replace_control_characters(text: str) -> str:
    """Replace control characters, which neither LaTeX nor XML allows, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _get_comparability_key(result: Result) -> object:
    metrics = {score.metric for score in result.scores.values()}
    return metrics, result.indices, result.clusters, result.protocol.get("real images")


def _create_cell(metric: Metric, results: Sequence[Result], baseline: Sequence[Result] | None) -> Cell:
    values, clusters = _stack_samples(metric, results), get_bootstrap_clusters(metric.name, results[0].clusters)
    if values.shape[1] == 1:  # a timing has no samples to resample
        clusters = []
    change = (
        bootstrap.estimate_relative_change(values, _stack_samples(metric, baseline), clusters) if baseline else None
    )
    return Cell(metric, bootstrap.estimate_mean(values, clusters), change)


def _stack_samples(metric: Metric, results: Sequence[Result]) -> Array:
    return np.array([result.scores[metric.name].samples or [result[metric.name]] for result in results])


def _escape_csv(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = " ".join(text.split())
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text


def _format_csv_estimate(estimate: Estimate | None) -> list[str]:
    numbers = [estimate.value, *(estimate.interval or ())] if estimate else []
    return [f"{number:.6g}" for number in numbers] + [""] * (3 - len(numbers))


def _escape_latex(text: str) -> str:
    # The braces stop a preceding line break from parsing a leading [ or * as its argument.
    return (
        "{"
        + "".join(_LATEX_ESCAPES.get(character, character) for character in replace_control_characters(text).strip())
        + "}"
    )


def _format_latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_latex_estimate(estimate: Estimate | None, format_value: Callable[[float], str]) -> str:
    def format_math(value: float) -> str:
        text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", format_value(value))
        return "$" + text.replace("%", r"\%").replace("inf", r"\infty") + "$"

    if estimate is None:
        return ""
    interval = rf" {{\scriptsize [{', '.join(map(format_math, estimate.interval))}]}}" if estimate.interval else ""
    return format_math(estimate.value) + interval
