"""Weighted expectation-maximization (section 5.4.2.3, operation c). Plain EM is the case of unit weights.

One iteration is `run_e_step` on each partition of the data, the sum of those statistics, and `advance_state`.
The partitions may be on many machines. `fit_mixture` is the loop for one array in memory.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from sklearn.cluster import KMeans

from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.mixtures.gaussians import Mixture, normalize_scores
from highband.pipeline.mixtures.quadratic import compute_quadratic_features, count_terms, iter_blocks, split_by_degree
from highband.pipeline.mixtures.sparse import accumulate_sparse
from highband.pipeline.typing import Array

KMEANS_POINTS_PER_CLUSTER = 250
KMEANS_MIN_POINTS = 10_000
KMEANS_ITERATIONS = 25
MIN_SPARSE_COMPONENTS = 32  # with this many, most responsibilities are negligible
MIN_MASS = 1e-12  # in points; keeps the parameters of an empty component finite
MAX_VARIANCE_REDUCTION = 0.5  # the fraction of a variance, in any direction, that momentum may remove


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The result of an E-step. The statistics of disjoint partitions of the data add.

    Attributes
    ----------
    moments : (component, term) array
        Sums over the points of weight * responsibility * quadratic features.
    log_likelihood : float
        The sum of weight * log-density, in nats (Eq. 5.57).
    weight : float
        The sum of the weights.
    """

    moments: Array
    log_likelihood: float
    weight: float

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(
            moments=self.moments + other.moments,
            log_likelihood=self.log_likelihood + other.log_likelihood,
            weight=self.weight + other.weight,
        )


@dataclass(frozen=True, eq=False)
class EmState:
    """The state of EM between two iterations.

    Attributes
    ----------
    mixture : Mixture
        The input of the next E-step. With momentum, it is extrapolated beyond `m_step_mixture`.
    iteration : int
        The number of completed M-steps.
    log_likelihood : float
        The mean log-likelihood of the previous mixture, in nats.
    converged : bool
    m_step_mixture : Mixture, optional
        With momentum, the result of the last M-step.
    ascent_count : int
        With momentum, the number of iterations since the likelihood last decreased.
    """

    mixture: Mixture
    iteration: int = 0
    log_likelihood: float = -np.inf
    converged: bool = False
    m_step_mixture: Mixture | None = None
    ascent_count: int = 0

    def is_final(self, config: EmConfig) -> bool:
        """Return whether EM has converged or reached `config.max_iterations`."""
        return self.converged or self.iteration >= config.max_iterations


def count_kmeans_points(component_count: int) -> int:
    """Return the sample size that suffices for K-means with `component_count` clusters."""
    return max(KMEANS_POINTS_PER_CLUSTER * component_count, KMEANS_MIN_POINTS)


