"""One level of the temporally-extended mixture: Table 5.5 of the thesis, for any sequences of (x, y).

Level 0 is a mixture of the present [x, y], and its components are the *roots*. Each component has a *state*: a
weighted set of rows of the data. Each further level adds one lag, and splits a state into children if its oldest y
is distributed evenly enough.

A state's descendants use only its own rows. So each root's rows are gathered once, with their lags, into a
`RootPartition`, and `split_state` needs no other data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.config import EmConfig, TreeConfig
from highband.pipeline.mixtures.gaussians import Mixture
from highband.pipeline.typing import Array

MIN_LOG_MEMBERSHIP = -40  # nats, relative to a row's most probable component; keeps denormals out of the weights


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a tree.

    Attributes
    ----------
    mixture : Mixture
        Over [x at each lag, y].
    parents : (component,) array
        The index of each component's parent in the previous level.
    flatness : (parent,) array, optional
        Each parent's rho, which shows why it was not split. None at level 0, and in models of format 1.
    """

    mixture: Mixture
    parents: Array
    flatness: Array | None = None

    @classmethod
    def from_roots(cls, mixture: Mixture) -> Level:
        """Return level 0, whose components all have parent 0: the entire data set."""
        return cls(mixture, np.zeros(len(mixture), np.int64))


class RootPartition(NamedTuple):
    """One root's rows, each with the lags that one level uses."""

    x: Array  # (row, input): the present x, then each lag's
    y: Array  # (row, lag, dimension); lag 0 is the present
    depth: Array  # (row,): the deepest lag that lies within the row's own sequence

    def gather_points(self, rows: Array, y_lag_count: int) -> Array:
        """Return `rows` as ``(row, dimension)`` points: x, then y at the first `y_lag_count` lags."""
        y = self.y[rows, :y_lag_count].reshape(len(rows), y_lag_count * self.y.shape[2])
        return np.concatenate([self.x.take(rows, axis=0), y], axis=1)


class TreeState(NamedTuple):
    """A state's ``(row,)`` row indices, and their membership weights (Eq. 5.21)."""

    rows: Array
    weights: Array

    def restrict_to_level(self, level: int, depth: Array) -> TreeState:
        """Drop the rows whose `depth` is less than `level`: their lag would precede their sequence (Eq. 5.26)."""
        has_history = depth[self.rows] >= level
        return TreeState(self.rows[has_history], self.weights[has_history])


class SplitResult(NamedTuple):
    """A state's children: a mixture over [x at each lag, y], and a state for each of its components."""

    mixture: Mixture
    states: list[TreeState]  # empty at the last level
    flatness: float  # of the parent


