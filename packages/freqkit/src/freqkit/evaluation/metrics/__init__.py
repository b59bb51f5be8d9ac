"""One module for each family of metrics. To add a metric, write its function and one entry in `registry.METRICS`."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.evaluation.metrics.metric import Metric
    from freqkit.evaluation.metrics.registry import METRICS

export_lazily(__name__)
