"""The Gaussian mixture implementation of the `Model` protocol, and its estimates of the highband."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from highband.pipeline.errors import HighbandError
from highband.pipeline.frontends.dual_mode import DualModeFrontEnd
from highband.pipeline.memory import Frames, TreeMemory
from highband.pipeline.mixtures.beam import BeamRegression
from highband.pipeline.mixtures.gaussians import Mixture, Standardizer
from highband.pipeline.mixtures.quadratic import iter_blocks
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.base import ArraySource, Model, Processor, SeparateChannels
from highband.pipeline.models.gmm.processor import GmmProcessor
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array

MIN_BEAM_COMPONENTS = 512  # scoring all of a smaller level is faster than a beam search
VALUES_PER_FRAME = 64  # for `iter_blocks`: about 2,000 frames are estimated at a time
OVERHEAD_OPERATIONS = 21  # for each component in Eqs. 3.33 and 3.34, independent of its size


class _BackOffRegression(NamedTuple):
    """A level's `regression`, with the `fallback` of the previous level wherever an estimate is below `minimum`."""

    regression: Regression | BeamRegression
    fallback: _AnyRegression
    minimum: Array  # (output,), standardized

    @property
    def input_count(self) -> int:
        """The length of x."""
        return self.regression.input_count

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the ``(point, output)`` estimates and variances, as `Regression.predict` does."""
        estimates, variances = self.regression.predict(points)
        is_invalid = (estimates < self.minimum).any(axis=1)
        if is_invalid.any():
            fallback_points = points[is_invalid, : self.fallback.input_count]
            estimates[is_invalid], variances[is_invalid] = self.fallback.predict(fallback_points)
        return estimates, variances


type _AnyRegression = Regression | BeamRegression | _BackOffRegression


class _LevelPredictor(NamedTuple):
    """One level of one head: its `regression`, the target `columns` that it estimates, and its range of frames."""

    regression: _AnyRegression
    columns: slice
    first_frame: int
    end_frame: float  # the next level's first frame; infinite for the deepest

    def select_rows(self, positions: Array) -> Array | slice:
        """Return an index that selects the `positions` in this level's range."""
        if self.first_frame == 0 and self.end_frame == np.inf:
            return slice(None)  # avoids a copy in a model with one level
        return (self.first_frame <= positions) & (positions < self.end_frame)


