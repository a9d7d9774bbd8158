"""Weighted means over files, and paired differences of means, with 95% bootstrap confidence intervals.

Arrays have shape ``(file,)``, and files whose value is NaN are excluded. ``rms=True`` averages as a root mean square.
"""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
lazy from scipy import stats

from highband.pipeline.typing import Array

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 1000
MAX_BATCH_VALUES = 1_000_000  # resampled values in memory at once


class ConfidenceInterval(TypedDict):
    """A mean, its confidence bounds, and the number of files in the sample."""

    mean: float
    low: float
    high: float
    files: int


def compute_weighted_mean(values: Array, weights: Array, *, rms: bool = False) -> float:
    """Return the mean of the finite `values` under `weights`, or NaN if none is finite."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.nan
    weights = weights[is_finite]
    return float(_average_terms(_weight_values(values[is_finite], weights, rms), weights, rms))


def bootstrap_mean(values: Array, weights: Array, *, rms: bool = False) -> ConfidenceInterval | None:
    """Return the weighted mean of `values` with its percentile bootstrap interval, or None if no value is finite."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return None

    def compute_mean(terms: Array, weights: Array, *, axis: int = -1) -> Array:
        return _average_terms(terms, weights, rms, axis)

    samples = [_weight_values(values[is_finite], weights[is_finite], rms), weights[is_finite]]
    mean = float(compute_mean(*samples))
    file_count = int(is_finite.sum())
    low, high = _run_bootstrap(compute_mean, samples).confidence_interval if file_count > 1 else (mean, mean)
    return ConfidenceInterval(mean=mean, low=float(low), high=float(high), files=file_count)


def bootstrap_paired_difference(
    first: Array, second: Array, weights: Array, groups: Array, *, rms: bool = False
) -> ConfidenceInterval | None:
    """Estimate ``mean(first) - mean(second)`` by a paired cluster bootstrap.

    Parameters
    ----------
    first, second : ndarray of shape (file,)
        Two systems' scores. Both use the same resamples, so per-file difficulty cancels.
    weights : ndarray of shape (file,)
    groups : ndarray of shape (file,)
        Cluster labels, such as speakers. Files in a cluster are correlated, so clusters are resampled as units.

    Returns
    -------
    ConfidenceInterval or None
        Student's t interval with the bootstrap standard error, because a percentile interval from few clusters is too
        narrow. None if no file has both scores.
    """
    is_finite = np.isfinite(first) & np.isfinite(second)
    if not is_finite.any():
        return None
    _, group_indices = np.unique(groups[is_finite], return_inverse=True)

    def compute_difference(first_terms: Array, second_terms: Array, weights: Array, *, axis: int = -1) -> Array:
        return _average_terms(first_terms, weights, rms, axis) - _average_terms(second_terms, weights, rms, axis)

    file_terms = [_weight_values(first, weights, rms), _weight_values(second, weights, rms), weights]
    group_sums = [np.bincount(group_indices, terms[is_finite]) for terms in file_terms]
    mean = float(compute_difference(*group_sums))
    group_count = len(group_sums[0])
    margin = 0.0
    if group_count > 1:
        bessel_correction = np.sqrt(group_count / (group_count - 1))
        standard_error = _run_bootstrap(compute_difference, group_sums).standard_error * bessel_correction
        margin = float(standard_error * stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, group_count - 1))
    return ConfidenceInterval(mean=mean, low=mean - margin, high=mean + margin, files=int(is_finite.sum()))


def _weight_values(values: Array, weights: Array, rms: bool) -> Array:
    return weights * (np.square(values) if rms else values)


def _average_terms(terms: Array, weights: Array, rms: bool, axis: int = -1) -> Array:
    mean = terms.sum(axis) / weights.sum(axis)
    return np.sqrt(mean) if rms else mean


def _run_bootstrap(statistic: Callable[..., Array], samples: list[Array]) -> Any:
    """Return SciPy's `BootstrapResult` for `statistic` of the paired `samples`, whose length must be at least 2."""
    return stats.bootstrap(
        samples,
        statistic,
        paired=True,
        n_resamples=RESAMPLE_COUNT,
        batch=max(MAX_BATCH_VALUES // len(samples[0]), 1),
        confidence_level=CONFIDENCE_LEVEL,
        method="percentile",
        rng=np.random.default_rng(0),
    )
