"""The E-step's sums for a large mixture, in which most responsibilities are negligible.

The remaining (component, point) pairs are stored in compressed sparse row form: `points` holds the point indices
ordered by component, and `ends` holds the index at which each component's row ends.
"""

import numpy as np

from highband.pipeline.jit import compile_lazily
from highband.pipeline.typing import Array

MIN_RATIO_EPSILONS = 256  # a responsibility is kept if its ratio to the point's largest exceeds this many epsilons
VECTOR_LENGTH = 16  # rows of terms are padded to a multiple of this, so that their loop has no remainder
UNROLL_FACTOR = 8  # adding several points at once saves a load and a store of the sums for each


def accumulate_sparse(moments: Array, coefficients: Array, terms: Array, weights: Array) -> float:
    """Add one block's moments to `moments` in place, and return its weighted log-likelihood in nats.

    Parameters
    ----------
    moments, coefficients : (component, term) array
    terms : (term, point) array
        The block's quadratic features.
    weights : (point,) array
    """
    scores = coefficients @ terms
    peak = scores.max(axis=0)
    min_log_ratio = np.log(np.finfo(terms.dtype).eps * MIN_RATIO_EPSILONS)
    ends, points, log_ratios = _select_pairs(scores, peak, min_log_ratio)
    totals = _accumulate_pairs(moments, terms, weights, ends, points, np.exp(log_ratios))
    return float((weights * (peak + np.log(totals))).sum(dtype=np.float64))


@compile_lazily
def _select_pairs(scores: Array, peak: Array, min_log_ratio: float) -> tuple[Array, Array, Array]:
    """Return `ends`, `points` and ``score - peak`` of the pairs for which that is at least `min_log_ratio`."""
    ends = np.empty(len(scores), np.int64)
    points = np.empty(scores.size + 1, np.uint32)
    log_ratios = np.empty(scores.size, scores.dtype)
    cutoffs = peak + min_log_ratio
    pair_count = np.uint64(0)  # unsigned, so that numba omits the check for a negative index
    for component in range(len(scores)):
        row = scores[component]
        start = pair_count
        for point in range(len(row)):
            points[pair_count] = point  # written unconditionally: a branch here would be mispredicted
            pair_count += np.uint64(row[point] >= cutoffs[point])
        for pair in range(start, pair_count):
            log_ratios[pair] = row[points[pair]] - peak[points[pair]]
        ends[component] = pair_count
    return ends, points[:pair_count], log_ratios[:pair_count]


@compile_lazily
def _accumulate_pairs(moments: Array, terms: Array, weights: Array, ends: Array, points: Array, ratios: Array) -> Array:
    """Add the selected pairs to `moments`, and return each point's sum of `ratios`.

    A pair's responsibility is its ratio divided by that sum.
    """
    term_count, point_count = terms.shape
    totals = np.zeros(point_count, terms.dtype)
    for pair in range(len(points)):
        totals[points[pair]] += ratios[pair]
    scales = weights / totals

    padded_count = (term_count + VECTOR_LENGTH - 1) // VECTOR_LENGTH * VECTOR_LENGTH
    rows = np.empty((point_count, padded_count), terms.dtype)  # `terms` transposed, so that each point's are contiguous
    for point in range(point_count):
        for term in range(term_count):
            rows[point, term] = terms[term, point]
        for term in range(term_count, padded_count):
            rows[point, term] = 0

    responsibilities = np.zeros(UNROLL_FACTOR, terms.dtype)
    indices = np.zeros(UNROLL_FACTOR, np.uint32)
    sums = np.zeros(padded_count, terms.dtype)
    start = 0
    for component in range(len(ends)):
        end = ends[component]
        sums[:] = 0
        for first in range(start, end, UNROLL_FACTOR):
            for slot in range(UNROLL_FACTOR):
                pair = min(first + slot, end - 1)  # slots past the end repeat the last point, with weight 0
                indices[slot] = points[pair]
                responsibilities[slot] = ratios[pair] * scales[points[pair]] if first + slot < end else 0
            # sums += responsibilities @ rows[indices], unrolled so that the responsibilities stay in registers.
            r0, r1, r2, r3, r4, r5, r6, r7 = responsibilities
            p0, p1, p2, p3, p4, p5, p6, p7 = indices
            for term in range(padded_count):
                first_four = r0 * rows[p0, term] + r1 * rows[p1, term] + r2 * rows[p2, term] + r3 * rows[p3, term]
                last_four = r4 * rows[p4, term] + r5 * rows[p5, term] + r6 * rows[p6, term] + r7 * rows[p7, term]
                sums[term] += first_four + last_four
        for term in range(term_count):
            moments[component, term] += sums[term]
        start = end
    return totals
