"""Linear discriminant analysis, with K-means clusters of a continuous target as its classes."""

import numpy as np
lazy from scipy.linalg import eigh
lazy from sklearn.cluster import KMeans

from highband.pipeline.mixtures.em import KMEANS_ITERATIONS
from highband.pipeline.typing import Array

CLASS_COUNT = 96
RIDGE_PENALTY = 0.01  # added to the variance of each standardized input


def fit_discriminants(inputs: Array, targets: Array, dimension_count: int, seed: int) -> Array:
    """Find the directions in `inputs` that best separate clusters of `targets`.

    Parameters
    ----------
    inputs : (point, input) array
        Standardized.
    targets : (point, target) array
    dimension_count : int
        The number of directions.
    seed : int
        Seeds K-means.

    Returns
    -------
    (input, dimension) float32 array
        The most discriminative direction first. The projected inputs have unit variance.
    """
    labels = KMeans(CLASS_COUNT, max_iter=KMEANS_ITERATIONS, random_state=seed).fit_predict(targets)
    membership = (labels == np.arange(CLASS_COUNT)[:, None]).astype(inputs.dtype)
    class_sums = (membership @ inputs).astype(np.float64)
    class_sizes = np.maximum(membership.sum(axis=1), 1)
    between_covariance = class_sums.T / class_sizes @ class_sums / len(inputs)
    total_covariance = (inputs.T @ inputs).astype(np.float64) / len(inputs)

    _, eigenvectors = eigh(between_covariance, total_covariance + RIDGE_PENALTY * np.eye(len(total_covariance)))
    directions = eigenvectors[:, ::-1][:, :dimension_count]
    variances = np.einsum("id,ij,jd->d", directions, total_covariance, directions)
    return (directions / np.sqrt(variances)).astype(np.float32)
