"""Small models of any mixture recipe, built quickly and without a cluster, for tests of code that applies a model."""

import numpy as np

from highband.pipeline.memory import Frames
from highband.pipeline.mixtures.gaussians import Mixture
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.storage import recipes

ROOT_COUNT = 3


def compute_frames(front_end, wide, narrow):
    features, analysis = front_end.analyse_utterance(narrow)
    return Frames(features, front_end.targets(wide, analysis), np.array([len(features)]))


def build_small_model(recipe_source, wide, narrow, children=1):
    """Fit one root to each third of the frames, sorted by energy. Its descendants are copies with perturbed means."""
    recipe = recipes.load_recipe(recipe_source)
    frames = compute_frames(recipe.front_end, wide, narrow)
    transform = FeatureTransform.from_frames(recipe, [frames], stride=1, seed=0)
    frames = transform.standardize_frames(frames)
    groups = np.array_split(np.argsort(frames.features[:, 0]), ROOT_COUNT)
    rng = np.random.default_rng(0)

    def build_level(index, columns):
        points = np.hstack([transform.compute_level_inputs(frames, index), frames.targets[:, columns]])
        copy_count = children**index
        means = np.repeat([points[rows].mean(axis=0) for rows in groups], copy_count, axis=0)
        covariances = np.repeat([np.cov(points[rows].T) for rows in groups], copy_count, axis=0)
        mixture = Mixture(
            np.full(len(means), 1 / len(means)),
            means + rng.normal(0, 0.02, means.shape),
            covariances + 0.02 * np.eye(points.shape[1]),
        )
        return Level(mixture, np.arange(len(means)) // children) if index else Level.from_roots(mixture)

    indices = range(1 + getattr(recipe.memory, "levels", 0))
    heads = recipe.front_end.heads.items()
    return GmmModel(transform, {head: [build_level(index, columns) for index in indices] for head, columns in heads})
