"""The report that compares variants: an HTML page, a CSV table and a LaTeX table."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.evaluation.report.page import reserve_report, write_report
    from freqkit.evaluation.report.variant import Curve, Variant

export_lazily(__name__)
