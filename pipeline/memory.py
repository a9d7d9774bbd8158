"""The recipe section ``memory``: which neighboring frames a mixture's inputs use, and through what linear map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
lazy from scipy.linalg import block_diag

from highband.pipeline.frontends.base import FrontEnd
from highband.pipeline.mixtures.config import Depth, Fuzziness, SplittingFactor, TreeConfig
from highband.pipeline.settings import NonNegativeInt, PositiveInt, Settings, UnitInterval
from highband.pipeline.typing import Array
lazy from highband.pipeline.mixtures.discriminant import fit_discriminants

MIN_STANDARD_DEVIATION = 1e-6  # bounds the factor that scales a constant feature's delta to unit variance

type FrameOffset = Annotated[int, msgspec.Meta(ge=-200, le=200)]  # negative is the past
type DimensionCount = Annotated[int, msgspec.Meta(ge=1, le=64)]


@dataclass(frozen=True, eq=False)
class Frames:
    """The concatenated frames of some utterances.

    Attributes
    ----------
    features : (frame, feature) array
        Of the narrowband.
    targets : (frame, target) array
        Of the highband.
    lengths : (utterance,) array
        In frames.
    """

    features: Array
    targets: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.features)

    @classmethod
    def from_parts(cls, parts: list[Frames]) -> Frames:
        """Concatenate the utterances of `parts`, in order."""
        return cls(
            features=np.concatenate([part.features for part in parts]),
            targets=np.concatenate([part.targets for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
        )

    @property
    def positions(self) -> Array:
        """The ``(frame,)`` index of each frame within its own utterance."""
        return np.arange(len(self)) - self._first_frames

    def get_context_indices(self, offsets: Array, rows: Array | None = None) -> Array:
        """Return the ``(row, offset)`` indices of the frames at `offsets` from `rows`, by default from every frame.

        Each index is clipped to the first and last frames of its row's utterance.
        """
        centers = (np.arange(len(self)) if rows is None else rows)[:, None]
        return np.clip(centers + offsets, self._first_frames[centers], self._last_frames[centers])

    @cached_property
    def _first_frames(self) -> Array:
        return np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    @cached_property
    def _last_frames(self) -> Array:
        return np.repeat(np.cumsum(self.lengths) - 1, self.lengths)


def stack_context(features: Array, context_indices: Array, frame_feature_count: int) -> Array:
    """Concatenate each frame's features with those of its context frames.

    Parameters
    ----------
    features : (frame, feature) array
    context_indices : (row, offset) array
        Indices into `features`. The first column is the present frame.
    frame_feature_count : int
        The number of leading features taken from each context frame. The present frame contributes all of its own.

    Returns
    -------
    (row, stacked) array
    """
    row_count, offset_count = context_indices.shape
    present = features[context_indices[:, 0]]
    context = features[context_indices[:, 1:], :frame_feature_count]
    return np.concatenate([present, context.reshape(row_count, frame_feature_count * (offset_count - 1))], axis=1)


class Memoryless(Settings, frozen=True, tag="none", tag_field="kind"):
    """The present frame alone. It is also the base class, whose methods the other kinds of memory override."""

    def get_context_offsets(self, level: int | None = None) -> Array:
        """Return the offsets of the frames that `level`, by default the deepest, stacks. The first offset is 0."""
        return np.array([0])

    def count_inputs(self, front_end: FrontEnd, level: int) -> int:
        """Return the length of x at `level`."""
        context_count = len(self.get_context_offsets(level)) - 1
        return len(front_end.feature_columns) + context_count * front_end.frame_feature_count

    def get_root_memory(self) -> Memoryless:
        """Return the memory of level 0. Recipes that have the same one can share their level 0 mixtures."""
        return self

    def get_first_frame(self, level: int) -> int:
        """Return the index of a file's first frame that has enough history for `level` (section 5.4.3.1)."""
        return 0

    def fit_projection(self, front_end: FrontEnd, stacked: Array, targets: Array, seed: int) -> Array | None:
        """Fit the linear map from stacked frames to the deepest level's inputs.

        Parameters
        ----------
        front_end : FrontEnd
        stacked : (row, stacked) array
            A sample of standardized features, stacked as for level 0.
        targets : (row, target) array
            Their standardized targets.
        seed : int

        Returns
        -------
        (stacked, input) array or None
            None if the stacked features are themselves the inputs.
        """
        return None

    def compute_auxiliary_targets(self, frames: Frames, columns: range) -> Array:
        """Return ``(frame, n)`` values that are modeled jointly with the target `columns`, and then marginalized."""
        return frames.targets[:, :0]


