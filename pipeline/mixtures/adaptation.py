"""Adaptation of a regression to new data, by ridge regression on its errors.

One correction is shared by all components, so a few seconds of data already help. The residual is then corrected
for each component, which takes effect once the component's mass in the new data exceeds its ridge penalty.
"""

from typing import NamedTuple

import numpy as np

from highband.pipeline.mixtures.em import compute_moments
from highband.pipeline.mixtures.quadratic import count_terms, split_by_degree
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.typing import Array


class RidgePenalty(NamedTuple):
    """The L2 penalties on a correction's `intercept` and on each `slope`, as equivalent numbers of points."""

    intercept: int
    slope: int

    def to_matrix(self, input_count: int) -> Array:
        """Return the ``(1 + input, 1 + input)`` diagonal penalty matrix."""
        return np.diag([self.intercept] + [self.slope] * input_count)


SHARED_PENALTY = RidgePenalty(intercept=100, slope=3000)
COMPONENT_PENALTY = RidgePenalty(intercept=600, slope=6000)
VARIANCE_PRIOR_POINTS = 100  # the weight of a component's previous variance
MIN_VARIANCE = 1e-9


def compute_error_moments(regression: Regression, points: Array, targets: Array) -> Array:
    """Compute the sufficient statistics of adaptation. Those of disjoint partitions of the data add.

    Parameters
    ----------
    regression : Regression
    points : (point, input) array
    targets : (point, output) array

    Returns
    -------
    (component, term) array
        The moments of [x, y - estimate], weighted by the posteriors.
    """
    moments = np.zeros((len(regression), count_terms(regression.input_count + regression.output_count)))
    for rows, forward in regression.iter_forward_passes(points):
        errors = targets[rows] - forward.estimates.T
        moments += compute_moments(np.hstack([points[rows], errors]), forward.posteriors.T)
    return moments


def adapt_regression(regression: Regression, moments: Array) -> Regression:
    """Return `regression` with its affine maps and variances corrected by `moments` from `compute_error_moments`."""
    input_count = regression.input_count
    masses, sums, products = split_by_degree(moments, input_count + regression.output_count)
    gram = np.block([[masses[:, None, None], sums[:, None, :]], [sums[:, :, None], products]])
    x = slice(None, 1 + input_count)  # including the constant term
    error = slice(1 + input_count, None)
    gram_xx = gram[:, x, x]
    gram_xe = gram[:, x, error]

    shared = np.linalg.solve(gram_xx.sum(axis=0) + SHARED_PENALTY.to_matrix(input_count), gram_xe.sum(axis=0))
    per_component = np.linalg.solve(gram_xx + COMPONENT_PENALTY.to_matrix(input_count), gram_xe - gram_xx @ shared)
    correction = shared + per_component  # (component, 1 + input, output)

    # The sum of (error - x @ correction) ** 2, expanded.
    squared_errors = np.linalg.diagonal(gram[:, error, error])
    residuals = squared_errors + (correction * (gram_xx @ correction - 2 * gram_xe)).sum(axis=1)
    variances = (residuals + VARIANCE_PRIOR_POINTS * regression.variances) / (masses[:, None] + VARIANCE_PRIOR_POINTS)
    affine_maps = regression.affine_maps + correction.mT
    return Regression(regression.coefficients, affine_maps, np.maximum(variances, MIN_VARIANCE))
