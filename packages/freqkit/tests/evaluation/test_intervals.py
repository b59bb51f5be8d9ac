import numpy as np
import pytest
from scipy import stats

from freqkit.evaluation import bootstrap


def get_interval_width(estimate):
    return estimate.interval[1] - estimate.interval[0]


def test_independent_samples_agree_with_scipy():
    values = np.random.default_rng(1).exponential(size=200)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert bootstrap.estimate_mean(values[None]).interval == pytest.approx(expected, abs=0.015)


def test_crossed_samples_are_covered_only_when_clusters_are_resampled(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 200)
    rng = np.random.default_rng(1)
    clusters = [ids.ravel().tolist() for ids in np.indices((20, 20))]
    clustered = naive = 0
    for _ in range(100):
        values = (rng.normal(size=(20, 1)) + rng.normal(size=20) + rng.normal(0, 0.3, (20, 20))).reshape(1, -1)
        clustered += np.prod(bootstrap.estimate_mean(values, clusters).interval) < 0
        naive += np.prod(bootstrap.estimate_mean(values).interval) < 0
    assert clustered >= 88
    assert naive < 60


def test_seeds_get_students_interval():
    means = np.array([1.0, 1.2, 1.7])
    expected = stats.t.interval(0.95, 2, means.mean(), stats.sem(means))
    assert bootstrap.estimate_mean(means[:, None].repeat(30, 1)).interval == pytest.approx(expected, abs=0.15)


def test_a_change_is_paired_over_samples_and_seeds():
    rng = np.random.default_rng(1)
    baseline = rng.uniform(1, 5, 50) * np.array([[1.0], [1.5], [2.0]])
    change = bootstrap.estimate_relative_change(1.648 * baseline, baseline)
    assert (change.value, *change.interval) == pytest.approx([0.648] * 3)
    assert get_interval_width(bootstrap.estimate_relative_change(1.648 * baseline[::-1], baseline)) > 1
    assert get_interval_width(bootstrap.estimate_relative_change(1.648 * baseline[1:2], baseline)) > 1


def test_an_increase_from_a_negative_baseline_is_positive():
    assert bootstrap.estimate_relative_change(np.full((1, 5), -1.0), np.full((1, 5), -2.0)).value == 0.5


def test_degenerate_values_have_no_interval():
    assert bootstrap.estimate_mean(np.array([[3.0]])) == bootstrap.Estimate(3.0, None)
    assert bootstrap.estimate_mean(np.array([[3.0, np.inf]])) == bootstrap.Estimate(np.inf, None)
    assert bootstrap.estimate_relative_change(np.ones((1, 4)), np.zeros((1, 4))) is None
