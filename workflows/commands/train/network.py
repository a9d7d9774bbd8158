"""Training and adaptation of a network: its step function for `LocalSgd`."""

import importlib.util
import itertools
import os
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from highband.pipeline.errors import HighbandError
from highband.pipeline.memory import Frames
from highband.pipeline.models.network import batching, estimator
from highband.pipeline.models.network.estimator import Weights
from highband.pipeline.models.network.model import NetworkModel
from highband.pipeline.models.network.train_state import TrainState
from highband.pipeline.network_config import ADAPTATION_OPTIMIZER, ADAPTATION_PESQ_FACTOR
from highband.pipeline.recipe import Recipe
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import TrainingContext
from highband.workflows.commands.train.local_sgd import LocalSgd, Losses, StateArrays
lazy from highband.pipeline.models.network.training import run_training_steps

REQUIRED_MODULES = ("jax", "optax")
STEPS_PER_ROUND = 150  # about ten seconds: long enough to amortize a task's reads, short enough to repeat after a crash
PARTITION_FRAMES = 60_000
PARTITIONS_PER_REPLICA = 4  # 230 MB


def check_dependencies() -> None:
    """Raise `HighbandError` unless the modules that compute gradients are installed."""
    if not all(map(importlib.util.find_spec, REQUIRED_MODULES)):
        raise HighbandError("training or adapting a network needs JAX: install highband[train]")


def check_same_size(recipe: Recipe, start_recipe: Recipe) -> None:
    """Raise `HighbandError` unless the network of `recipe` can start from weights trained by `start_recipe`."""
    sizes, start_sizes = (msgspec.to_builtins(source.network) or {} for source in (recipe, start_recipe))
    del start_sizes["noise"]  # `convert_weights` bridges the two synthesisers
    if not start_sizes.items() <= sizes.items():
        expected = ", ".join(f"{name} {size}" for name, size in start_sizes.items())
        raise HighbandError(f"with --from, the recipe needs a network of that model's size: {expected}")


async def train_network(context: TrainingContext, start: NetworkModel | None = None) -> NetworkModel:
    """Train a network by `context.recipe`, from the weights of `start` or from random ones."""
    assert context.recipe.network is not None
    if start is None:
        weights = estimator.initialize_weights(context.recipe.network, context.seed)
    else:
        assert start.recipe.network is not None
        weights = estimator.convert_weights(start.weights, start.recipe.network, context.recipe.network)
    return NetworkModel(context.recipe, await _optimize_weights(context, "train", weights))


async def adapt_network(context: TrainingContext, model: NetworkModel) -> NetworkModel:
    """Fine-tune `model` on `context.store`, briefly and at a low learning rate. It keeps its recipe."""
    loss = msgspec.structs.replace(model.recipe.loss, pesq=ADAPTATION_PESQ_FACTOR * model.recipe.loss.pesq)
    context = replace(context, recipe=msgspec.structs.replace(model.recipe, loss=loss, optimizer=ADAPTATION_OPTIMIZER))
    return NetworkModel(model.recipe, await _optimize_weights(context, "adapt", model.weights))


async def _optimize_weights(context: TrainingContext, stage_name: str, weights: Weights) -> Weights:
    config = context.recipe.optimizer
    config = msgspec.structs.replace(
        config, step_count=min(config.step_count, batching.count_epoch_steps(config, context.store.frame_count))
    )
    local_sgd = LocalSgd(
        name=stage_name,
        run_steps=partial(_run_steps, msgspec.structs.replace(context.recipe, optimizer=config), context.seed),
        step_count=config.step_count,
        steps_per_round=STEPS_PER_ROUND,
        replica_count=config.replica_count,
        partitions=context.store.split_into_partitions(PARTITION_FRAMES),
        partitions_per_replica=PARTITIONS_PER_REPLICA,
        divergence_remedy=f"lower descent.rate from {config.learning_rate:g}",
    )
    final_state = await local_sgd.run(context, _flatten_state(TrainState(weights, [], 0)))
    return _unflatten_state(final_state, config.step_count).weights


def _run_steps(
    recipe: Recipe,
    seed: int,
    state: StateArrays,
    steps: range,
    partitions: list[StorePartition],
    rng: np.random.Generator,
) -> tuple[StateArrays, Losses]:
    """Take one optimizer step for each of `steps`, on random segments of `partitions`."""
    # By default JAX reserves most of a GPU's memory, which would leave none for the host's other workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    frames = Frames.from_parts([partition.read() for partition in partitions])
    batches = batching.generate_batches(
        frames.features, frames.targets, frames.lengths, recipe.optimizer.batch_size, rng
    )
    start = _unflatten_state(state, steps.start)
    end, losses = run_training_steps(start, itertools.islice(batches, len(steps)), recipe, seed)
    return _flatten_state(end), losses


def _flatten_state(state: TrainState) -> StateArrays:
    weights, optimizer_arrays, _ = state
    arrays = {f"network_{name}": values for name, values in weights.items()}
    return arrays | {f"optimizer_{index}": values for index, values in enumerate(optimizer_arrays)}


def _unflatten_state(arrays: StateArrays, step_count: int) -> TrainState:
    weights = {name.removeprefix("network_"): values for name, values in arrays.items() if name.startswith("network_")}
    optimizer_arrays = [arrays[f"optimizer_{index}"] for index in range(len(arrays) - len(weights))]
    return TrainState(weights, optimizer_arrays, step_count)
