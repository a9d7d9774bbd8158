"""Vector quantization by the Linde-Buzo-Gray algorithm: binary splitting, then Lloyd iterations (section 4.3.2).

Codewords move little between iterations, so the assignment step is a greedy search of their k-nearest-neighbor graph,
which starts at each point's previous codeword.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from highband.pipeline.jit import compile_lazily
from highband.pipeline.typing import Array

NEIGHBOR_COUNT = 64  # codewords compared with a point in each search step
MAX_SEARCH_STEPS = 4  # for each point in each Lloyd iteration
NEIGHBOR_UPDATE_INTERVAL = 5  # Lloyd iterations between rebuilds of the neighbor graph
TOLERANCE = 1e-3  # Lloyd's algorithm stops when the squared error falls by less than this fraction
MAX_ITERATIONS = 100
POWER_ITERATION_COUNT = 3  # to approximate a cell's principal axis


class Codebook(NamedTuple):
    """A vector quantizer, and the cell index of each of its training points."""

    codewords: Array  # (cell, dimension)
    labels: Array  # (point,)


def compute_centroids(values: Array, labels: Array, cell_count: int) -> Array:
    """Average `values` within each cell (Eq. 4.21).

    Parameters
    ----------
    values : ndarray of shape (point, dimension)
    labels : ndarray of shape (point,)
        Cell indices below `cell_count`.

    Returns
    -------
    ndarray of shape (cell, dimension), float32
        The row of an empty cell is zero.
    """
    sums = np.zeros((cell_count, values.shape[1]))
    _accumulate_rows(sums, values, labels)
    counts = np.bincount(labels, minlength=cell_count)
    return (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)


def iter_codebooks(points: Array, seed: int) -> Iterator[Codebook]:
    """Yield codebooks of 2, 4, 8, ... codewords for ``(point, dimension)`` `points`, each split from the previous."""
    points = np.ascontiguousarray(points, np.float32)
    rng = np.random.default_rng(seed)
    labels = np.zeros(len(points), np.int32)
    cell_count = 1
    while True:
        labels = _split_cells(points, labels, cell_count, rng)
        cell_count *= 2
        codebook = _run_lloyd(points, labels, cell_count)
        labels = codebook.labels
        yield codebook


def train_codebook(points: Array, min_size: int, seed: int) -> Codebook:
    """Return the first codebook from `iter_codebooks` that has at least `min_size` codewords."""
    return next(codebook for codebook in iter_codebooks(points, seed) if len(codebook.codewords) >= min_size)


def _split_cells(points: Array, labels: Array, cell_count: int, rng: np.random.Generator) -> Array:
    """Return new labels that bisect each cell n along its principal axis, into cells 2n and 2n + 1."""
    residuals = points - compute_centroids(points, labels, cell_count)[labels]

    def project_residuals(axes: Array) -> Array:
        return np.einsum("nd,nd->n", residuals, axes[labels])

    axes = rng.standard_normal((cell_count, points.shape[1]), np.float32)
    for _ in range(POWER_ITERATION_COUNT):
        axes = compute_centroids(residuals * project_residuals(axes)[:, None], labels, cell_count)
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + np.float32(1e-30)
    return 2 * labels + (project_residuals(axes) > 0)


def _run_lloyd(points: Array, labels: Array, cell_count: int) -> Codebook:
    """Alternate the assignment (Eq. 4.20) and centroid (Eq. 4.21) steps from `labels` until convergence."""
    order = np.argsort(labels)  # for cache locality: consecutive points then search the same neighbors
    sorted_points = points[order]
    sorted_labels = labels[order]
    previous_error = np.inf
    for iteration in range(MAX_ITERATIONS):
        codewords = compute_centroids(sorted_points, sorted_labels, cell_count)
        if iteration % NEIGHBOR_UPDATE_INTERVAL == 0:
            neighbors = _find_neighbors(codewords)
        candidates = np.ascontiguousarray(codewords[neighbors].transpose(0, 2, 1))
        error = _assign_labels(sorted_points, sorted_labels, neighbors, candidates)
        if previous_error - error <= TOLERANCE * error:
            break
        previous_error = error
    final_labels = np.empty_like(labels)
    final_labels[order] = sorted_labels
    return Codebook(compute_centroids(sorted_points, sorted_labels, cell_count), final_labels)


def _find_neighbors(codewords: Array) -> Array:
    """Return the ``(cell, neighbor)`` indices of the nearest `codewords` to each, which is its own first neighbor."""
    ranks = range(1, min(NEIGHBOR_COUNT, len(codewords)) + 1)
    _, neighbors = KDTree(codewords).query(codewords, ranks)
    return neighbors.astype(np.int32)


@compile_lazily
def _accumulate_rows(sums: Array, values: Array, labels: Array) -> None:
    for point in range(len(values)):
        for dimension in range(values.shape[1]):
            sums[labels[point], dimension] += values[point, dimension]


@compile_lazily
def _assign_labels(points: Array, labels: Array, neighbors: Array, candidates: Array) -> float:
    """Update `labels` in place by greedy search of the graph `neighbors`, and return the total squared error.

    `candidates` has shape ``(cell, dimension, neighbor)``, and holds the codewords that `neighbors` indexes.
    """
    total_error = 0.0
    distances = np.empty(neighbors.shape[1], np.float32)
    keys = distances.view(np.int32)  # non-negative floats sort like their bit patterns, and integer minima vectorize
    for point in range(len(points)):
        for _ in range(MAX_SEARCH_STEPS):
            cell = labels[point]
            distances[:] = 0
            for dimension in range(points.shape[1]):
                value = points[point, dimension]
                for neighbor in range(len(distances)):
                    difference = candidates[cell, dimension, neighbor] - value
                    distances[neighbor] += difference * difference
            min_key = keys[0]
            for neighbor in range(len(keys)):
                min_key = min(min_key, keys[neighbor])
            nearest = 0
            while keys[nearest] != min_key:
                nearest += 1
            labels[point] = neighbors[cell, nearest]
            if nearest == 0:
                break
        total_error += distances[nearest]
    return total_error
