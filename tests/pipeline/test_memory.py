"""The inputs that each kind of memory gives to a mixture."""

import librosa
import numpy as np
import pytest

from highband.pipeline.memory import DeltaMemory, Frames, stack_context
from highband.storage import recipes


def make_white_noise(front_end, frame_count=3000):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((frame_count, len(front_end.feature_columns)), np.float32)
    targets = rng.standard_normal((frame_count, len(front_end.target_columns)), np.float32)
    return Frames(features, targets, np.array([frame_count]))


def stack_level(recipe, frames, level=None):
    context_indices = frames.get_context_indices(recipe.memory.get_context_offsets(level))
    return stack_context(frames.features, context_indices, recipe.front_end.frame_feature_count)


def test_deltas_match_librosa_per_utterance():
    values = np.random.default_rng(0).normal(size=(70, 2))
    expected = [librosa.feature.delta(part, width=9, axis=0, mode="nearest") for part in np.split(values, [30])]
    deltas = DeltaMemory(span=4).compute_deltas(values, Frames(values, values, np.array([30, 40])))
    np.testing.assert_allclose(deltas, np.vstack(expected), atol=1e-6)


def test_delta_projection_gives_standardized_features_and_deltas():
    recipe = recipes.load_recipe("delta")
    frames = make_white_noise(recipe.front_end)
    stacked = stack_level(recipe, frames)
    inputs = stacked @ recipe.memory.fit_projection(recipe.front_end, stacked, frames.targets, seed=0)
    deltas = recipe.memory.compute_deltas(frames.features[:, : recipe.memory.narrow], frames)
    unscaled = np.hstack([frames.features, deltas])
    np.testing.assert_allclose(inputs, unscaled / unscaled.std(axis=0), atol=1e-4)


def test_auxiliary_targets_have_unit_variance():
    recipe = recipes.load_recipe("delta")
    deltas = recipe.memory.compute_auxiliary_targets(make_white_noise(recipe.front_end), range(2))
    assert deltas.std(axis=0) == pytest.approx([1, 1], abs=0.15)


def test_tree_projection_maps_each_lag_separately():
    recipe = recipes.load_recipe({"base": "bands-tree", "memory.dimensions": {"present": 5, "past": 2}})
    frames = make_white_noise(recipe.front_end, 500)
    present = stack_level(recipe, frames, level=0)
    projection = recipe.memory.fit_projection(recipe.front_end, present, frames.targets, seed=0)
    inputs = stack_level(recipe, frames) @ projection
    root_projection = recipe.memory.get_root_memory().fit_projection(recipe.front_end, present, frames.targets, seed=0)
    step = recipe.memory.step
    np.testing.assert_allclose(inputs[:, :5], present @ root_projection, atol=1e-4)
    np.testing.assert_allclose(inputs[step:, 7:], inputs[:-step, 5:7], atol=1e-4)
