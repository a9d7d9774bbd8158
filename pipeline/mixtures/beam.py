"""Regression with a large tree by beam search: only the children of a level's probable components are scored.

The search operates on (component, point) pairs, stored as parallel arrays sorted by component.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from highband.pipeline.jit import compile_lazily
from highband.pipeline.mixtures.quadratic import get_product_indices
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.typing import Array

BLOCK_POINTS = 512  # enough to amortize loading a component, and few enough for their terms to stay in the cache
MIN_LOG_POSTERIOR = -12.0  # nats; a less probable component contributes nothing to an estimate


class Beam(NamedTuple):
    """The surviving (component, point) pairs, and each pair's score minus the best score of its point."""

    components: Array
    points: Array
    log_ratios: Array


class BeamRegression:
    """The regression of a tree's last level, without the components whose ancestors are improbable.

    Parameters
    ----------
    levels : sequence of Regression
        From the roots down. Each level reads the leading dimensions of a point.
    parents : sequence of (component,) array
        For each level, the sorted indices of its components' parents.
    threshold : float
        The minimum posterior, as a fraction of its level's largest, at which a component's children are scored.
    """

    def __init__(self, levels: Sequence[Regression], parents: Sequence[Array], threshold: float) -> None:
        self._levels = levels
        self._child_offsets = [np.searchsorted(indices, np.arange(indices[-1] + 2)) for indices in parents]
        self._log_threshold = float(np.log(threshold))
        self.input_count = levels[-1].input_count
        self.output_count = levels[-1].output_count

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Approximate the last level's `Regression.predict` for ``(point, input)`` `points` from the beam alone."""
        leaves = self._levels[-1]
        estimates, variances = np.zeros((2, len(points), self.output_count), points.dtype)
        for start in range(0, len(points), BLOCK_POINTS):
            rows = slice(start, start + BLOCK_POINTS)
            block = np.ascontiguousarray(points[rows])
            beam = self._search_levels(block)
            ratios = np.exp(beam.log_ratios)
            posteriors = (ratios / np.bincount(beam.points, ratios)[beam.points]).astype(points.dtype)
            pairs = (beam.components, beam.points, posteriors)
            _accumulate_estimates(estimates[rows], variances[rows], leaves.affine_maps, leaves.variances, block, *pairs)
        return estimates, variances

    def _search_levels(self, points: Array) -> Beam:
        """Return the last level's beam for `points`. The search starts from the roots' single virtual parent."""
        point_count = len(points)
        beam = Beam(np.zeros(point_count, np.int64), np.arange(point_count), np.zeros(point_count, points.dtype))
        for level, child_offsets in zip(self._levels, self._child_offsets, strict=True):
            terms = _expand_points(points, level.input_count, *get_product_indices(level.input_count, level.diagonal))
            min_log_ratio = MIN_LOG_POSTERIOR if level is self._levels[-1] else self._log_threshold
            scored_pairs = _score_children(level.coefficients, child_offsets, terms, beam.components, beam.points)
            beam = _prune_pairs(*scored_pairs, point_count, min_log_ratio)
        return beam


@compile_lazily
def _expand_points(points: Array, input_count: int, first: Array, second: Array) -> Array:
    """Return the quadratic features of the first `input_count` dimensions of `points`, as ``(point, term)``."""
    terms = np.empty((len(points), 1 + input_count + len(first)), points.dtype)
    repeated = np.empty(2 * input_count, points.dtype)
    for point in range(len(points)):
        for dimension in range(2 * input_count):
            repeated[dimension] = points[point, dimension % input_count]
        terms[point, 0] = 1
        terms[point, 1 : 1 + input_count] = repeated[:input_count]
        for start in range(0, len(first), input_count):  # each run of products is x times a rotation of x
            products = terms[point, 1 + input_count + start : 1 + 2 * input_count + start]
            rotated = repeated[second[start] :]
            for dimension in range(len(products)):
                products[dimension] = repeated[dimension] * rotated[dimension]
    return terms


@compile_lazily
def _score_children(
    coefficients: Array, child_offsets: Array, terms: Array, parents: Array, points: Array
) -> tuple[Array, Array, Array]:
    """Return the component, point and score of every child of each pair of `parents` and `points`."""
    pair_count = (child_offsets[parents + 1] - child_offsets[parents]).sum()
    children = np.empty(pair_count, np.int64)
    child_points = np.empty(pair_count, np.int64)
    scores = np.empty(pair_count, terms.dtype)
    gathered = np.empty_like(terms)  # the terms of one parent's points, contiguous for a matrix product
    pair = 0
    start = 0
    while start < len(parents):
        parent = parents[start]
        end = np.searchsorted(parents, parent, side="right")
        siblings = slice(child_offsets[parent], child_offsets[parent + 1])
        for slot in range(end - start):
            source = terms[points[start + slot]]
            for term in range(len(source)):
                gathered[slot, term] = source[term]
        sibling_scores = coefficients[siblings] @ gathered[: end - start].T
        for child in range(len(sibling_scores)):
            for slot in range(end - start):
                children[pair] = siblings.start + child
                child_points[pair] = points[start + slot]
                scores[pair] = sibling_scores[child, slot]
                pair += 1
        start = end
    return children, child_points, scores


def _prune_pairs(components: Array, points: Array, scores: Array, point_count: int, min_log_ratio: float) -> Beam:
    """Keep the pairs whose score minus the best score of their point is at least `min_log_ratio`."""
    peaks = np.full(point_count, -np.inf, scores.dtype)
    np.maximum.at(peaks, points, scores)
    log_ratios = scores - peaks[points]
    selected = np.flatnonzero(log_ratios >= min_log_ratio)
    return Beam(components[selected], points[selected], log_ratios[selected])


@compile_lazily
def _accumulate_estimates(
    estimates: Array,
    variances: Array,
    affine_maps: Array,
    component_variances: Array,
    x: Array,
    components: Array,
    points: Array,
    posteriors: Array,
) -> None:
    """Add each pair's term of Eq. 3.12 to the ``(point, output)`` `estimates`, and likewise to the `variances`."""
    for pair in range(len(points)):
        component = components[pair]
        point = points[pair]
        for output in range(estimates.shape[1]):
            affine_map = affine_maps[component, output]
            estimate = affine_map[0]
            for dimension in range(x.shape[1]):
                estimate += affine_map[1 + dimension] * x[point, dimension]
            estimates[point, output] += posteriors[pair] * estimate
            variances[point, output] += posteriors[pair] * component_variances[component, output]
