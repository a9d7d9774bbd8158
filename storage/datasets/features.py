"""Feature stores: every frame's features and targets, and every utterance's name, length, speaker and split.

Utterances are stored in a seeded random order, so any consecutive range of them is a random sample of the corpus.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from highband.pipeline.dsp.frames import FRAME_RATE
from highband.pipeline.memory import Frames
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
from highband.storage import front_ends
from highband.storage.datasets import groups, schema, zarr_io

CHUNK_FRAMES = schema.CHUNK_SIZES["frame"]


class Utterance(NamedTuple):
    """One row along the dimension ``utterance``. `length` is in frames."""

    name: str
    length: int
    speaker: str
    split: str


class StoreMetadata(msgspec.Struct):
    """The attributes that say what a store was made from.

    `left_out` and `failed` give the reason for each file that is not in the store. `unreadable` lists the URLs of
    those that could not be accessed: the store is stale once one of them can be.
    """

    recipe: Recipe
    cache_key: str = msgspec.field(name="origin")
    file_count: int = msgspec.field(name="files")
    hours: float
    left_out: dict[str, str]
    failed: dict[str, str]
    unreadable: list[str] = []

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any], source: str) -> StoreMetadata:
        """Validate a store's `attributes`. Errors name `source`."""
        recipe = front_ends.convert_recipe(msgspec.convert(attributes.get("recipe"), dict), source)
        return msgspec.convert({**attributes, "recipe": recipe}, cls)


class StorePartition(NamedTuple):
    """A range of whole utterances in the store at `url`, and of their frames. It is small enough to send in a task."""

    url: str
    utterances: slice
    frames: slice

    @property
    def frame_count(self) -> int:
        """The number of frames."""
        return int(self.frames.stop - self.frames.start)

    def read(self) -> Frames:
        """Return the features, targets and utterance lengths."""
        return Frames(self.read_variable("features"), self.read_variable("targets"), self.read_variable("length"))

    def read_variable(self, name: str) -> Array:
        """Return this partition's rows of the variable `name`, which lies along ``frame`` or ``utterance``."""
        is_per_frame = "frame" in (schema.get_declaration("store", name).dimensions or ())
        rows = self.frames if is_per_frame else self.utterances
        try:
            values = zarr_io.read_array(self.url, name, rows)
        except groups.CORRUPTION_ERRORS as error:
            raise groups.DamagedDatasetError(self.url, "store") from error
        # zarr reads a missing chunk as NaN, or as 0.
        has_gaps = values.dtype.kind == "f" and np.isnan(values.reshape(len(values), -1)[:, 0]).any()
        if has_gaps or len(values) != rows.stop - rows.start or (name == "length" and values.sum() != self.frame_count):
            raise groups.DamagedDatasetError(self.url, "store", "has missing files")
        return values


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """A complete store. `lengths` has the frame count of each utterance, and `attributes` its `StoreMetadata`."""

    url: str
    recipe: Recipe
    lengths: Array
    attributes: dict[str, Any]

    @classmethod
    def open(cls, url: str) -> FeatureStore:
        """Open the store at `url`, of any format. Raise `HighbandError` if it is missing, unfinished or damaged."""
        attributes = groups.read_validated_attributes(url, "store")
        try:
            recipe = StoreMetadata.from_attributes(attributes, url).recipe
            lengths = zarr_io.read_array(url, "length")
            frame_count = zarr_io.open_array(url, "features").shape[0]
        except groups.CORRUPTION_ERRORS as error:
            raise groups.DamagedDatasetError(url, "store") from error
        if lengths.sum() != frame_count:
            raise groups.DamagedDatasetError(url, "store", "has missing files")
        return cls(url, recipe, lengths, attributes)

    @property
    def frame_count(self) -> int:
        """The number of frames."""
        return int(self.lengths.sum())

    def split_into_partitions(self, partition_frames: int, max_frames: int | None = None) -> list[StorePartition]:
        """Split the store into partitions of whole utterances and nearly equal size.

        Parameters
        ----------
        partition_frames
            The approximate maximum number of frames in a partition.
        max_frames
            Cover only so many leading frames, and the rest of the last utterance. None covers the whole store.
        """
        starts = np.r_[0, np.cumsum(self.lengths)]
        covered_frames = min(self.frame_count, max_frames or self.frame_count)
        even_boundaries = np.linspace(0, covered_frames, math.ceil(covered_frames / partition_frames) + 1)
        boundaries = np.unique(np.searchsorted(starts, even_boundaries)).tolist()
        return [
            StorePartition(self.url, slice(first, stop), slice(int(starts[first]), int(starts[stop])))
            for first, stop in pairwise(boundaries)
        ]

    def take_sample(self, frame_count: int) -> StorePartition:
        """Return a random sample of about `frame_count` frames: the store's first utterances."""
        return self.split_into_partitions(frame_count, frame_count)[0]


def create_empty_variables(recipe: Recipe) -> dict[str, Array]:
    """Return the per-frame variables of a store for `recipe`, with no frames. They give the shapes and dtypes."""
    feature_count, target_count = recipe.front_end.column_counts
    return {"features": np.empty((0, feature_count), np.float32), "targets": np.empty((0, target_count), np.float32)}


def compute_hours(utterances: Sequence[Utterance], recipe: Recipe) -> float:
    """Return the hours of speech in `utterances`, counting once the copies that the telephone channel made."""
    return sum(utterance.length for utterance in utterances) / recipe.channel.copy_count / FRAME_RATE / 3600


@contextmanager
def create_store(
    url: str, work_directory: str, utterances: Sequence[Utterance], metadata: StoreMetadata
) -> Iterator[str]:
    """Create a store of `utterances` at `url`. Yield the staging directory, which the block fills by `write_frames`."""
    lengths = np.array([utterance.length for utterance in utterances], np.int64)
    arrays = {
        **create_empty_variables(metadata.recipe),
        **schema.build_column_coordinates(metadata.recipe.front_end),
        **build_frame_coordinates(lengths, 0, 0),
        "utterance": np.arange(len(utterances)),
        "name": schema.build_string_array([utterance.name for utterance in utterances]),
        "length": lengths,
        "speaker": schema.build_string_array([utterance.speaker for utterance in utterances]),
        "split": schema.build_string_array([utterance.split for utterance in utterances]),
    }
    attributes = msgspec.to_builtins(metadata)
    deferred_sizes = {"frame": int(lengths.sum())}
    with groups.create_group(url, "store", work_directory, arrays, attributes, deferred_sizes) as staging:
        yield staging


def build_frame_coordinates(lengths: Array, start: int, stop: int) -> dict[str, Array]:
    """Return the utterance index and the time in seconds of frames `start` to `stop`, given utterance `lengths`."""
    first_frames = np.cumsum(lengths) - lengths
    frames = np.arange(start, stop)
    utterances = np.searchsorted(first_frames, frames, "right") - 1
    return {"frame_utterance": utterances.astype(np.int32), "time": (frames - first_frames[utterances]) / FRAME_RATE}


def write_frames(staging: str, start: int, variables: Mapping[str, Array]) -> None:
    """Write whole chunks of the ``(frame, column)`` `variables` to `staging`, from frame `start` on."""
    (frame_count,) = {len(values) for values in variables.values()}
    coordinates = build_frame_coordinates(zarr_io.read_array(staging, "length"), start, start + frame_count)
    for name, values in {**variables, **coordinates}.items():
        groups.write_rows(staging, name, start, values)