class DeltaMemory(Memoryless, frozen=True, tag="deltas"):
    """Deltas, over `span` frames each way, of the first `narrow` features and `high` targets (section 5.3)."""

    narrow: NonNegativeInt = 2
    high: NonNegativeInt = 2
    span: Annotated[int, msgspec.Meta(ge=1, le=100)] = 8

    def get_context_offsets(self, level: int | None = None) -> Array:
        """Return 0, and then every other offset from -`span` to `span`."""
        return np.r_[0, -self.span : 0, 1 : self.span + 1]

    def count_inputs(self, front_end: FrontEnd, level: int) -> int:
        """Return the number of static features plus the number of deltas."""
        return len(front_end.feature_columns) + self.narrow

    @property
    def taps(self) -> Array:
        """The weight in a delta of the frame at each context offset (Eq. 4.34)."""
        offsets = self.get_context_offsets()
        return (offsets / np.square(offsets).sum()).astype(np.float32)

    def compute_deltas(self, values: Array, frames: Frames) -> Array:
        """Return the slopes per frame of ``(frame, n)`` `values`, within the utterances of `frames` (Eq. 4.34)."""
        deltas = np.zeros(values.shape, np.result_type(values, self.taps))
        for offset, tap in zip(self.get_context_offsets(), self.taps, strict=True):
            deltas += tap * values[frames.get_context_indices(np.array([offset])).ravel()]
        return deltas

    def fit_projection(self, front_end: FrontEnd, stacked: Array, targets: Array, seed: int) -> Array:
        """Return the map to the present frame's features and then their deltas, each with unit variance."""
        feature_count = len(front_end.feature_columns)
        to_static = np.eye(stacked.shape[1], feature_count)
        to_deltas = np.kron(self.taps[:, None], np.eye(feature_count, self.narrow))
        matrix = np.hstack([to_static, to_deltas])
        standard_deviations = np.maximum((stacked @ matrix).std(axis=0), MIN_STANDARD_DEVIATION)
        return (matrix / standard_deviations).astype(np.float32)

    def compute_auxiliary_targets(self, frames: Frames, columns: range) -> Array:
        """Return the deltas of the target `columns` below `high`, scaled to about unit variance."""
        static_targets = frames.targets[:, columns.start : min(columns.stop, self.high)]
        return self.compute_deltas(static_targets, frames) / np.linalg.norm(self.taps)


class HeadOverrides(Settings, frozen=True):
    """The fields of `TreeConfig` that one head overrides."""

    levels: Depth | UnsetType = UNSET
    children: SplittingFactor | UnsetType = UNSET
    fuzziness: Fuzziness | UnsetType = UNSET
    min_flatness: UnitInterval | UnsetType = UNSET
    min_rows: NonNegativeInt | UnsetType | None = UNSET
    shrinkage: NonNegativeInt | UnsetType = UNSET
    tolerance: UnitInterval | UnsetType | None = UNSET
    max_components: PositiveInt | UnsetType = UNSET


class TreeProjection(Settings, frozen=True):
    """The number of linear discriminants that represent the `present` frame, and each `past` frame."""

    present: DimensionCount = 24
    past: DimensionCount = 8


class TreeMemory(TreeConfig, Memoryless, frozen=True, tag="tree", tag_field="kind"):
    """The temporally-extended mixture of section 5.4: level l adds the frame at offset -l * `step`.

    Attributes
    ----------
    heads : mapping of str to HeadOverrides
        Settings for single heads, which override the common ones.
    dimensions : TreeProjection, optional
        The projection of each frame, for a front end with too many features for full covariances.
    beam : float
        Estimation skips the children of a state whose posterior is below this fraction of its level's largest.
    back_off : bool
        Whether a frame whose estimated gain is below the minimum uses the previous level's estimate.
    """

    heads: frozendict[str, HeadOverrides] = frozendict()
    dimensions: TreeProjection | None = None
    beam: UnitInterval = 1e-6
    back_off: bool = False

    def get_tree_config(self, head: str) -> TreeConfig:
        """Return the common settings with the overrides of `head` applied."""
        common = {name: getattr(self, name) for name in TreeConfig.__struct_fields__}
        overrides = msgspec.structs.asdict(self.heads.get(head, HeadOverrides()))
        return TreeConfig(**common | {name: value for name, value in overrides.items() if value is not UNSET})

    def get_context_offsets(self, level: int | None = None) -> Array:
        """Return 0, -tau, ..., -`level` * tau."""
        return -self.step * np.arange((self.levels if level is None else level) + 1)

    def count_inputs(self, front_end: FrontEnd, level: int) -> int:
        """Return the number of inputs from the present frame and `level` past frames."""
        if self.dimensions is None:
            return super().count_inputs(front_end, level)
        present_count = min(self.dimensions.present, len(front_end.feature_columns))
        return present_count + level * min(self.dimensions.past, front_end.frame_feature_count)

    def get_root_memory(self) -> Memoryless:
        """Return the memory of the roots, which use the present frame alone."""
        if self.dimensions is None:
            return Memoryless()
        return ProjectionMemory(offsets=(), dimensions=self.dimensions.present)

    def fit_projection(self, front_end: FrontEnd, stacked: Array, targets: Array, seed: int) -> Array | None:
        """Return a block-diagonal map, one block for each lag, so that a level's inputs are a prefix of the next's."""
        if self.dimensions is None:
            return None
        present = fit_discriminants(stacked, targets, self.dimensions.present, seed)
        past = fit_discriminants(stacked[:, : front_end.frame_feature_count], targets, self.dimensions.past, seed)
        matrix: Array = block_diag(present, *[past] * self.levels)
        return matrix

    def get_first_frame(self, level: int) -> int:
        """Return `level` * tau."""
        return level * self.step


class ProjectionMemory(Memoryless, frozen=True, tag="projection"):
    """The present frame and those at `offsets`, projected onto the first `dimensions` linear discriminants."""

    offsets: Annotated[tuple[FrameOffset, ...], msgspec.Meta(max_length=64)] = (1, -1, -2, -5)
    dimensions: DimensionCount = 24

    def get_context_offsets(self, level: int | None = None) -> Array:
        """Return 0, and then `offsets`."""
        return np.array([0, *self.offsets])

    def count_inputs(self, front_end: FrontEnd, level: int) -> int:
        """Return `dimensions`, or the number of stacked features if that is smaller."""
        return min(self.dimensions, super().count_inputs(front_end, level))

    def fit_projection(self, front_end: FrontEnd, stacked: Array, targets: Array, seed: int) -> Array:
        """Return the linear discriminants of `stacked`."""
        return fit_discriminants(stacked, targets, self.dimensions, seed)


Memory = Memoryless | DeltaMemory | TreeMemory | ProjectionMemory
