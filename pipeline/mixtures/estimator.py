"""Weighted EM as a scikit-learn estimator."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.cluster import KMeans
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.conditioning import StablePoints, fit_components
from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.mixtures.gaussians import Mixture, Standardizer
from highband.pipeline.typing import Array


class WeightedGaussianMixture(DensityMixin, BaseEstimator):
    """scikit-learn's `GaussianMixture`, with sample weights.

    Float32 samples are fitted in float32, which is faster, for as long as that is accurate. Distant clusters, large
    offsets and unequal feature scales need no preprocessing.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "diag"}
    tol : float
        EM stops when the mean log-likelihood of the standardized samples changes by less than this fraction.
    reg_covar : float
        Added to each variance, in the samples' squared units, as in scikit-learn.
    max_iter : int
    momentum : float
        The maximum fraction of one iteration's update that the next repeats, to converge sooner. 0 is plain EM.
    random_state : int, optional
        Seeds the K-means initialization.

    Attributes
    ----------
    weights_ : (n_components,) array
    means_ : (n_components, n_features) array
    covariances_ : array
        ``(n_components, n_features, n_features)`` for "full", and ``(n_components, n_features)`` for "diag".
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> samples = [[0.0], [0.2], [9.0], [9.2]]
    >>> mixture = WeightedGaussianMixture(2, random_state=0).fit(samples, sample_weight=[3, 3, 1, 1])
    >>> np.sort(mixture.weights_).round(2)
    array([0.25, 0.75])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Literal["full", "diag"] = "full",
        tol: float = 1e-5,
        reg_covar: float = 1e-6,
        max_iter: int = 1000,
        momentum: float = 0.9,
        random_state: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.momentum = momentum
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture by EM, and return this estimator.

        Parameters
        ----------
        X : (n_samples, n_features) array_like
        y : ignored
        sample_weight : (n_samples,) array_like, optional
            Non-negative. An integer weight is equivalent to repeating the sample.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `reg_covar` is too small to keep a collapsed component's variance positive.
        """
        samples = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        weights = _validate_weights(sample_weight, len(samples))
        config = self._validate_config(len(samples))
        unregularized = Standardizer.from_points(samples, weights)
        self._standardizer = Standardizer(unregularized.mean, np.hypot(unregularized.scale, np.sqrt(self.reg_covar)))
        floors = self.reg_covar / np.square(self._standardizer.scale)
        standardized = self._standardize_samples(samples)

        points = StablePoints(standardized, samples.dtype)
        try:
            state = em.EmState(self._initialize_mixture(standardized, weights, floors))
            while not state.is_final(config):
                state = points.run_iteration(state, weights, config, floors)
            np.linalg.cholesky(state.mixture.covariances)
        except np.linalg.LinAlgError as error:
            raise ValueError(
                f"a component's covariance is singular with reg_covar={self.reg_covar}:"
                f" increase reg_covar, or decrease n_components from {self.n_components}"
            ) from error

        self._mixture = state.mixture
        self.n_iter_ = state.iteration
        self.converged_ = state.converged
        restored = self._standardizer.restore_units(state.mixture)
        self.weights_ = restored.weights
        self.means_ = restored.means
        self.covariances_ = restored.covariances
        if self.covariance_type == "diag":
            self.covariances_ = np.linalg.diagonal(restored.covariances).copy()
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the ``(n_samples,)`` log-densities of ``(n_samples, n_features)`` samples `X`, in nats."""
        return self._prepare_points(X).compute_log_density(self._mixture) - np.log(self._standardizer.scale).sum()

    def score(self, X: ArrayLike, y: None = None, sample_weight: Array | None = None) -> float:
        """Return the mean log-density of the samples `X`, weighted by ``(n_samples,)`` `sample_weight`, in nats."""
        return float(np.average(self.score_samples(X), weights=sample_weight))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the ``(n_samples, n_components)`` posterior probabilities of the samples `X`."""
        return self._prepare_points(X).compute_posteriors(self._mixture)

    def predict(self, X: ArrayLike) -> Array:
        """Return the ``(n_samples,)`` index of the most probable component of each of the samples `X`."""
        return self.predict_proba(X).argmax(axis=1)

    def _validate_config(self, sample_count: int) -> EmConfig:
        """Return the parameters as an `EmConfig`, or raise `ValueError` for the first invalid one."""
        for name, constraint, is_valid in (
            ("n_components", f"from 1 to n_samples = {sample_count}", 1 <= self.n_components <= sample_count),
            ("covariance_type", "'full' or 'diag'", self.covariance_type in ("full", "diag")),
            ("tol", "at least 0", self.tol >= 0),
            ("reg_covar", "finite and at least 0", 0 <= self.reg_covar < np.inf),
            ("max_iter", "at least 1", self.max_iter >= 1),
            ("momentum", "at least 0 and less than 1", 0 <= self.momentum < 1),
        ):
            if not is_valid:
                raise ValueError(f"{name} must be {constraint}, got {getattr(self, name)!r}")
        return EmConfig(tolerance=self.tol, max_iterations=self.max_iter, momentum=self.momentum)

    def _initialize_mixture(self, points: Array, weights: Array, floors: Array) -> Mixture:
        """Fit one component to each K-means cluster. As in scikit-learn, distances are in the samples' own units."""
        rng = check_random_state(self.random_state)
        scale = self._standardizer.scale
        sample_size = em.count_kmeans_points(self.n_components)
        if len(points) >= 2 * sample_size:
            rows, weights = _sample_coreset(np.square(points) @ np.square(scale), weights, sample_size, rng)
            points = points[rows]
        kmeans = KMeans(self.n_components, max_iter=em.KMEANS_ITERATIONS, random_state=rng)
        labels = kmeans.fit_predict(points * scale, sample_weight=weights)
        responsibilities = (labels == np.arange(self.n_components)[:, None]) * weights
        return fit_components(points, responsibilities.T, floors, self.covariance_type == "diag")

    def _prepare_points(self, X: ArrayLike) -> StablePoints:
        check_is_fitted(self)
        samples = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return StablePoints(self._standardize_samples(samples), samples.dtype)

    def _standardize_samples(self, samples: Array) -> Array:
        """Standardize `samples` in float64, because float32 would round a large mean."""
        return self._standardizer.standardize_points(samples.astype(np.float64, copy=False))


def _sample_coreset(
    squared_distances: Array, weights: Array, size: int, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Return at most `size` row indices, and their importance weights, that represent all the rows for K-means.

    Half of the draws are in proportion to the `squared_distances` from the mean, so a small, distant cluster is not
    missed as it would be by a uniform sample.
    """
    mean_squared_distance = np.average(squared_distances, weights=weights) or 1
    probabilities = weights * (1 + squared_distances / mean_squared_distance)
    probabilities /= probabilities.sum()
    rows, counts = np.unique(rng.choice(len(weights), size, p=probabilities), return_counts=True)
    return rows, counts * weights[rows] / (size * probabilities[rows])


def _validate_weights(sample_weight: ArrayLike | None, sample_count: int) -> Array:
    """Return `sample_weight` as ``(sample_count,)`` float64 weights with a mean of 1."""
    if sample_weight is None:
        return np.ones(sample_count)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, ensure_non_negative=True, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (sample_count,):
        raise ValueError(f"sample_weight must have shape ({sample_count},), got {weights.shape}")
    if not weights.any():
        raise ValueError("sample_weight must contain a positive weight, got all zeros")
    return weights / weights.mean()
