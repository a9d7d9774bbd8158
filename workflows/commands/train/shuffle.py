"""The single shuffle of tree training, which gathers each root's frames, with their lags, into its root partition.

A state's frames are scattered over the store, but its descendants use only those frames. So the store is read for
the last time here. These are steps 4 to 6 of Table 5.5.

    scatter (one task for each partition)  ->  count  ->  gather (one for each group of roots)  ->  level 0
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
lazy from dask.delayed import Delayed

from highband.pipeline.mixtures.config import TreeConfig
from highband.pipeline.mixtures.gaussians import Mixture
from highband.pipeline.mixtures.tree import Level, RootPartition, TreeState, assign_fuzzy_clusters
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.typing import Array
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.tree_files import LevelResult, RootFragment, StateAddress, TreeFiles, to_float16
from highband.workflows.execution import build_task, split_into_batches

ROWS_PER_GATHER = 300_000


def build_shuffle_graph(
    transform: FeatureTransform,
    head: str,
    config: TreeConfig,
    roots: Mixture,
    partitions: Sequence[StorePartition],
    files: TreeFiles,
    seed: int,
) -> tuple[Delayed, list[Delayed]]:
    """Return the lazy `LevelResult` of level 0 of `head`, and the tasks by which to follow its progress."""
    frame_count = sum(partition.frame_count for partition in partitions)
    scatter = partial(_scatter_rows, transform, head, config, roots, files, config.max_root_rows / frame_count, seed)
    scatters = [build_task(f"{head} shuffle scatter", scatter, *item) for item in enumerate(partitions)]

    # Each gather reads from every scatter. Depending on this one node saves the scheduler all those edges.
    row_counts = build_task(f"{head} shuffle count", sum, scatters)

    expected_rows = np.minimum(roots.weights * frame_count * config.fuzziness, config.max_root_rows)
    groups = split_into_batches(range(len(roots)), expected_rows.item, ROWS_PER_GATHER)
    input_counts = [transform.get_input_count(level) for level in range(config.levels + 1)]
    gather = partial(_gather_roots, files, len(partitions), input_counts)
    gathers = [build_task(f"{head} shuffle gather", gather, group, row_counts) for group in groups]
    return build_task(f"{head} level 0", _build_root_level, roots, gathers), scatters + gathers


def _scatter_rows(
    transform: FeatureTransform,
    head: str,
    config: TreeConfig,
    roots: Mixture,
    files: TreeFiles,
    max_fraction: float,
    seed: int,
    partition_index: int,
    partition: StorePartition,
) -> Array:
    """Write the rows of `partition` as one fragment for each root, and return their ``(root,)`` row counts.

    A root keeps at most `max_fraction` of the frames, so that its root partition stays within `config.max_root_rows`.
    """
    frames = transform.standardize_frames(partition.read())
    x = to_float16(transform.compute_level_inputs(frames, config.levels))
    y = to_float16(frames.targets[:, transform.recipe.front_end.heads[head]])
    present = np.hstack([x[:, : transform.get_input_count(0)], y], dtype=np.float32)
    depth = np.minimum(frames.positions // config.step, config.levels).astype(np.int8)
    offsets = transform.recipe.memory.get_context_offsets(config.levels)
    max_rows = max(math.floor(max_fraction * len(frames)), 1)
    rng = np.random.default_rng([seed, partition_index])

    fragments = []
    for state in assign_fuzzy_clusters(roots, present, np.arange(len(frames)), config.fuzziness):
        rows, weights = _subsample_state(state.restrict_to_level(1, depth), max_rows, rng)
        lags = frames.get_context_indices(offsets, rows)
        fragments.append(RootFragment(x.take(rows, axis=0), y.take(lags, axis=0), depth[rows], weights))
    files.write_fragments(partition_index, fragments)
    return np.array([len(fragment.weights) for fragment in fragments])


def _subsample_state(state: TreeState, max_rows: int, rng: np.random.Generator) -> TreeState:
    """Return at most `max_rows` rows of `state`, with their weights scaled to preserve the expected total."""
    if len(state.rows) <= max_rows:
        return state
    selected = np.sort(rng.choice(len(state.rows), max_rows, replace=False))
    return TreeState(state.rows[selected], state.weights[selected] * np.float32(len(state.rows) / max_rows))


def _gather_roots(
    files: TreeFiles, partition_count: int, input_counts: list[int], roots: list[int], row_counts: Array
) -> list[StateAddress]:
    """Concatenate the fragments of each of `roots`, and return the addresses of their states, which hold every row."""
    by_partition = [files.read_fragments(index, roots) for index in range(partition_count)]
    for root in roots:
        fragments = [by_root.pop(root) for by_root in by_partition]  # popped, to free them after concatenation
        x, y, depth, weights = map(np.concatenate, zip(*fragments, strict=True))
        files.write_root_partition(root, RootPartition(x, y, depth), input_counts)
        files.write_states(1, root, [TreeState(np.arange(len(weights), dtype=np.int32), weights)])
    return [StateAddress(root, file=root, slot=0, row_count=int(row_counts[root])) for root in roots]


def _build_root_level(roots: Mixture, groups: list[list[StateAddress]]) -> LevelResult:
    return LevelResult(Level.from_roots(roots), [address for group in groups for address in group])
