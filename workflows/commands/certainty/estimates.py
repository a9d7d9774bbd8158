"""The three estimates behind a certainty, computed from feature stores. These functions run on the workers."""

from collections.abc import Mapping

import numpy as np

from highband.pipeline.frontends.lsf import LsfFrontEnd
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.information import densities, entropy
from highband.pipeline.information.entropy import RateDistortionPoint
from highband.pipeline.information.spaces import LSF_UNIT_DB, FeatureSpace, FramesByFrontEnd, build_distortion_function
from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.typing import Array
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.certainty.grid import CertaintyGrid

# The same utterances in each front end's store.
type PartitionsByFrontEnd = Mapping[LsfFrontEnd | MfccFrontEnd, StorePartition]

MIN_FRAMES_PER_COMPONENT = 1000  # with fewer training frames, the component count is reduced
VARIANCE_FLOOR = 1e-4  # relative to each dimension's variance
EM_MOMENTUM = 0.9  # as in the recipes


def estimate_mutual_information(
    train: PartitionsByFrontEnd, test: PartitionsByFrontEnd, grid: CertaintyGrid, space: FeatureSpace, seed: int
) -> float:
    """Return I(X; Y) of `space` in bits, from mixtures that are fitted to `train` and evaluated on `test`."""
    train_vectors, test_vectors = (
        np.hstack([space.extract_narrow_vectors(frames), space.extract_high_vectors(frames)])
        for frames in map(_read_frames, (train, test))
    )
    input_dim = space.narrow_dim + space.narrow_delta_dim
    marginalized_dim = space.high_delta_dim if space.is_marginalized else 0
    component_count, em_config = _configure_mixture(grid, train_vectors)
    return densities.estimate_mutual_information(
        train_vectors, test_vectors, input_dim, component_count, em_config, seed, marginalized_dim
    )


def estimate_differential_entropy(
    train: PartitionsByFrontEnd, test: PartitionsByFrontEnd, grid: CertaintyGrid, space: FeatureSpace, seed: int
) -> float:
    """Return h(Y) of `space` in bits, from a mixture that is fitted to `train` and evaluated on `test`."""
    train_vectors, test_vectors = (space.extract_high_vectors(frames) for frames in map(_read_frames, (train, test)))
    component_count, em_config = _configure_mixture(grid, train_vectors)
    return densities.estimate_differential_entropy(train_vectors, test_vectors, component_count, em_config, seed)


def estimate_rate_distortion(train: PartitionsByFrontEnd, space: FeatureSpace, seed: int) -> list[RateDistortionPoint]:
    """Return the rate-distortion curve of the Y of `space`, in bits and dB.

    Only static spaces are compared at 1.41 dB, so the curve of a space with deltas ends at `space.unit_db`.
    """
    frames = _read_frames(train)
    target_db = space.unit_db if space.span else LSF_UNIT_DB
    compute_distortion = build_distortion_function(space, frames)
    return entropy.compute_rate_distortion_curve(
        space.extract_high_vectors(frames), compute_distortion, target_db, seed
    )


def _read_frames(partitions: PartitionsByFrontEnd) -> FramesByFrontEnd:
    return {front_end: partition.read() for front_end, partition in partitions.items()}


def _configure_mixture(grid: CertaintyGrid, train_vectors: Array) -> tuple[int, EmConfig]:
    """Return the component count and the EM settings for a mixture of `train_vectors`."""
    component_count = max(min(grid.components, len(train_vectors) // MIN_FRAMES_PER_COMPONENT), 1)
    return component_count, EmConfig(tolerance=grid.tolerance, variance_floor=VARIANCE_FLOOR, momentum=EM_MOMENTUM)
