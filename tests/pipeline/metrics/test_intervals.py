import numpy as np
import pytest

from highband.pipeline.metrics.intervals import bootstrap_mean, bootstrap_paired_difference, compute_weighted_mean


def test_interval_width_matches_standard_error():
    values = np.r_[np.random.default_rng(0).normal(size=400), np.nan]
    interval = bootstrap_mean(values, np.ones(401))
    assert interval["files"] == 400
    assert interval["high"] - interval["low"] == pytest.approx(2 * 1.96 / 20, rel=0.15)


def test_weighted_mean_excludes_nan():
    values = np.array([1, 3, np.nan])
    weights = np.array([3, 1, 100])
    assert compute_weighted_mean(values, weights) == bootstrap_mean(values, weights)["mean"] == 1.5
    assert compute_weighted_mean(values, weights, rms=True) == pytest.approx(np.sqrt(3))


def test_pairing_cancels_file_effects():
    rng = np.random.default_rng(0)
    baseline = rng.normal(0, 10, 100)
    interval = bootstrap_paired_difference(baseline + rng.normal(1, 0.1, 100), baseline, np.ones(100), np.arange(100))
    assert 0.95 < interval["low"] < 1 < interval["high"] < 1.05


def test_coverage_with_six_clusters():
    """The true difference is zero, but it is constant over each speaker's ten files."""
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(6), 10)
    intervals = [
        bootstrap_paired_difference(rng.normal(size=6)[speakers], np.zeros(60), np.ones(60), speakers)
        for _ in range(200)
    ]
    assert np.mean([interval["low"] < 0 < interval["high"] for interval in intervals]) > 0.9
