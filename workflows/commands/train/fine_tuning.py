"""Fine-tuning of a mixture after EM: its step function for `LocalSgd`, and the variances of its final errors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
lazy from dask.delayed import Delayed

from highband.pipeline.memory import Frames, stack_context
from highband.pipeline.mixtures import fine_tuning
from highband.pipeline.mixtures.config import BATCH_SIZE, FineTuningConfig
from highband.pipeline.mixtures.fine_tuning import AdamState
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.typing import Array
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import TrainingContext, partition_store
from highband.workflows.commands.train.local_sgd import LocalSgd, Losses, StateArrays
from highband.workflows.execution import build_sum, build_task

PARTITION_FRAMES = 32_000
PARTITIONS_PER_REPLICA = 12
VARIANCE_FRAMES = 1_000_000  # on which the fine-tuned components' variances are measured


async def fine_tune_model(context: TrainingContext, model: GmmModel, config: FineTuningConfig) -> GmmModel:
    """Fine-tune the projection and the mixture of `model`, which has one head with one level."""
    (head,) = model.heads
    (regression,) = model.build_regressions(head)
    assert model.transform.projection is not None
    round_count = config.count_rounds(context.store.frame_count)
    local_sgd = LocalSgd(
        name="fine-tune",
        run_steps=partial(_run_round, model.transform, config, round_count),
        step_count=round_count,
        steps_per_round=1,
        replica_count=config.replica_count,
        partitions=context.store.split_into_partitions(PARTITION_FRAMES),
        partitions_per_replica=PARTITIONS_PER_REPLICA,
        divergence_remedy=f"lower refinement.rate from {config.learning_rate:g}, or refinement.decay",
        step_unit="rounds",
    )
    start = AdamState.from_regression(model.transform.projection, regression)
    parameters = AdamState.from_arrays(await local_sgd.run(context, start.to_arrays())).parameters

    transform = replace(model.transform, projection=parameters.projection)
    partitions = partition_store(context.store, VARIANCE_FRAMES)
    variances = await context.job.compute(build_variances_graph(transform, parameters.regression, partitions))
    mixture = replace(parameters.regression, variances=variances).to_mixture()
    return GmmModel(transform, {head: [Level.from_roots(mixture)]})


def build_variances_graph(
    transform: FeatureTransform, regression: Regression, partitions: Sequence[StorePartition]
) -> Delayed:
    """Return the lazy ``(component, output)`` variances of the errors of `regression` on `partitions`."""
    sums = build_sum("fine-tune residuals", partial(_compute_residual_sums, transform, regression), partitions)
    return build_task("fine-tune variances", fine_tuning.compute_residual_variances, sums)


def _run_round(
    transform: FeatureTransform,
    config: FineTuningConfig,
    round_count: int,
    state: StateArrays,
    rounds: range,
    partitions: list[StorePartition],
    rng: np.random.Generator,
) -> tuple[StateArrays, Losses]:
    """Take one round's AdamW steps on random frames of `partitions`. To `LocalSgd`, that is a single step."""
    (round_index,) = rounds
    front_end = transform.recipe.front_end
    offsets = transform.recipe.memory.get_context_offsets()
    frames = Frames.from_parts([transform.standardize_frames(partition.read()) for partition in partitions])
    batches = (
        (
            stack_context(frames.features, frames.get_context_indices(offsets, rows), front_end.frame_feature_count),
            frames.targets[rows],
        )
        for rows in rng.integers(len(frames), size=(config.steps_per_round, BATCH_SIZE))
    )
    # The scale converts standardized errors to the targets' own units.
    target_weights = front_end.target_weights * transform.target_standardizer.scale
    end, loss = fine_tuning.run_adamw_steps(
        AdamState.from_arrays(state),
        batches,
        config.compute_learning_rates(round_index, round_count),
        (target_weights / target_weights.sum()).astype(np.float32),
        config.weight_decay,
    )
    return end.to_arrays(), {"error": loss}


def _compute_residual_sums(transform: FeatureTransform, regression: Regression, partition: StorePartition) -> Array:
    frames = transform.standardize_frames(partition.read())
    return fine_tuning.compute_residual_sums(regression, transform.compute_level_inputs(frames), frames.targets)