@dataclass(frozen=True, eq=False)
class GmmModel:
    """A feature transform, and the mixtures that estimate the highband from its inputs.

    Attributes
    ----------
    transform : FeatureTransform
    heads : dict of str to list of Level
        A *head* is a group of targets with its own mixtures, such as the shape or the gain. It has one level, or
        one for each lag of a tree, in standardized units.
    about : dict
        Training provenance.
    beam : float, optional
        Overrides the recipe's threshold for a large tree's `BeamRegression`. At 0, every Gaussian is scored.
    """

    transform: FeatureTransform
    heads: dict[str, list[Level]]
    about: dict[str, Any] = field(default_factory=dict)
    beam: float | None = None

    batches_channels = False

    @property
    def recipe(self) -> Recipe:
        """The recipe that the model was trained with."""
        return self.transform.recipe

    @classmethod
    def from_arrays(cls, recipe: Recipe, arrays: ArraySource, attributes: Mapping[str, Any]) -> Self:
        """Rebuild a model from the results of `to_arrays` and `to_attributes`."""
        transform = FeatureTransform(
            recipe,
            Standardizer(arrays["feature_mean"], arrays["feature_scale"]),
            Standardizer(arrays["target_mean"], arrays["target_scale"]),
            arrays.get("projection"),
        )
        is_diagonal = msgspec.convert(attributes["diagonal"], dict[str, list[bool]])
        heads = {
            head: [
                level_from_arrays(arrays, diagonal, f"{head}_{index}_")
                for index, diagonal in enumerate(is_diagonal[head])
            ]
            for head in recipe.front_end.heads
        }
        return cls(transform, heads, attributes["about"])

    def to_arrays(self) -> dict[str, Array]:
        """Return the transform's arrays and every level's, by stored variable name."""
        transform = self.transform
        arrays = {
            "feature_mean": transform.feature_standardizer.mean,
            "feature_scale": transform.feature_standardizer.scale,
            "target_mean": transform.target_standardizer.mean,
            "target_scale": transform.target_standardizer.scale,
        }
        if transform.projection is not None:
            arrays["projection"] = transform.projection
        for head, levels in self.heads.items():
            for index, level in enumerate(levels):
                arrays |= level_to_arrays(level, f"{head}_{index}_")
        return arrays

    def to_attributes(self) -> dict[str, Any]:
        """Return the training provenance, and which levels have diagonal covariances."""
        diagonal = {head: [level.mixture.diagonal for level in levels] for head, levels in self.heads.items()}
        return {"about": self.about, "diagonal": diagonal}

    def create_processor(self, strength: float, channel_count: int) -> Processor:
        """Create a processor that computes each of `channel_count` channels separately."""
        return SeparateChannels(partial(GmmProcessor, self.transform, self.estimate_targets, strength), channel_count)

    def describe(self) -> dict[str, Any]:
        """Return ``levels``: the rows of `describe_levels` for every head, each with its ``head`` and ``level``."""
        return {
            "levels": [
                {"head": head, "level": index, **row}
                for head in self.heads
                for index, row in enumerate(self.describe_levels(head))
            ]
        }

    def describe_levels(self, head: str) -> list[dict[str, float]]:
        """Return the size, the cost per frame and the oversmoothing norm (section 5.4.2.4) of each level of `head`."""
        rows = []
        for level, regression in zip(self.heads[head], self.build_regressions(head), strict=True):
            component_count = len(regression)
            input_count, output_count = regression.input_count, regression.output_count
            rows.append(
                {
                    "gaussians": component_count,
                    "inputs": input_count,
                    "parameters": component_count * self.recipe.mixture.count_parameters(input_count + output_count),
                    "operations": count_operations(component_count, input_count, output_count, level.mixture.diagonal),
                    "oversmoothing": float(np.linalg.matrix_norm(self.rescale_slopes(head, regression)).mean()),
                }
            )
        return rows

    def rescale_slopes(self, head: str, regression: Regression) -> Array:
        """Return the ``(component, output, input)`` slopes of `regression`, a level of `head`, in original units.

        Those are target units per feature unit, or per standardized input if the features are projected. A mixture
        whose slopes are near zero is equivalent to a codebook.
        """
        transform = self.transform
        slopes = regression.slopes * transform.target_standardizer.scale[self.recipe.front_end.heads[head], None]
        if transform.projection is None:
            slopes /= np.resize(transform.feature_standardizer.scale, regression.input_count)
        return slopes

    def truncate(self, level: int) -> Self:
        """Return the model without the levels deeper than `level`. A shallower head keeps all of its levels."""
        return replace(self, heads={head: levels[: level + 1] for head, levels in self.heads.items()})

    def build_regressions(self, head: str) -> list[Regression]:
        """Return each level of `head` as a regression of its targets on that level's inputs."""
        return [
            Regression.from_mixture(level.mixture, self.transform.get_input_count(index))
            for index, level in enumerate(self.heads[head])
        ]

    def estimate_targets(self, inputs: Array, positions: Array) -> tuple[Array, Array]:
        """Estimate the highband targets of some frames (Eq. 3.12).

        Parameters
        ----------
        inputs : (frame, input) array
            The deepest level's.
        positions : (frame,) array
            Each frame's index within its file. The first frames have too little history for the deepest level, and
            use shallower ones (section 5.4.3.1).

        Returns
        -------
        estimates, standard_deviations : (frame, target) array
            In the targets' units. The deviations include the recipe's ``spread_factor``.
        """
        mean, scale = self._target_mean_and_scale
        estimates, variances = np.zeros((2, len(inputs), len(mean)), np.float32)
        for predictor in self._predictors:
            rows = predictor.select_rows(positions)
            points = inputs[rows, : predictor.regression.input_count]
            if len(points):
                cells = (rows, predictor.columns)
                estimates[cells], variances[cells] = predictor.regression.predict(points)
        return estimates * scale + mean, np.sqrt(variances) * (scale * self.recipe.deviation_factor)

    def estimate_frames(self, frames: Frames) -> Array:
        """Return the ``(frame, target)`` estimates for the complete utterances `frames`, in the targets' units."""
        inputs = self.transform.compute_level_inputs(self.transform.standardize_frames(frames))
        positions = frames.positions
        blocks = iter_blocks(len(inputs), VALUES_PER_FRAME)
        return np.concatenate([self.estimate_targets(inputs[rows], positions[rows])[0] for rows in blocks])

    def estimate_envelopes(self, narrow: Array) -> Array | None:
        """Return the ``(frame, frequency)`` LP power spectra for 8 kHz `narrow`, if the front end is dual-mode."""
        front_end = self.recipe.front_end
        if not isinstance(front_end, DualModeFrontEnd):
            return None
        features, analysis = front_end.analyse_utterance(narrow)
        unknown_targets = np.zeros((len(features), len(front_end.target_columns)))
        estimates = self.estimate_frames(Frames(features, unknown_targets, np.array([len(features)])))
        return front_end.compute_envelopes(analysis, estimates)

    @cached_property
    def _target_mean_and_scale(self) -> tuple[Array, Array]:
        standardizer = self.transform.target_standardizer
        return standardizer.mean.astype(np.float32), standardizer.scale.astype(np.float32)

    @cached_property
    def _predictors(self) -> list[_LevelPredictor]:
        return [predictor for head in self.heads for predictor in self._iter_predictors(head)]

    def _iter_predictors(self, head: str) -> Iterator[_LevelPredictor]:
        memory = self.recipe.memory
        columns = self.recipe.front_end.heads[head]
        regressions = self._add_back_off(head, self._build_fast_regressions(head))
        for index, regression in enumerate(regressions):
            first_frame = memory.get_first_frame(index)
            end_frame = memory.get_first_frame(index + 1) if index + 1 < len(regressions) else np.inf
            yield _LevelPredictor(regression, slice(columns.start, columns.stop), first_frame, end_frame)

    def _build_fast_regressions(self, head: str) -> Sequence[Regression | BeamRegression]:
        """Return each level of `head` in float32, as a beam search where that is faster."""
        exact = [regression.astype(np.float32) for regression in self.build_regressions(head)]
        if not isinstance(self.recipe.memory, TreeMemory):
            return exact
        threshold = self.recipe.memory.beam if self.beam is None else self.beam
        parents = [level.parents for level in self.heads[head]]
        regressions: list[Regression | BeamRegression] = list(exact)
        for index in range(1, len(exact)):
            if threshold > 0 and len(exact[index]) >= MIN_BEAM_COMPONENTS:
                regressions[index] = BeamRegression(exact[: index + 1], parents[: index + 1], threshold)
        return regressions

    def _add_back_off(self, head: str, regressions: Sequence[Regression | BeamRegression]) -> Sequence[_AnyRegression]:
        """Give each of `regressions` the previous one as its fallback, if the recipe enables that for `head`."""
        if (threshold := self.recipe.get_back_off_threshold(head)) is None:
            return regressions
        standardizer = self.transform.target_standardizer[np.array(self.recipe.front_end.heads[head])]
        minimum = standardizer.standardize_points(np.array([threshold]))
        chained: list[_AnyRegression] = [regressions[0]]
        for regression in regressions[1:]:
            chained.append(_BackOffRegression(regression, chained[-1], minimum))
        return chained


