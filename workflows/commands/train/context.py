"""What every stage of a training shares: its inputs, its checkpoint interval, and the partitioning of its store."""

import math
import time
from dataclasses import dataclass

from highband.pipeline.recipe import Recipe
from highband.storage.datasets.features import FeatureStore, StorePartition
from highband.workflows.execution import Job

SAMPLE_FRAMES = 100_000  # for the standardizers, the projection and K-means
PARTITION_FRAMES = 100_000  # enough to amortize a task's overhead
MAX_PARTITIONS = 128  # a larger store has larger partitions
CHECKPOINT_INTERVAL_SECONDS = 5.0


@dataclass(frozen=True)
class TrainingContext:
    """The inputs and directories of one training.

    Attributes
    ----------
    job : Job
    store : FeatureStore
        The training speech.
    recipe : Recipe
    seed : int
    work_directory : str
        For this training's own scratch files and checkpoints.
    cache_directory : str
        For level 0's mixtures, which other trainings may share.
    held_out : FeatureStore, optional
        The speech on which each tree level's error is measured, instead of `store`.
    """

    job: Job
    store: FeatureStore
    recipe: Recipe
    seed: int
    work_directory: str
    cache_directory: str
    held_out: FeatureStore | None = None


class CheckpointTimer:
    """Limits the rate of checkpoints, so that writing them does not dominate fast iterations."""

    def __init__(self) -> None:
        self._last_time = time.monotonic()

    def is_due(self) -> bool:
        """Return whether to write a checkpoint now, and if so restart the interval."""
        due = time.monotonic() - self._last_time >= CHECKPOINT_INTERVAL_SECONDS
        if due:
            self._last_time = time.monotonic()
        return due


def partition_store(
    store: FeatureStore, max_frames: int | None = None, partition_frames: int | None = None
) -> list[StorePartition]:
    """Split the first `max_frames` of `store`, by default all, into partitions of about `partition_frames` or more.

    The partitions do not depend on the cluster, so any number of workers adds the same sums in the same order.
    """
    frame_count = min(store.frame_count, max_frames or store.frame_count)
    size = max(partition_frames or PARTITION_FRAMES, math.ceil(frame_count / MAX_PARTITIONS))
    return store.split_into_partitions(size, max_frames)
