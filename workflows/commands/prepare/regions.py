"""Stage 2: shuffle the utterances, and copy them from their part files into regions of the store.

A region is a range of complete zarr chunks, so each chunk has a single writer.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from dask.delayed import Delayed

from highband.pipeline.errors import HighbandError
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.corpora import AudioSource
from highband.storage.datasets import features, parts
from highband.workflows.commands.prepare.analysis import AnalysisBatch, PartIndex
from highband.workflows.execution import build_task

VALUES_PER_REGION = 1 << 23  # approximately; one task copies one region
SHUFFLE_SEED = 0


class UtteranceLocation(NamedTuple):
    """An utterance of `file`, whose `length` frames start at `first_row` of the part file `part_url`."""

    file: AudioSource
    part_url: str
    first_row: int
    length: int


class Region(NamedTuple):
    """The store's frames from `first_frame` on: `row_counts[i]` rows of each `part_urls[i]`, from `first_rows[i]`."""

    first_frame: int
    part_urls: list[str]
    first_rows: Array
    row_counts: Array


def shuffle_utterances(
    batches: Sequence[AnalysisBatch], indexes: Sequence[PartIndex], copy_count: int
) -> list[UtteranceLocation]:
    """Return the utterances in `indexes` in a seeded random order, so that any contiguous range is a random sample."""
    utterances_by_copy: list[list[UtteranceLocation]] = [[] for _ in range(copy_count)]
    for batch, index in zip(batches, indexes, strict=True):
        row = 0
        for file, entry in zip(batch.files, index.entries, strict=True):
            for position, length in enumerate(entry.lengths):
                utterances_by_copy[position % copy_count].append(UtteranceLocation(file, batch.part_url, row, length))
                row += length
    utterances = [utterance for copy in utterances_by_copy for utterance in copy]
    return [utterances[position] for position in np.random.default_rng(SHUFFLE_SEED).permutation(len(utterances))]


def plan_regions(utterances: Sequence[UtteranceLocation], region_size: int) -> list[Region]:
    """Split the concatenation of `utterances` into regions of `region_size` frames."""
    lengths = np.array([utterance.length for utterance in utterances])
    first_rows = np.array([utterance.first_row for utterance in utterances])
    stops = np.cumsum(lengths)
    starts = stops - lengths
    regions = []
    for region_start in range(0, stops[-1], region_size):
        region_stop = region_start + region_size
        overlapping = slice(bisect_right(stops, region_start), bisect_left(starts, region_stop))
        clipped_starts = np.maximum(starts[overlapping], region_start)
        row_counts = np.minimum(stops[overlapping], region_stop) - clipped_starts
        row_offsets = clipped_starts - starts[overlapping]
        part_urls = [utterance.part_url for utterance in utterances[overlapping]]
        regions.append(Region(region_start, part_urls, first_rows[overlapping] + row_offsets, row_counts))
    return regions


def build_copy_tasks(staging_url: str, recipe: Recipe, utterances: Sequence[UtteranceLocation]) -> list[Delayed]:
    """Return a lazy task for each region, which copies its `utterances` into the store at `staging_url`."""
    feature_count, target_count = recipe.front_end.column_counts
    chunks_per_region = max(VALUES_PER_REGION // (features.CHUNK_FRAMES * (feature_count + target_count)), 1)
    return [
        build_task("copy region", _copy_region, staging_url, feature_count, target_count, region)
        for region in plan_regions(utterances, chunks_per_region * features.CHUNK_FRAMES)
    ]


def _copy_region(staging_url: str, feature_count: int, target_count: int, region: Region) -> None:
    try:
        rows = parts.read_rows(region.part_urls, region.first_rows, region.row_counts, feature_count + target_count)
    except (FileNotFoundError, ValueError) as error:
        directory = paths.get_parent(region.part_urls[0])
        raise HighbandError(f"{directory}: a part file was deleted or truncated: rerun the command") from error
    variables = {"features": rows[:, :feature_count], "targets": rows[:, feature_count:]}
    features.write_frames(staging_url, region.first_frame, variables)