def require_gmm(model: Model | None, name: object) -> GmmModel:
    """Return `model` for a tool that inspects mixtures, or raise `HighbandError` with `name` if it has none."""
    if not isinstance(model, GmmModel):
        raise HighbandError(f"{name}: has no mixtures: expected a model trained with a recipe such as `tree`")
    return model


def count_operations(component_count: int, input_count: int, output_count: int, diagonal: bool) -> int:
    """Return the floating-point operations of one frame's estimate, as Eqs. 3.33 and 3.34 count them."""
    products = 4 * input_count if diagonal else 2 * input_count * (input_count + output_count + 1)
    return component_count * (products + output_count + OVERHEAD_OPERATIONS) + output_count - 1


def level_to_arrays(level: Level, prefix: str = "") -> dict[str, Array]:
    """Return the arrays of `level` by stored variable name, each starting with `prefix`."""
    arrays = {
        "weights": level.mixture.weights,
        "means": level.mixture.means,
        "covariances": level.mixture.covariances,
        "parents": level.parents,
        "flatness": level.flatness,
    }
    return {prefix + name: values for name, values in arrays.items() if values is not None}


def level_from_arrays(arrays: ArraySource, diagonal: bool, prefix: str = "") -> Level:
    """Invert `level_to_arrays`. Level 0, and every level of format 1, has no ``flatness``."""
    weights, means, covariances = (arrays[prefix + name] for name in ("weights", "means", "covariances"))
    mixture = Mixture(weights, means, covariances, diagonal)
    return Level(mixture, arrays[f"{prefix}parents"], arrays.get(f"{prefix}flatness"))
