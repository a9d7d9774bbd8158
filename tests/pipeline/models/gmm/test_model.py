"""Which frames and levels a `GmmModel` uses for its estimates, and its diagnostics."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from highband.pipeline.memory import Frames
from highband.pipeline.metrics import diagnostics
from highband.pipeline.mixtures.gaussians import Mixture, Standardizer
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import MIN_BEAM_COMPONENTS, GmmModel, count_operations
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.storage import recipes

STEP = 3
RECIPE = recipes.load_recipe(
    {"front_end": {"narrow": 2, "high": 2}, "memory": {"kind": "tree", "levels": 2, "step": STEP}}
)
ZERO_FRAME = (np.zeros((1, 6), np.float32), np.array([100]))  # inputs and positions


def make_copying_level(index):
    """Return a level of one Gaussian, whose estimate is the first feature of its oldest frame."""
    covariance = np.eye(2 * (index + 1) + 1)
    covariance[-1, -1] = 2
    covariance[-1, -3] = covariance[-3, -1] = 1
    return Level.from_roots(Mixture(np.ones(1), np.zeros((1, len(covariance))), covariance[None]))


def make_frames(seed, standard_deviation=1.0):
    rng = np.random.default_rng(seed)
    targets = rng.normal(10, standard_deviation, (500, 3))
    return Frames(rng.normal(size=(500, 2)).astype(np.float32), targets.astype(np.float32), np.array([200, 300]))


def build_model(recipe_changes=None, **heads):
    """Return a model whose targets have a mean of 10 and a standard deviation of 2."""
    standardizers = Standardizer(np.zeros(2), np.ones(2)), Standardizer(np.full(3, 10.0), np.full(3, 2.0))
    transform = FeatureTransform(recipes.apply_changes(RECIPE, recipe_changes or {}), *standardizers)
    return GmmModel(
        transform, {"gain": [make_copying_level(0)], "shape": list(map(make_copying_level, range(3)))} | heads
    )


def test_each_frame_uses_deepest_level_with_history():
    frames = make_frames(0)
    lags = STEP * np.minimum(frames.positions // STEP, 2)
    estimates = build_model().estimate_frames(frames)
    np.testing.assert_allclose(estimates[:, 0], 10 + 2 * frames.features[:, 0], atol=1e-5)
    np.testing.assert_allclose(estimates[:, 1], 10 + 2 * frames.features[np.arange(500) - lags, 0], atol=1e-5)


@pytest.mark.parametrize(("beam", "expected"), [(0, 11), (0.001, 11), (0.1, 10)])
def test_large_tree_uses_beam_of_recipe(beam, expected):
    """Only the improbable root's children estimate anything but the mean."""
    roots = Mixture.from_mixtures([make_copying_level(0).mixture] * 2, [0.99, 0.01])
    parents = np.repeat([0, 1], MIN_BEAM_COMPONENTS)
    means = parents[:, None] * [0, 0, 0, 0, 50.0]
    leaves = Mixture(roots.weights[parents] / MIN_BEAM_COMPONENTS, means, np.tile(np.eye(5), (len(parents), 1, 1)))
    model = build_model({"memory.beam": beam}, shape=[Level.from_roots(roots), Level(leaves, parents)])
    estimates, _ = model.estimate_targets(*ZERO_FRAME)
    assert estimates[0, 1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"memory.back_off": True}, [2, 12, 14]),
        ({}, [2, -2, -2]),
        ({"memory.back_off": True, "front_end.gain": "log_ratio"}, [2, -2, -2]),
    ],
)
def test_negative_gain_backs_off_to_deepest_valid_level(changes, expected):
    model = build_model(changes, gain=list(map(make_copying_level, range(3))))
    first_features = np.array([[2, 1, -4], [2, 1, -6], [2, -6, -6]], np.float32)  # by frame and lag
    estimates, _ = model.estimate_targets(np.repeat(first_features, 2, axis=1), np.full(3, 100))
    np.testing.assert_allclose(estimates[:, 0], expected, atol=1e-5)
    np.testing.assert_allclose(estimates[:, 1], [2, -2, -2], atol=1e-5)


@pytest.mark.parametrize(("factor", "expected"), [(1, 2), (1.5, 3)])
def test_standard_deviation_is_in_target_units(factor, expected):
    _, standard_deviations = build_model({"spread_factor": factor}).estimate_targets(*ZERO_FRAME)
    np.testing.assert_allclose(standard_deviations[0, :2], expected)


def test_overfitting_ratio_matches_equation_5_70():
    def compute_weighted_distance(frames):
        likelihood = multivariate_normal(np.zeros(2)).pdf(frames.features)
        weights = np.minimum(likelihood, np.quantile(likelihood, 0.95))
        return np.average(np.abs(10 + 2 * frames.features[:, 0] - frames.targets[:, 0]), weights=weights)

    training = make_frames(0)
    test = make_frames(1, standard_deviation=5)
    ratio = diagnostics.compute_overfitting_ratios(build_model(), training, test)["gain"]
    assert ratio == pytest.approx(compute_weighted_distance(test) / compute_weighted_distance(training), rel=1e-3)
    assert ratio > 2


def test_split_outcomes_need_stored_flatness():
    roots = Level.from_roots(Mixture.from_mixtures([make_copying_level(0).mixture] * 3, [0.2, 0.3, 0.5]))
    mixture = Mixture.from_mixtures([make_copying_level(1).mixture] * 4, [0.2, 0.3, 0.25, 0.25])
    leaves = Level(mixture, np.array([0, 1, 2, 2]), flatness=np.array([0.5, 0.9, 0.9]))
    outcomes = diagnostics.classify_states(build_model(shape=[roots, leaves]), "shape")
    assert list(map(list, outcomes)) == [["peaked", "small", "split"], ["leaf"] * 4]
    outcomes = diagnostics.classify_states(build_model(shape=[roots, replace(leaves, flatness=None)]), "shape")
    assert list(outcomes[0]) == ["not split", "not split", "split"]


def test_operation_count_matches_table_5_6():
    operation_count = sum(count_operations(128, 10, output_count, False) for output_count in (6, 1))
    assert operation_count == pytest.approx(8.1e4, rel=0.01)
