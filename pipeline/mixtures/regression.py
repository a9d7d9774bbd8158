"""Minimum mean-square-error estimation of y from x with a joint mixture (section 3.3.1)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from highband.pipeline.mixtures.gaussians import Mixture, normalize_scores
from highband.pipeline.mixtures.quadratic import compute_quadratic_features, count_terms, iter_blocks, split_by_degree
from highband.pipeline.typing import Array

MIN_PRECISION_EIGENVALUE = 1e-4  # below this, a precision matrix is not treated as positive definite
MIN_LOG_WEIGHT = -600  # nats, relative to the largest weight; its exponential does not underflow in float64


class ForwardPass(NamedTuple):
    """The intermediate values of one block's estimates (Eq. 3.12). Points lie along the last axis."""

    quadratic_features: Array  # (term, point)
    log_density: Array  # (point,), of x
    posteriors: Array  # (component, point)
    mean_maps: Array  # (output, 1 + input, point): the components' affine maps, averaged by the posteriors
    estimates: Array  # (output, point)


@dataclass(frozen=True, eq=False)
class Regression:
    """A joint mixture of inputs x and outputs y, in the form that estimates y from x.

    Each component estimates y by an affine map of x, and the posteriors given x weight those estimates.

    Attributes
    ----------
    coefficients : (component, term) array
        `Mixture.coefficients` of the marginal over x, which give the posteriors (Eq. 3.16).
    affine_maps : (component, output, 1 + input) array
        Each component's conditional mean, as an intercept followed by slopes (Eq. 3.17).
    variances : (component, output) array
        Each component's conditional variances.
    """

    coefficients: Array
    affine_maps: Array
    variances: Array

    @classmethod
    def from_mixture(cls, joint: Mixture, input_count: int) -> Regression:
        """Return the regression of the other dimensions of `joint` on its first `input_count`."""
        marginal = joint.get_marginal(np.arange(input_count))
        covariance_yx = joint.covariances[:, input_count:, :input_count]
        slopes = covariance_yx @ marginal.precisions
        intercepts = joint.means[:, input_count:] - np.einsum("koi,ki->ko", slopes, marginal.means)
        affine_maps = np.concatenate([intercepts[:, :, None], slopes], axis=2)
        variances_y = np.linalg.diagonal(joint.covariances)[:, input_count:]
        explained_variances = (slopes * covariance_yx).sum(axis=2)
        return cls(marginal.coefficients, affine_maps, np.maximum(variances_y - explained_variances, 0))

    def __len__(self) -> int:
        return len(self.coefficients)

    def astype(self, dtype: type) -> Regression:
        """Return this regression with contiguous arrays of `dtype`."""
        arrays = (self.coefficients, self.affine_maps, self.variances)
        return Regression(*(np.ascontiguousarray(array, dtype) for array in arrays))

    @property
    def input_count(self) -> int:
        """The length of x."""
        return self.affine_maps.shape[2] - 1

    @property
    def output_count(self) -> int:
        """The length of y."""
        return self.affine_maps.shape[1]

    @property
    def slopes(self) -> Array:
        """The ``(component, output, input)`` matrices C_yx C_xx^-1 of Eq. 3.17."""
        return self.affine_maps[:, :, 1:]

    @property
    def diagonal(self) -> bool:
        """Whether the covariances of x are diagonal."""
        return self.coefficients.shape[1] == count_terms(self.input_count, diagonal=True)

    def run_forward_pass(self, points: Array) -> ForwardPass:
        """Return the estimates for one block of ``(point, input)`` `points`, with their intermediate values."""
        terms = compute_quadratic_features(points, self.diagonal)
        posteriors = self.coefficients @ terms
        log_density = normalize_scores(posteriors)
        # Averaging the maps and applying the average is cheaper than applying every map.
        mean_maps = self.affine_maps.reshape(len(self), -1).T @ posteriors
        mean_maps = mean_maps.reshape(self.output_count, 1 + self.input_count, -1)
        estimates = np.einsum("oin,in->on", mean_maps, terms[: 1 + self.input_count])
        return ForwardPass(terms, log_density, posteriors, mean_maps, estimates)

    def iter_forward_passes(self, points: Array) -> Iterator[tuple[slice, ForwardPass]]:
        """Yield each block's slice of `points`, and its forward pass."""
        for rows in iter_blocks(len(points), sum(self.coefficients.shape)):
            yield rows, self.run_forward_pass(points[rows])

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Estimate y from x (Eq. 3.12).

        Parameters
        ----------
        points : (point, input) array

        Returns
        -------
        estimates : (point, output) array
        variances : (point, output) array
            The components' conditional variances, averaged by the posteriors.
        """
        estimates, variances = np.empty((2, len(points), self.output_count), points.dtype)
        for rows, forward in self.iter_forward_passes(points):
            estimates[rows] = forward.estimates.T
            variances[rows] = forward.posteriors.T @ self.variances
        return estimates, variances

    def to_mixture(self) -> Mixture:
        """Return a joint mixture of [x, y] that has this regression: the inverse of `from_mixture`."""
        regression = self.astype(np.float64)
        marginal = _recover_mixture(regression.coefficients, self.input_count)
        slopes = regression.slopes
        means_y = regression.affine_maps[:, :, 0] + np.einsum("koi,ki->ko", slopes, marginal.means)
        covariance_yx = slopes @ marginal.covariances
        covariance_yy = covariance_yx @ slopes.mT + regression.variances[:, :, None] * np.eye(self.output_count)
        covariances = np.block([[marginal.covariances, covariance_yx.mT], [covariance_yx, covariance_yy]])
        return Mixture(marginal.weights, np.hstack([marginal.means, means_y]), covariances)


def _recover_mixture(coefficients: Array, dimension_count: int) -> Mixture:
    """Return a mixture with the same posteriors as arbitrary ``(component, term)`` `coefficients`.

    Fine-tuned coefficients need not describe a density. But adding one matrix to every precision leaves the
    posteriors unchanged, so this adds a multiple of the identity that makes them all positive definite.
    """
    constant, linear, quadratic = split_by_degree(coefficients, dimension_count)
    identity = np.eye(dimension_count)
    precisions = -quadratic * (1 + identity)  # a square's coefficient is half of its matrix entry
    min_eigenvalue = np.linalg.eigvalsh(precisions).min()
    if min_eigenvalue < MIN_PRECISION_EIGENVALUE:
        precisions += (1 - min_eigenvalue) * identity
    covariances = np.linalg.inv(precisions)
    means = np.einsum("kij,kj->ki", covariances, linear)

    unweighted = Mixture(np.ones(len(means)), means, covariances)
    log_weights = constant - unweighted.coefficients[:, 0]
    weights = np.exp(np.maximum(log_weights - log_weights.max(), MIN_LOG_WEIGHT))
    return Mixture(weights / weights.sum(), means, covariances)
