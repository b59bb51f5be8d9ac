"""95% intervals for a mean and for a relative change, over samples and training seeds.

Values are `(seeds, samples)`. Samples that share a cluster (the same content image, say) are not independent, so
whole clusters are resampled. With two crossed kinds of cluster each is resampled on its own, and a sample's weight is
the product of the two: Owen's pigeonhole bootstrap.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

RESAMPLE_COUNT = 2000
Array = NDArray[np.float64]
Clusters = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, if there is more than one sample to estimate that from."""

    value: float
    interval: tuple[float, float] | None = None


def estimate_mean(values: Array, clusters: Clusters = ()) -> Estimate:
    """Return the mean of `values`, `(seeds, samples)`. Each item of `clusters` has a cluster id for every sample."""
    if not np.isfinite(values).all():
        return Estimate(float(values.mean()))
    rng = np.random.default_rng(0)
    (draws,) = _resample_means(values.mean(0, keepdims=True), clusters, rng)
    return _create_estimate(values.mean(), draws + _draw_seed_errors(values.mean(1), rng))


def estimate_relative_change(values: Array, baseline: Array, clusters: Clusters = ()) -> Estimate | None:
    """Return (values - baseline) / |baseline| of the means, with shared resamples and seeds paired in order."""
    if not (np.isfinite(values).all() and np.isfinite(baseline).all() and baseline.mean()):
        return None
    rng = np.random.default_rng(0)
    means, baseline_means = _resample_means(np.stack([values.mean(0), baseline.mean(0)]), clusters, rng)
    # To first order, a seed changes the ratio of the means by (its mean - ratio * its baseline mean).
    seed_means, scaled_baseline_seed_means = values.mean(1), baseline.mean(1) * values.mean() / baseline.mean()
    if len(values) == len(baseline):
        seed_errors = _draw_seed_errors(seed_means - scaled_baseline_seed_means, rng)
    else:
        seed_errors = _draw_seed_errors(seed_means, rng) - _draw_seed_errors(scaled_baseline_seed_means, rng)
    with np.errstate(divide="ignore", invalid="ignore"):
        draws = (means - baseline_means + seed_errors) / np.abs(baseline_means)
    return _create_estimate((values.mean() - baseline.mean()) / abs(baseline.mean()), draws)


def _resample_means(rows: Array, clusters: Clusters, rng: np.random.Generator) -> Array:
    """Return `(rows, RESAMPLE_COUNT)` means; NaN if there is only one cluster, or if a resample is empty."""
    sample_count = rows.shape[1]
    clusterings = [np.unique(ids, return_inverse=True) for ids in clusters or [range(sample_count)]]
    means = np.full((len(rows), RESAMPLE_COUNT), np.nan)
    if all(len(ids) == 1 for ids, _ in clusterings):
        return means
    for draw in range(RESAMPLE_COUNT):
        weights = np.ones(sample_count)
        for ids, membership in clusterings:
            weights *= np.bincount(rng.integers(len(ids), size=len(ids)), minlength=len(ids))[membership]
        if total := weights.sum():
            means[:, draw] = rows @ weights / total
    return means


def _draw_seed_errors(means: Array, rng: np.random.Generator) -> Array:
    """Draw errors of the mean over seeds from Student's t: resampling two or three seeds would understate them."""
    if len(means) == 1:
        return np.zeros(RESAMPLE_COUNT)
    return rng.standard_t(len(means) - 1, RESAMPLE_COUNT) * means.std(ddof=1) / np.sqrt(len(means))


def _create_estimate(value: float, draws: Array) -> Estimate:
    draws = draws[np.isfinite(draws)]
    if not len(draws):
        return Estimate(float(value))
    low, high = np.quantile(draws, [0.025, 0.975])
    return Estimate(float(value), (float(low), float(high)))