def initialize_mixture(
    points: Array, component_count: int, *, seed: int, variance_floor: float, diagonal: bool = False
) -> Mixture:
    """Return a mixture with one component for each K-means cluster of `points` (section 3.2.6, step 8).

    Parameters
    ----------
    points : (point, dimension) array
        Standardized. A large array is subsampled at a fixed stride.
    component_count : int
    seed : int
        Seeds K-means.
    variance_floor : float
        Added to each variance.
    diagonal : bool
        Whether the covariances are diagonal.
    """
    points = points[:: max(len(points) // count_kmeans_points(component_count), 1)]
    labels = KMeans(component_count, max_iter=KMEANS_ITERATIONS, random_state=seed).fit_predict(points)

    dimension_count = points.shape[1]
    moments = np.zeros((component_count, count_terms(dimension_count, diagonal)))
    for rows in iter_blocks(len(points), sum(moments.shape)):
        moments += compute_moments(points[rows], labels[rows, None] == np.arange(component_count), diagonal)
    return run_m_step(moments, dimension_count, variance_floor)


def fit_mixture(start: Mixture, points: Array, weights: Array | None, config: EmConfig) -> EmState:
    """Run EM from the mixture `start` on points in memory.

    Parameters
    ----------
    start : Mixture
    points : (point, dimension) array
    weights : (point,) array or None
        None means unit weights.
    config : EmConfig

    Returns
    -------
    EmState
        The final state.
    """
    state = EmState(start)
    while not state.is_final(config):
        state = advance_state(state, run_e_step(state.mixture.coefficients, points, weights), config)
    return state


def run_e_step(coefficients: Array, points: Array, weights: Array | None = None) -> SufficientStatistics:
    """Compute the responsibilities of Eq. 5.54, and reduce them to sufficient statistics.

    Parameters
    ----------
    coefficients : (component, term) array
        The current mixture's `Mixture.coefficients`.
    points : (point, dimension) array
        Their dtype is that of the arithmetic.
    weights : (point,) array, optional
        By default, unit weights.
    """
    coefficients = coefficients.astype(points.dtype)
    weights = np.ones(len(points), points.dtype) if weights is None else weights.astype(points.dtype)
    component_count, term_count = coefficients.shape
    diagonal = term_count == count_terms(points.shape[1], diagonal=True)
    accumulate = accumulate_sparse if component_count >= MIN_SPARSE_COMPONENTS else _accumulate_dense
    moments = np.zeros((component_count, term_count))
    log_likelihood = 0.0
    for rows in iter_blocks(len(points), component_count + term_count):
        terms = compute_quadratic_features(points[rows], diagonal)
        log_likelihood += accumulate(moments, coefficients, terms, weights[rows])
    return SufficientStatistics(moments, log_likelihood, float(weights.sum(dtype=np.float64)))


def advance_state(
    state: EmState, statistics: SufficientStatistics, config: EmConfig, variance_floors: Array | None = None
) -> EmState:
    """Complete an iteration: the M-step, the convergence test of Eq. 5.56, and any momentum.

    Parameters
    ----------
    state : EmState
    statistics : SufficientStatistics
        Of all the data, under `state.mixture`.
    config : EmConfig
    variance_floors : (dimension,) array, optional
        Replaces `config.variance_floor` with one floor for each dimension.
    """
    log_likelihood = statistics.log_likelihood / statistics.weight
    floor = config.variance_floor if variance_floors is None else variance_floors
    mixture = run_m_step(statistics.moments, state.mixture.dimension_count, floor)
    change = log_likelihood - state.log_likelihood
    if config.momentum:  # an overshoot can stall the likelihood by chance, so test the M-step's own gain
        change = np.vdot(mixture.coefficients - state.mixture.coefficients, statistics.moments) / statistics.weight
    plain_state = EmState(mixture, state.iteration + 1, log_likelihood, config.has_converged(change, log_likelihood))
    if not config.momentum or plain_state.is_final(config):
        return plain_state

    # Nesterov's schedule, restarted whenever the likelihood decreases.
    ascent_count = state.ascent_count + 1 if log_likelihood >= state.log_likelihood else 0
    momentum = min((ascent_count - 1) / (ascent_count + 2), config.momentum)
    previous = state.m_step_mixture
    extrapolated = _extrapolate_mixture(previous, mixture, momentum) if previous and momentum > 0 else mixture
    return replace(plain_state, mixture=extrapolated, m_step_mixture=mixture, ascent_count=ascent_count)


def _extrapolate_mixture(previous: Mixture, current: Mixture, momentum: float) -> Mixture:
    """Return ``current + momentum * (current - previous)``, except for components that this would collapse."""
    covariance_update = momentum * (current.covariances - previous.covariances)
    is_safe = np.linalg.eigvalsh(MAX_VARIANCE_REDUCTION * current.covariances + covariance_update).min(axis=1) > 0
    component_momentum = np.where(is_safe, momentum, 0)
    weights = current.weights * (current.weights / previous.weights) ** component_momentum
    return Mixture(
        weights=weights / weights.sum(),
        means=current.means + component_momentum[:, None] * (current.means - previous.means),
        covariances=current.covariances + is_safe[:, None, None] * covariance_update,
        diagonal=current.diagonal,
    )


def compute_moments(points: Array, responsibilities: Array, diagonal: bool = False) -> Array:
    """Return the ``(component, term)`` moments of `points` under ``(point, component)`` weighted `responsibilities`."""
    by_component = responsibilities.T.astype(points.dtype, copy=False)
    moments = np.zeros((len(by_component), count_terms(points.shape[1], diagonal)))
    for rows in iter_blocks(len(points), sum(moments.shape)):
        moments += by_component[:, rows] @ compute_quadratic_features(points[rows], diagonal).T
    return moments


def run_m_step(moments: Array, dimension_count: int, variance_floor: float | Array) -> Mixture:
    """Return the maximum-likelihood mixture for some moments (Eqs. 5.55, 5.59 and 5.66).

    Parameters
    ----------
    moments : (component, term) array
        The number of terms determines whether the covariances are full or diagonal.
    dimension_count : int
    variance_floor : float or (dimension,) array
        Added to each variance.
    """
    masses = moments[:, 0] + MIN_MASS
    _, means, covariances = split_by_degree(moments / masses[:, None], dimension_count)
    covariances -= means[:, :, None] * means[:, None, :]
    diagonal = moments.shape[1] == count_terms(dimension_count, diagonal=True)
    if diagonal:
        covariances *= np.eye(dimension_count)
    return Mixture(masses / masses.sum(), means.copy(), _regularize_covariances(covariances, variance_floor), diagonal)


def run_centered_m_step(points: Array, responsibilities: Array, variance_floor: float | Array) -> Mixture:
    """Compute the mixture of `run_m_step`, with full covariances, from each point's deviation from each mean.

    This has no cancellation, and for a few components in many dimensions it is several times faster.

    Parameters
    ----------
    points : (point, dimension) array
    responsibilities : (point, component) array
        Already multiplied by the points' weights.
    variance_floor : float or (dimension,) array
        Added to each variance.
    """
    masses = responsibilities.sum(axis=0, dtype=np.float64) + MIN_MASS
    means = []
    covariances = []
    for column in responsibilities.T:
        rows = find_significant_rows(column)
        weights = column[rows] / (column[rows].sum() + MIN_MASS)
        deviations = points.take(rows, axis=0)
        means.append(weights @ deviations)
        deviations -= means[-1]
        deviations *= np.sqrt(weights)[:, None]
        covariances.append(deviations.T @ deviations)
    regularized = _regularize_covariances(np.array(covariances, np.float64), variance_floor)
    return Mixture(masses / masses.sum(), np.array(means, np.float64), regularized)


def find_significant_rows(weights: Array) -> Array:
    """Return the indices of the non-negligible `weights`. In float32, the others add up to under 0.04% of the sum."""
    negligible = np.sqrt(np.finfo(weights.dtype).eps)
    return np.flatnonzero(weights * len(weights) > negligible * weights.sum())


def _accumulate_dense(moments: Array, coefficients: Array, terms: Array, weights: Array) -> float:
    """Add the moments of one block of `terms` to `moments`, and return its weighted log-likelihood."""
    responsibilities = coefficients @ terms
    log_density = normalize_scores(responsibilities)
    responsibilities *= weights
    moments += responsibilities @ terms.T
    return float((log_density * weights).sum(dtype=np.float64))


def _regularize_covariances(covariances: Array, floor: float | Array) -> Array:
    """Add `floor` to each variance, after clipping negative eigenvalues that rounding left in a collapsed component."""
    identity = np.eye(covariances.shape[1])
    try:
        np.linalg.cholesky(covariances + floor / 2 * identity)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariances)
        covariances = (vectors * np.maximum(values, 0)[:, None, :]) @ vectors.mT
    return covariances + floor * identity
