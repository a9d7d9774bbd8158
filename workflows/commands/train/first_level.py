"""Level 0: EM as a map-reduce over partitions that stay in the workers' memory.

An iteration's graph is:

    E-step (one task for each partition)  ->  sum  ->  M-step
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
lazy from dask.delayed import Delayed

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.gaussians import Mixture
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.recipe import MixtureConfig, Recipe
from highband.pipeline.typing import Array
from highband.storage import outputs, paths
from highband.storage.datasets import checkpoints
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import (
    PARTITION_FRAMES,
    SAMPLE_FRAMES,
    CheckpointTimer,
    TrainingContext,
    partition_store,
)
from highband.workflows.execution import build_sum, build_task

SMALL_MIXTURE_COMPONENTS = 16  # with fewer, the E-step of an ordinary partition takes less time than its scheduling
SMALL_MIXTURE_PARTITION_FRAMES = 4 * PARTITION_FRAMES

MIXTURE_VARIABLES = ("weights", "means", "covariances")  # in a checkpoint

type PointReader = Callable[[StorePartition], Array]


async def fit_joint_mixture(context: TrainingContext, transform: FeatureTransform, head: str) -> Mixture:
    """Fit the mixture of the inputs and the targets of `head` (Table 5.5, step 3), without auxiliary targets."""
    read_points = partial(_read_joint_points, transform, head)
    mixture = await _fit_cached(context, f"{head} EM", (head, "joint"), read_points, context.recipe.mixture)
    return mixture.get_marginal(np.arange(transform.get_input_count() + len(context.recipe.front_end.heads[head])))


async def fit_target_mixture(
    context: TrainingContext, transform: FeatureTransform, head: str, component_count: int
) -> Mixture:
    """Fit the mixture of the targets of `head` alone, from which every state's EM starts (Table 5.5, step 1)."""
    config = msgspec.structs.replace(context.recipe.mixture, components=component_count, covariance="full")
    read_points = partial(_read_target_points, transform, head)
    return await _fit_cached(context, f"{head} target EM", (head, "targets"), read_points, config)


def build_iteration_graph(
    name: str, state: em.EmState, points: Sequence[Delayed], config: MixtureConfig, input_count: int
) -> Delayed:
    """Return the lazy `em.EmState` after `state`.

    Parameters
    ----------
    name : str
        The prefix of the tasks' names.
    state : EmState
    points : sequence of Delayed
        Each partition's ``(point, dimension)`` float32 points.
    config : MixtureConfig
    input_count : int
        The number of leading dimensions that are x.
    """
    coefficients = state.mixture.coefficients.astype(np.float32)
    statistics = build_sum(f"{name} expectation", partial(em.run_e_step, coefficients), points)
    return build_task(f"{name} maximization", _advance_state, state, statistics, config, input_count)


async def _fit_cached(
    context: TrainingContext,
    stage_name: str,
    points_key: tuple[str, str],
    read_points: PointReader,
    config: MixtureConfig,
) -> Mixture:
    """Fit a mixture once for all trainings that share a cache. `points_key` identifies what `read_points` reads."""
    inputs = (context.store.attributes["origin"], context.recipe.memory.get_root_memory(), points_key)
    cache_key = outputs.compute_cache_key("training", *inputs, config, context.seed)
    checkpoint_url = paths.join(context.cache_directory, f"em-{cache_key}.zarr.zip")
    async with context.job.get_lock(checkpoint_url):
        return await _run_em(context, stage_name, read_points, config, checkpoint_url)


async def _run_em(
    context: TrainingContext, name: str, read_points: PointReader, config: MixtureConfig, checkpoint_url: str
) -> Mixture:
    """Run EM to completion, from the checkpoint at `checkpoint_url` if there is one."""
    job, store, recipe = context.job, context.store, context.recipe
    input_count = recipe.memory.count_inputs(recipe.front_end, 0)
    state = _load_state(checkpoint_url)
    if state and state.is_final(config):
        return state.mixture

    partition_frames = SMALL_MIXTURE_PARTITION_FRAMES if config.components < SMALL_MIXTURE_COMPONENTS else None
    partitions = partition_store(store, config.max_frames, partition_frames)
    points = job.persist([build_task(f"{name} load", read_points, partition) for partition in partitions])
    if state is None:
        sample = store.take_sample(min(SAMPLE_FRAMES, config.max_frames or SAMPLE_FRAMES))
        arguments = (read_points, sample, config, input_count, context.seed)
        state = await job.compute(build_task(f"{name} initialize", _initialize_state, *arguments))
    assert state is not None

    timer = CheckpointTimer()
    with job.track_stage(name, unit="iterations", done=state.iteration) as progress:
        while not state.is_final(config):
            state = await job.compute(build_iteration_graph(name, state, points, config, input_count))
            if state.is_final(config) or timer.is_due():
                _save_state(checkpoint_url, state, recipe)
            progress.advance(detail=f"log-likelihood {state.log_likelihood:.4f}", log_likelihood=state.log_likelihood)
        progress.outcome = "converged" if state.converged else "did not converge"
    return state.mixture


def _read_joint_points(transform: FeatureTransform, head: str, partition: StorePartition) -> Array:
    return np.ascontiguousarray(transform.compute_joint_points(partition.read(), head))


def _read_target_points(transform: FeatureTransform, head: str, partition: StorePartition) -> Array:
    targets = transform.target_standardizer.standardize_points(partition.read().targets)
    return np.ascontiguousarray(targets[:, transform.recipe.front_end.heads[head]])


def _initialize_state(
    read_points: PointReader, sample: StorePartition, config: MixtureConfig, input_count: int, seed: int
) -> em.EmState:
    mixture = em.initialize_mixture(
        read_points(sample),
        config.components,
        seed=seed,
        variance_floor=config.variance_floor,
        diagonal=config.diagonal,
    )
    return em.EmState(config.apply_constraints(mixture, input_count))


def _advance_state(
    state: em.EmState, statistics: em.SufficientStatistics, config: MixtureConfig, input_count: int
) -> em.EmState:
    state = em.advance_state(state, statistics, config)
    return replace(state, mixture=config.apply_constraints(state.mixture, input_count))


def _save_state(url: str, state: em.EmState, recipe: Recipe) -> None:
    arrays = {
        prefix + name: values
        for prefix, mixture in (("", state.mixture), ("maximised_", state.m_step_mixture))
        if mixture
        for name, values in zip(MIXTURE_VARIABLES, (mixture.weights, mixture.means, mixture.covariances), strict=True)
    }
    checkpoints.save_checkpoint(
        url,
        arrays,
        recipe,
        diagonal=state.mixture.diagonal,
        iteration=state.iteration,
        log_likelihood=state.log_likelihood,
        converged=state.converged,
        streak=state.ascent_count,
    )


def _load_state(url: str) -> em.EmState | None:
    if (checkpoint := checkpoints.load_checkpoint(url)) is None:
        return None
    arrays, attributes = checkpoint

    def read_mixture(prefix: str) -> Mixture:
        weights, means, covariances = (arrays[prefix + name] for name in MIXTURE_VARIABLES)
        return Mixture(weights, means, covariances, attributes["diagonal"])

    return em.EmState(
        mixture=read_mixture(""),
        iteration=attributes["iteration"],
        log_likelihood=attributes["log_likelihood"],
        converged=attributes["converged"],
        m_step_mixture=read_mixture("maximised_") if "maximised_weights" in arrays else None,
        ascent_count=attributes["streak"],
    )
