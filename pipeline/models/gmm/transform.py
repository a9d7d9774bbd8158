"""The transform from a front end's frames to the standardized points that a recipe's mixtures model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from highband.pipeline.memory import Frames, stack_context
from highband.pipeline.mixtures.gaussians import Standardizer
from highband.pipeline.mixtures.quadratic import iter_blocks
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array

VALUES_PER_FRAME = 32  # for `iter_blocks`: about 4,000 frames are stacked at a time


@dataclass(frozen=True, eq=False)
class FeatureTransform:
    """Standardizes features, stacks them with their context, and projects them to the mixtures' *inputs*, x.

    Attributes
    ----------
    recipe : Recipe
    feature_standardizer, target_standardizer : Standardizer
    projection : (stacked, input) array, optional
        None if the stacked features are themselves the inputs.
    """

    recipe: Recipe
    feature_standardizer: Standardizer
    target_standardizer: Standardizer
    projection: Array | None = None

    @classmethod
    def from_frames(cls, recipe: Recipe, parts: Iterable[Frames], stride: int, seed: int) -> FeatureTransform:
        """Fit the transform of `recipe` to every `stride`th frame of `parts`.

        A few frames of many speakers generalize better than many frames of a few.
        """
        feature_count = len(recipe.front_end.feature_columns)
        frame_feature_count = recipe.front_end.frame_feature_count
        offsets = recipe.memory.get_context_offsets(0)
        stacked_parts = []
        target_parts = []
        for part in parts:
            rows = np.arange(0, len(part), stride)
            context_indices = part.get_context_indices(offsets, rows)
            stacked_parts.append(stack_context(part.features, context_indices, frame_feature_count))
            target_parts.append(part.targets[rows])
        stacked = np.concatenate(stacked_parts)
        targets = np.concatenate(target_parts)

        feature_standardizer = Standardizer.from_points(stacked[:, :feature_count])
        target_standardizer = Standardizer.from_points(targets)
        feature_by_column = np.r_[:feature_count, np.tile(np.arange(frame_feature_count), len(offsets) - 1)]
        stacked = feature_standardizer[feature_by_column].standardize_points(stacked)
        targets = target_standardizer.standardize_points(targets)
        projection = recipe.memory.fit_projection(recipe.front_end, stacked, targets, seed)
        return cls(recipe, feature_standardizer, target_standardizer, projection)

    def get_input_count(self, level: int = 0) -> int:
        """Return the length of x at `level`."""
        return self.recipe.memory.count_inputs(self.recipe.front_end, level)

    def standardize_frames(self, frames: Frames) -> Frames:
        """Return `frames` with standardized features and targets."""
        features = self.feature_standardizer.standardize_points(frames.features)
        targets = self.target_standardizer.standardize_points(frames.targets)
        return Frames(features, targets, frames.lengths)

    def compute_inputs(self, features: Array, context_indices: Array) -> Array:
        """Stack and project the features of some frames.

        Parameters
        ----------
        features : (frame, feature) array
            Standardized.
        context_indices : (row, offset) array
            Indices into `features`. With the offsets of a shallower level, the deeper levels' inputs are zero, or
            omitted if there is no projection.

        Returns
        -------
        (row, input) array
        """
        stacked = stack_context(features, context_indices, self.recipe.front_end.frame_feature_count)
        return stacked if self.projection is None else stacked @ self.projection[: stacked.shape[1]]

    def compute_level_inputs(self, standardized: Frames, level: int | None = None) -> Array:
        """Return the ``(frame, input)`` inputs of `level`, by default the deepest. They are stacked block by block."""
        offsets = self.recipe.memory.get_context_offsets(level)
        rows = np.arange(len(standardized))
        columns = slice(None if level is None else self.get_input_count(level))
        contexts = (
            standardized.get_context_indices(offsets, rows[block]) for block in iter_blocks(len(rows), VALUES_PER_FRAME)
        )
        return np.concatenate([self.compute_inputs(standardized.features, context)[:, columns] for context in contexts])

    def compute_joint_points(self, frames: Frames, head: str) -> Array:
        """Return the ``(frame, dimension)`` float32 points of level 0 of `head`: inputs, targets, auxiliary targets."""
        standardized = self.standardize_frames(frames)
        columns = self.recipe.front_end.heads[head]
        inputs = self.compute_level_inputs(standardized, level=0)
        auxiliary_targets = self.recipe.memory.compute_auxiliary_targets(standardized, columns)
        return np.hstack([inputs, standardized.targets[:, columns], auxiliary_targets], dtype=np.float32)
