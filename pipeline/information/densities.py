"""Mutual information and differential entropy, estimated with Gaussian mixtures (section 4.3.1).

Each mixture is fitted to training vectors, and its cross-entropy is evaluated on held-out test vectors.
"""

import numpy as np

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.mixtures.gaussians import Mixture, Standardizer
from highband.pipeline.typing import Array


def estimate_differential_entropy(
    train: Array, test: Array, component_count: int, em_config: EmConfig, seed: int
) -> float:
    """Estimate the differential entropy h(Y) (Eq. 4.9).

    Parameters
    ----------
    train, test : ndarray of shape (frame, dimension)
        Samples of Y.
    component_count, em_config, seed
        The mixture's size, EM's settings, and the seed of its initialization.

    Returns
    -------
    float
        h(Y) in bits, for Y in its original units.
    """
    standardizer = Standardizer.from_points(train)
    mixture = _fit_mixture(standardizer.standardize_points(train), component_count, em_config, seed)
    log_jacobian_bits = float(np.log2(standardizer.scale).sum())
    return _compute_cross_entropy(mixture, standardizer.standardize_points(test)) + log_jacobian_bits


def estimate_mutual_information(
    train: Array,
    test: Array,
    input_dim: int,
    component_count: int,
    em_config: EmConfig,
    seed: int,
    marginalized_dim: int = 0,
) -> float:
    """Estimate I(X; Y) = h(X) + h(Y) - h(X, Y) (Eq. 4.7).

    X and Y are each fitted with a separate mixture, initialized from the joint mixture's marginal.

    Parameters
    ----------
    train, test : ndarray of shape (frame, dimension)
        Joint samples: `input_dim` columns of X, then Y, then `marginalized_dim` auxiliary columns.
    component_count, em_config, seed
        The mixtures' size, EM's settings, and the seed of its initialization.
    marginalized_dim : int
        The auxiliary columns are included when the joint mixture is fitted, and then marginalized (Eq. 5.10).

    Returns
    -------
    float
        I(X; Y) in bits.
    """
    standardizer = Standardizer.from_points(train)
    train = standardizer.standardize_points(train)
    test = standardizer.standardize_points(test)
    joint = _fit_mixture(train, component_count, em_config, seed)

    def estimate_marginal_entropy(columns: Array) -> float:
        marginal = em.fit_mixture(joint.get_marginal(columns), train[:, columns], None, em_config).mixture
        return _compute_cross_entropy(marginal, test[:, columns])

    columns = np.arange(train.shape[1] - marginalized_dim)
    joint_entropy = _compute_cross_entropy(joint.get_marginal(columns), test[:, columns])
    x_columns, y_columns = np.split(columns, [input_dim])
    return estimate_marginal_entropy(x_columns) + estimate_marginal_entropy(y_columns) - joint_entropy


def compute_scalar_quantizer_entropy(differential_entropy_bits: float, dimension: int, rms_error: float) -> float:
    """Return the entropy in bits of a uniform scalar quantizer whose vector error is `rms_error` (Eqs. 4.10, 4.11)."""
    step_size = rms_error * np.sqrt(12 / dimension)
    return differential_entropy_bits - dimension * float(np.log2(step_size))


def compute_rms_error_bound(conditional_entropy_bits: float, dimension: int) -> float:
    """Return the minimum RMS error of any estimate of Y from X, given h(Y | X) and Y's `dimension` (Eq. 4.30)."""
    return float(np.sqrt(dimension / (2 * np.pi * np.e)) * 2 ** (conditional_entropy_bits / dimension))


def _fit_mixture(points: Array, component_count: int, em_config: EmConfig, seed: int) -> Mixture:
    initial_mixture = em.initialize_mixture(points, component_count, seed=seed, variance_floor=em_config.variance_floor)
    return em.fit_mixture(initial_mixture, points, None, em_config).mixture


def _compute_cross_entropy(mixture: Mixture, points: Array) -> float:
    """Return the mean negative log-likelihood of `points` under `mixture`, in bits."""
    return float(-mixture.compute_log_density(points).mean(dtype=np.float64) / np.log(2))
