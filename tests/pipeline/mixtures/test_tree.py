"""The splitting of states, against an independent transcription of Table 5.5."""

import msgspec
import numpy as np
import pytest

from highband.pipeline.mixtures import em, tree
from highband.pipeline.mixtures.config import EmConfig, TreeConfig
from highband.pipeline.mixtures.gaussians import Mixture
from tests import table_5_5

TREE_CONFIG = TreeConfig(levels=3, step=2, children=3, fuzziness=2, min_flatness=0.6, min_rows=260)
EM_CONFIG = EmConfig(tolerance=0, max_iterations=6, variance_floor=1e-4)


@pytest.mark.parametrize("shrinkage", [0, 50])
def test_tree_matches_table_5_5(shrinkage):
    config = msgspec.structs.replace(TREE_CONFIG, shrinkage=shrinkage)
    x, y, positions = table_5_5.make_sequences(20, 100, input_count=2, output_count=1)
    rows = np.arange(len(x))
    roots = em.initialize_mixture(np.hstack([x, y]), 5, seed=0, variance_floor=1e-4)
    y_mixture = em.initialize_mixture(y, 3, seed=0, variance_floor=1e-4)
    all_lags = np.maximum(rows[:, None] - config.step * np.arange(config.levels + 1), 0)
    depth = positions // config.step
    clusters = tree.assign_fuzzy_clusters(roots, np.hstack([x, y]), rows, config.fuzziness)
    states = [cluster.restrict_to_level(1, depth) for cluster in clusters]
    level = tree.Level.from_roots(roots)

    all_outcomes = set()
    expected_levels = table_5_5.iter_levels(x, y, positions, roots, y_mixture, config, EM_CONFIG)
    for index, (components, outcomes) in enumerate(expected_levels, 1):
        lags = all_lags[:, : index + 1]
        root_partition = tree.RootPartition(x[lags].reshape(len(x), -1), y[lags], depth)
        results = [tree.split_state(root_partition, state, index, y_mixture, config, EM_CONFIG) for state in states]
        mixtures, children, flatness = zip(*results, strict=True)
        level = tree.consolidate_level(level.mixture.weights, mixtures, flatness)
        states = [child for siblings in children for child in siblings]
        table_5_5.assert_same_mixture(level.mixture, components, 1e-7)
        assert list(map(config.classify_split, np.bincount(level.parents), level.flatness, strict=True)) == outcomes
        all_outcomes.update(outcomes)
    assert all_outcomes == {"split", "peaked", "small"}


def split_random_state(weights, **settings):
    """Return the `SplitResult` at level 1 of a state with one random row for each of `weights`."""
    rng = np.random.default_rng(0)
    y = rng.gamma(2, size=(len(weights), 2, 1))
    root_partition = tree.RootPartition(rng.normal(size=(len(weights), 2)), y, depth=np.full(len(weights), 2))
    y_mixture = em.initialize_mixture(y[:, 0], 3, seed=0, variance_floor=1e-4)
    config = TreeConfig(children=3, fuzziness=2, min_rows=0, **settings)
    state = tree.TreeState(np.arange(len(weights)), weights)
    return tree.split_state(root_partition, state, 1, y_mixture, config, EM_CONFIG)


@pytest.mark.parametrize(("min_flatness", "child_count"), [(0, 3), (1, 1)])
def test_children_reweight_negligible_rows(min_flatness, child_count):
    states = split_random_state(np.tile([1, 1e-15], 200), min_flatness=min_flatness).states
    assert len(states) == child_count
    assert sum(state.weights.sum() for state in states) == pytest.approx(400)


def test_tree_tolerance_overrides_root_tolerance():
    inherited, strict, loose = (
        split_random_state(np.ones(400), min_flatness=0, tolerance=tolerance).mixture.means
        for tolerance in (None, 0, 0.5)
    )
    np.testing.assert_array_equal(inherited, strict)
    assert not np.allclose(loose, strict)


def test_min_rows_matches_equation_5_64():
    assert TreeConfig(children=6).get_min_rows(output_count=6) == 10 * 6 * (1 + 6 + 21)
    assert TreeConfig(min_rows=0).get_min_rows(output_count=6) == 0


@pytest.mark.parametrize(("weights", "expected"), [([1, 1], 1), ([1, 9], 3 / 5), ([1, 0], 0)])
def test_flatness(weights, expected):
    y = np.array([[-1.0], [1.0]])
    mixture = Mixture(np.array([0.5, 0.5]), y, np.ones((2, 1, 1)))
    assert tree.compute_flatness(mixture, y, np.array(weights, float)) == pytest.approx(expected)
