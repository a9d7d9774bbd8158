"""EM and scoring for arbitrarily scaled data, in the fastest arithmetic that is accurate for the current mixture.

Quadratic features are taken about the origin. For a component whose mean is r of its own standard deviations away,
scores and variances are differences of terms of size r², and their rounding error is r² times the machine epsilon.
Standardization does not help when clusters are far apart. So each iteration uses the first of these that suffices:

1. quadratic features in float32, if the samples are float32
2. quadratic features in float64, at about half the speed, for the points near components that need them
3. deviations from each component's own mean, as in scikit-learn, which have no cancellation
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.mixtures.gaussians import MIN_LOG_RATIO, Mixture, normalize_scores
from highband.pipeline.typing import Array

MAX_ROUNDING_ERROR = {"float32": 1e-3, "float64": 1e-6}  # of a score or relative variance, by the samples' dtype
RELATIVE_JITTER = 1e-13  # of each variance; keeps collinear features invertible when their floor is lost to rounding
DISABLED_SCORE = -1e30  # nats


def _compute_term_norms(mixture: Mixture, matrices: Array) -> Array:
    """Return the ``(component,)`` root sums of squares of the terms of x' M x, for a typical point x of each.

    `matrices` holds one ``(dimension, dimension)`` matrix M for each component of `mixture`.
    """
    mean_squares = np.square(mixture.means) + np.linalg.diagonal(mixture.covariances)
    return np.sqrt(np.vecdot(mean_squares, np.matvec(np.square(matrices), mean_squares)))


class StablePoints:
    """Standardized points, with EM and scoring that are accurate for any mixture.

    Parameters
    ----------
    points : (point, dimension) float64 array
    sample_dtype : float32 or float64
        The dtype of the original samples, which sets the accuracy that is required.
    """

    def __init__(self, points: Array, sample_dtype: DTypeLike) -> None:
        self._points = points
        self._fast_points = points.astype(sample_dtype, copy=False)
        self._max_error = MAX_ROUNDING_ERROR[self._fast_points.dtype.name]

    def run_iteration(self, state: em.EmState, weights: Array, config: EmConfig, floors: Array) -> em.EmState:
        """Return the state after `state`, for ``(point,)`` `weights` and ``(dimension,)`` variance `floors`."""
        with suppress(np.linalg.LinAlgError):  # rounding can make a collapsing component singular
            is_fast, is_accurate = self._classify_components(state.mixture)
            while is_accurate.all():
                candidate = em.advance_state(state, self._run_e_step(state.mixture, weights, is_fast), config, floors)
                stays_fast, is_accurate = self._classify_components(candidate.mixture)
                if is_accurate.all() and stays_fast[is_fast].all():
                    return candidate
                is_fast &= stays_fast  # a component became too narrow for its arithmetic: repeat the iteration

        responsibilities = self._compute_centered_scores(state.mixture)
        log_likelihood = float(np.average(normalize_scores(responsibilities), weights=weights))
        responsibilities *= weights
        mixture = fit_components(self._points, responsibilities.T, floors, state.mixture.diagonal)
        converged = config.has_converged(log_likelihood - state.log_likelihood, log_likelihood)
        return em.EmState(mixture, state.iteration + 1, log_likelihood, converged)

    def compute_log_density(self, mixture: Mixture) -> Array:
        """Return the ``(point,)`` log-densities under `mixture`, in nats."""
        if (points := self._select_points(mixture)) is not None:
            return mixture.compute_log_density(points)
        return normalize_scores(self._compute_centered_scores(mixture))

    def compute_posteriors(self, mixture: Mixture) -> Array:
        """Return the ``(point, component)`` posteriors under `mixture`."""
        if (points := self._select_points(mixture)) is not None:
            return mixture.compute_posteriors(points)
        posteriors = self._compute_centered_scores(mixture)
        normalize_scores(posteriors)
        return posteriors.T

    def _classify_components(self, mixture: Mixture) -> tuple[Array, Array]:
        """Return whether each component's quadratic features are accurate in the samples' dtype, and in float64."""
        precisions = mixture.precisions
        # With collinear features the inversion itself is inexact, and its asymmetry measures that error.
        inversion_errors = _compute_term_norms(mixture, precisions - precisions.mT)
        max_epsilons = (self._max_error - inversion_errors) / _compute_term_norms(mixture, precisions)
        return np.finfo(self._fast_points.dtype).eps < max_epsilons, np.finfo(np.float64).eps < max_epsilons

    def _select_points(self, mixture: Mixture) -> Array | None:
        """Return the points in the fastest dtype whose quadratic features are accurate for all of `mixture`, if any."""
        is_fast, is_accurate = self._classify_components(mixture)
        if is_fast.all():
            return self._fast_points
        return self._points if is_accurate.all() else None

    def _run_e_step(self, mixture: Mixture, weights: Array, is_fast: Array) -> em.SufficientStatistics:
        """Run the E-step in float64 for the points near a component that is not `is_fast`, else in the samples' dtype.

        A few outliers often form one narrow component, which should not slow down all the others.
        """
        if is_fast.all() or not is_fast.any():
            return em.run_e_step(mixture.coefficients, self._fast_points if is_fast.all() else self._points, weights)

        # The score of the widest fast component is a lower bound of each point's log-density.
        widest = np.where(is_fast, np.linalg.slogdet(mixture.covariances).logabsdet, -np.inf).argmax()
        indices = np.r_[widest, np.flatnonzero(~is_fast)]
        subset = Mixture(
            mixture.weights[indices], mixture.means[indices], mixture.covariances[indices], mixture.diagonal
        )
        is_near = np.empty(len(weights), bool)
        for rows, scores in subset.iter_score_blocks(self._points):
            is_near[rows] = scores[1:].max(axis=0) > scores[0] + MIN_LOG_RATIO

        fast_coefficients = mixture.coefficients * is_fast[:, None]
        fast_coefficients[~is_fast, 0] = DISABLED_SCORE
        near = em.run_e_step(mixture.coefficients, self._points[is_near], weights[is_near])
        return near + em.run_e_step(fast_coefficients, self._fast_points[~is_near], weights[~is_near])

    def _compute_centered_scores(self, mixture: Mixture) -> Array:
        """Return the ``(component, point)`` log(weight * density), from each point's deviation from each mean."""
        factors = np.linalg.cholesky(mixture.covariances)
        log_volumes = 2 * np.log(np.linalg.diagonal(factors)).sum(axis=1) + mixture.dimension_count * np.log(2 * np.pi)
        scores = np.empty((len(mixture), len(self._points)))
        for index, (mean, whitening) in enumerate(zip(mixture.means, np.linalg.inv(factors), strict=True)):
            whitened = (self._points - mean) @ whitening.T
            scores[index] = np.log(mixture.weights[index]) - (log_volumes[index] + np.vecdot(whitened, whitened)) / 2
        return scores


def fit_components(points: Array, responsibilities: Array, floors: Array, diagonal: bool) -> Mixture:
    """Run an M-step that is accurate at any scale.

    Parameters
    ----------
    points : (point, dimension) float64 array
    responsibilities : (point, component) array
        Already multiplied by the points' weights.
    floors : (dimension,) array
        Added to the variances.
    diagonal : bool
        Whether the covariances are diagonal.
    """
    # The division keeps `MIN_MASS` from biasing the mean of a distant component with few points.
    mixture = em.run_centered_m_step(points, responsibilities / em.MIN_MASS, floors)
    identity = np.eye(mixture.dimension_count)
    factors = identity if diagonal else 1 + RELATIVE_JITTER * identity
    return replace(mixture, covariances=mixture.covariances * factors, diagonal=diagonal)
