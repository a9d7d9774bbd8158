"""Adaptation of a `GmmModel` to new speech: one map-reduce for each of its mixtures.

Each mixture's graph is:

    moments (one task for each partition)  ->  sum  ->  solve  ->  a level of the adapted model
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
lazy from dask.delayed import Delayed

from highband.pipeline.mixtures.adaptation import adapt_regression, compute_error_moments
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.typing import Array
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import TrainingContext, partition_store
from highband.workflows.execution import build_sum, build_task, gather


async def adapt_gmm(context: TrainingContext, model: GmmModel) -> GmmModel:
    """Adapt every level of `model` to `context.store`."""
    graphs = build_adaptation_graph(model, partition_store(context.store), context.store.recipe.channel.copy_count)
    level_graphs = list(chain.from_iterable(graphs.values()))
    with context.job.track_stage("adapt", len(level_graphs), "mixtures") as progress:

        async def compute_level(graph: Delayed) -> Level:
            level: Level = await context.job.compute(graph)
            progress.advance()
            return level

        levels = iter(await gather(*map(compute_level, level_graphs)))
    return replace(model, heads={head: [next(levels) for _ in head_graphs] for head, head_graphs in graphs.items()})


def build_adaptation_graph(
    model: GmmModel, partitions: Sequence[StorePartition], copy_count: int
) -> dict[str, list[Delayed]]:
    """Return the lazy adapted levels of each head. Each recording occurs `copy_count` times in `partitions`."""
    graphs: dict[str, list[Delayed]] = {head: [] for head in model.heads}
    for head, levels in model.heads.items():
        for index, regression in enumerate(model.build_regressions(head)):
            name = f"{head} level {index} adapt"
            compute_moments = partial(_compute_moments, model.transform, head, index, regression.astype(np.float32))
            moments = build_sum(f"{name} moments", compute_moments, partitions)
            level = build_task(f"{name} solve", _adapt_level, regression, levels[index], moments, copy_count)
            graphs[head].append(level)
    return graphs


def _compute_moments(
    transform: FeatureTransform, head: str, level: int, regression: Regression, partition: StorePartition
) -> Array:
    frames = transform.standardize_frames(partition.read())
    targets = frames.targets[:, transform.recipe.front_end.heads[head]]
    return compute_error_moments(regression, transform.compute_level_inputs(frames, level), targets)


def _adapt_level(regression: Regression, level: Level, moments: Array, copy_count: int) -> Level:
    """Adapt `level`. The copies of a recording are not independent, so together they count once against the penalty."""
    return replace(level, mixture=adapt_regression(regression, moments / copy_count).to_mixture())
