"""The Gaussian mixture, and the standardization of the points that it models.

Arithmetic runs in the dtype of the points. Float32 is accurate enough for standardized speech features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from highband.pipeline.mixtures.quadratic import compute_quadratic_features, get_product_indices, iter_blocks
from highband.pipeline.typing import Array

MIN_LOG_RATIO = -50.0  # nats; clamping before exp keeps denormals, which are slow, out of the products
MIN_RELATIVE_DEVIATION = 1e-12  # a dimension whose standard deviation is below this fraction of its mean is constant


def normalize_scores(scores: Array) -> Array:
    """Convert `scores` to posteriors in place (Eq. 3.16), and return the log-densities.

    Parameters
    ----------
    scores : (component, point) array
        Each component's log(weight * density).

    Returns
    -------
    (point,) array
        The mixture's log-density, in nats.
    """
    peak = scores.max(axis=0)
    scores -= peak
    np.maximum(scores, MIN_LOG_RATIO, out=scores)
    np.exp(scores, out=scores)
    total = scores.sum(axis=0)
    scores *= 1 / total
    return peak + np.log(total)


@dataclass(frozen=True, eq=False)
class Mixture:
    """A Gaussian mixture (Eq. 3.14).

    Attributes
    ----------
    weights : (component,) array
    means : (component, dimension) array
    covariances : (component, dimension, dimension) array
    diagonal : bool
        Whether the covariances are diagonal, which makes scoring cheaper and which EM preserves.
    """

    weights: Array
    means: Array
    covariances: Array
    diagonal: bool = False

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def dimension_count(self) -> int:
        """The length of a point."""
        return self.means.shape[1]

    @cached_property
    def precisions(self) -> Array:
        """The ``(component, dimension, dimension)`` inverses of the covariances."""
        return np.linalg.inv(self.covariances)

    @cached_property
    def coefficients(self) -> Array:
        """The ``(component, term)`` matrix that maps quadratic features to scores, log(weight * density)."""
        linear = np.einsum("kij,kj->ki", self.precisions, self.means)
        log_volume = np.linalg.slogdet(self.covariances).logabsdet + self.dimension_count * np.log(2 * np.pi)
        constant = np.log(self.weights) - (log_volume + (linear * self.means).sum(axis=1)) / 2
        i, j = get_product_indices(self.dimension_count, self.diagonal)
        quadratic = self.precisions[:, i, j] * np.where(i == j, -0.5, -1)  # x_i x_j also represents x_j x_i
        return np.column_stack([constant, linear, quadratic])

    def iter_score_blocks(self, points: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each block's slice of `points`, and its ``(component, point)`` log(weight * density)."""
        coefficients = self.coefficients.astype(points.dtype)
        for rows in iter_blocks(len(points), sum(coefficients.shape)):
            yield rows, coefficients @ compute_quadratic_features(points[rows], self.diagonal)

    def compute_log_density(self, points: Array) -> Array:
        """Return the ``(point,)`` log-densities of ``(point, dimension)`` `points`, in nats (Eq. 3.14)."""
        return np.concatenate([normalize_scores(scores) for _, scores in self.iter_score_blocks(points)])

    def compute_posteriors(self, points: Array) -> Array:
        """Return the ``(point, component)`` posteriors of ``(point, dimension)`` `points` (Eq. 3.16)."""
        posteriors = np.empty((len(self), len(points)), points.dtype)
        for rows, scores in self.iter_score_blocks(points):
            normalize_scores(scores)
            posteriors[:, rows] = scores
        return posteriors.T

    def get_marginal(self, columns: Sequence[int] | Array) -> Mixture:
        """Return the marginal mixture over the dimensions with indices `columns`."""
        columns = np.asarray(columns)
        covariances = self.covariances[:, columns[:, None], columns]
        return replace(self, means=self.means[:, columns], covariances=covariances)

    def apply_affine(self, scale: Array | float, offset: Array | float) -> Mixture:
        """Return the mixture of ``x * scale + offset``."""
        covariances = self.covariances * np.multiply.outer(scale, scale)
        return replace(self, means=self.means * scale + offset, covariances=covariances)

    @classmethod
    def from_mixtures(cls, mixtures: Sequence[Mixture], priors: Sequence[float] | Array) -> Mixture:
        """Concatenate the components of `mixtures`, and scale each mixture's weights by its prior (Eq. 5.67)."""
        return cls(
            weights=np.concatenate([prior * part.weights for prior, part in zip(priors, mixtures, strict=True)]),
            means=np.concatenate([part.means for part in mixtures]),
            covariances=np.concatenate([part.covariances for part in mixtures]),
            diagonal=mixtures[0].diagonal,
        )


@dataclass(frozen=True, eq=False)
class Standardizer:
    """The ``(dimension,)`` `mean` and standard deviation, `scale`, that standardize points."""

    mean: Array
    scale: Array

    @classmethod
    def from_points(cls, points: Array, weights: Array | None = None) -> Standardizer:
        """Fit to ``(point, dimension)`` `points` with ``(point,)`` `weights`. A constant dimension gets scale 1."""
        mean = np.average(points.astype(np.float64), axis=0, weights=weights)
        deviation = np.sqrt(np.average(np.square(points - mean), axis=0, weights=weights))
        return cls(mean, np.where(deviation > MIN_RELATIVE_DEVIATION * np.abs(mean), deviation, 1))

    def __getitem__(self, columns: Array | slice) -> Standardizer:
        return Standardizer(self.mean[columns], self.scale[columns])

    def standardize_points(self, points: Array) -> Array:
        """Return ``(points - mean) / scale``. Float32 `points` stay float32."""
        mean, factor = self._float32_parameters if points.dtype == np.float32 else (self.mean, 1 / self.scale)
        centered = points - mean
        centered *= factor
        return centered

    def restore_units(self, mixture: Mixture) -> Mixture:
        """Convert a `mixture` of standardized points to the points' original units."""
        return mixture.apply_affine(self.scale, self.mean)

    @cached_property
    def _float32_parameters(self) -> tuple[Array, Array]:
        return self.mean.astype(np.float32), (1 / self.scale).astype(np.float32)