def assign_fuzzy_clusters(mixture: Mixture, points: Array, rows: Array, fuzziness: int) -> list[TreeState]:
    """Assign each point to its `fuzziness` most probable components (Eqs. 5.18-5.21).

    Parameters
    ----------
    mixture : Mixture
    points : (point, dimension) array
    rows : (point,) array
        The points' row indices.
    fuzziness : int
        K.

    Returns
    -------
    list of TreeState
        One for each component. A point's weights sum to 1: Eq. 5.19 does not include the parent's weight.
    """
    top_count = min(fuzziness, len(mixture))
    components = np.empty((len(points), top_count), np.int16)  # 16 bits, for which NumPy's stable sort is linear
    weights = np.empty((len(points), top_count), points.dtype)
    for block, scores in mixture.iter_score_blocks(points):
        by_point = np.ascontiguousarray(scores.T)
        top_components = np.argpartition(by_point, -top_count, axis=1)[:, -top_count:]
        top_scores = np.take_along_axis(by_point, top_components, axis=1)
        log_ratios = top_scores - top_scores.max(axis=1, keepdims=True)
        components[block] = top_components
        weights[block] = np.exp(np.maximum(log_ratios, MIN_LOG_MEMBERSHIP))
    weights /= weights.sum(axis=1, keepdims=True)

    # Group the flat indices of the memberships by component.
    order = np.argsort(components, axis=None, kind="stable")
    sizes = np.bincount(components.ravel(), minlength=len(mixture))
    groups = np.split(order, np.cumsum(sizes)[:-1])
    return [TreeState(rows[members // top_count], weights.ravel()[members]) for members in groups]


def compute_flatness(y_mixture: Mixture, y: Array, weights: Array) -> float:
    """Return rho, from 0 to 1: how evenly the points `y`, with `weights`, occupy `y_mixture` (Eqs. 5.60-5.62).

    It is the geometric mean of the components' occupancies divided by their arithmetic mean.
    """
    occupancy = np.zeros(len(y_mixture))
    for block, scores in y_mixture.iter_score_blocks(y):
        occupancy += np.bincount(scores.argmax(axis=0), weights[block], len(y_mixture))
    if not occupancy.all():
        return 0.0
    return float(np.exp(np.log(occupancy).mean()) / occupancy.mean())


def shrink_covariances(siblings: Mixture, mass: float, shrinkage: int) -> Mixture:
    """Shrink each covariance of `siblings` toward their pooled covariance, which has the weight of `shrinkage` rows.

    `mass` is the total weight of the rows that they were fitted to. Deep in a tree, most children have far fewer rows
    than parameters, and their own covariances overfit.
    """
    if not shrinkage:
        return siblings
    pooled = np.average(siblings.covariances, axis=0, weights=siblings.weights)
    fractions = shrinkage / (shrinkage + mass * siblings.weights)
    covariances = siblings.covariances + fractions[:, None, None] * (pooled - siblings.covariances)
    return replace(siblings, covariances=covariances)


def split_state(
    root_partition: RootPartition,
    state: TreeState,
    level: int,
    y_mixture: Mixture,
    config: TreeConfig,
    root_em_config: EmConfig,
) -> SplitResult:
    """Compute one state's children: steps 7(a) to 7(g) and 7(i) of Table 5.5.

    Parameters
    ----------
    root_partition : RootPartition
        The data that `state.rows` indexes, with lags up to `level`.
    state : TreeState
    level : int
        The children's level, from 1.
    y_mixture : Mixture
        The J-component mixture of all static y, from which every state's EM starts.
    config : TreeConfig
    root_em_config : EmConfig
        Level 0's settings.

    Returns
    -------
    SplitResult
        J children, or one if the state is pruned.
    """
    is_last = level == config.levels
    output_count = root_partition.y.shape[2]
    x_and_present_y = np.arange(root_partition.x.shape[1] + output_count)  # step 7(i)
    flatness = compute_flatness(y_mixture, root_partition.y[state.rows, level], state.weights)
    em_config = config.get_em_config(root_em_config)

    # Most rows have negligible weight in the fit. They still pass to the children, which reweight them (Eq. 5.19).
    significant = em.find_significant_rows(state.weights)
    rows = state.rows[significant]
    weights = state.weights[significant]
    oldest_y = root_partition.y[rows, level]  # Eq. 5.29

    # Past y is needed only to cluster the children's rows, which the last level does not do.
    y_lag_count = 1 if is_last else level + 1
    points = root_partition.gather_points(rows, y_lag_count)

    if len(rows) > 0 and flatness >= config.min_flatness:  # step 7(a)
        first_stage = em.fit_mixture(y_mixture, oldest_y, weights, em_config).mixture  # Eqs. 5.53-5.57
        responsibilities = first_stage.compute_posteriors(oldest_y) * weights[:, None]
        mixture = em.run_centered_m_step(points, responsibilities, em_config.variance_floor)  # Eqs. 5.58-5.59
        children = shrink_covariances(mixture.get_marginal(x_and_present_y), float(weights.sum()), config.shrinkage)
        if is_last:
            return SplitResult(children, [], flatness)
        all_points = root_partition.gather_points(state.rows, y_lag_count)
        clusters = assign_fuzzy_clusters(mixture, all_points, state.rows, config.fuzziness)  # step 7(d)
        states = [cluster.restrict_to_level(level + 1, root_partition.depth) for cluster in clusters]  # step 7(e)
        if all(len(child.rows) >= config.get_min_rows(output_count) for child in states):  # step 7(f)
            return SplitResult(children, states, flatness)

    gaussian = em.run_centered_m_step(points, weights[:, None], em_config.variance_floor)  # Eq. 5.66
    only_child = TreeState(state.rows, np.ones_like(state.weights))
    states = [] if is_last else [only_child.restrict_to_level(level + 1, root_partition.depth)]
    return SplitResult(gaussian.get_marginal(x_and_present_y), states, flatness)


def consolidate_level(priors: Array, mixtures: Sequence[Mixture], flatness: Sequence[float]) -> Level:
    """Join every state's children into one level (Eq. 5.67). Each argument has one element for each parent."""
    parents = np.repeat(np.arange(len(mixtures)), [len(mixture) for mixture in mixtures])
    return Level(Mixture.from_mixtures(mixtures, priors), parents, np.array(flatness))
