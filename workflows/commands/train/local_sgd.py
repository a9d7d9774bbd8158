"""Local SGD: in each round, replicas of the state take steps on different speech, and are then averaged.

A round's graph is:

    steps (one task for each replica)  ->  average
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from dask.delayed import Delayed

from highband.pipeline.errors import HighbandError
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.datasets import checkpoints
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import CheckpointTimer, TrainingContext
from highband.workflows.execution import build_task

type StateArrays = dict[str, Array]
"""Everything that changes during training, under names that are identifiers: parameters, optimizer state, or a
discriminator's. Each array is averaged over the replicas, and checkpointed. A step function may add arrays."""

type Losses = dict[str, float]
"""Mean losses by name. Each has a curve on the dashboard."""

type StepFunction = Callable[
    [StateArrays, range, list[StorePartition], np.random.Generator], tuple[StateArrays, Losses]
]
"""``(state, step indices, partitions, rng) -> (new state, losses)``. It runs on a worker, and must be pure."""


@dataclass(frozen=True, kw_only=True)
class LocalSgd:
    """A step function, and the schedule by which a cluster runs it.

    Attributes
    ----------
    name : str
        The label of the progress stage and of the tasks.
    run_steps : StepFunction
    step_count, steps_per_round, replica_count : int
        Every replica takes every step.
    partitions : sequence of StorePartition
        The training speech.
    partitions_per_replica : int
        In each round, a replica reads this many random partitions, and draws its batches from them.
    divergence_remedy : str
        Ends the error message for a loss that is not finite.
    step_unit : str
        The name of a step in progress events.
    """

    name: str
    run_steps: StepFunction
    step_count: int
    steps_per_round: int
    replica_count: int
    partitions: Sequence[StorePartition]
    partitions_per_replica: int
    divergence_remedy: str
    step_unit: str = "steps"

    async def run(self, context: TrainingContext, state: StateArrays) -> StateArrays:
        """Train from `state`, or resume from the checkpoint, and return the final state.

        Raises
        ------
        HighbandError
            If the loss is not finite.
        """
        checkpoint_url = paths.join(context.work_directory, "local-sgd.zarr.zip")
        first_step = 0
        if checkpoint := checkpoints.load_checkpoint(checkpoint_url):
            state, first_step = checkpoint.arrays, checkpoint.attributes["steps"]
        timer = CheckpointTimer()
        with context.job.track_stage(self.name, self.step_count, self.step_unit, first_step) as progress:
            for start in range(first_step, self.step_count, self.steps_per_round):
                steps = range(start, min(start + self.steps_per_round, self.step_count))
                state, losses = await context.job.compute(self.build_round_graph(state, steps, context.seed))
                if not math.isfinite(loss := sum(losses.values())):
                    raise HighbandError(
                        f"training diverged: the loss is {loss} after {steps.stop} {self.step_unit}:"
                        f" {self.divergence_remedy}"
                    )
                if timer.is_due():
                    checkpoints.save_checkpoint(checkpoint_url, state, context.recipe, steps=steps.stop)
                detail = ", ".join(f"{name} {value:.4f}" for name, value in losses.items())
                progress.advance(len(steps), detail, **losses)
        return state

    def build_round_graph(self, state: StateArrays, steps: range, seed: int) -> Delayed:
        """Return the lazy state after `steps`, with their losses. `seed` and `steps` determine all random draws."""
        partitions = self.partitions
        rng = np.random.default_rng([seed, steps.start])
        shape = (self.replica_count, min(self.partitions_per_replica, len(partitions)))
        assignments = np.resize(rng.permutation(len(partitions)), shape)  # partitions repeat only if there are too few
        run_replica = partial(_run_replica, self.run_steps, state, steps)
        replicas = [
            build_task(f"{self.name} steps", run_replica, [partitions[i] for i in indices], int(rng.integers(2**32)))
            for indices in assignments
        ]
        return build_task(f"{self.name} average", _average_replicas, replicas)


def _run_replica(
    run_steps: StepFunction, state: StateArrays, steps: range, partitions: list[StorePartition], seed: int
) -> tuple[StateArrays, Losses]:
    """Create the generator within the task, so that a retry draws the same batches."""
    return run_steps(state, steps, partitions, np.random.default_rng(seed))


def _average_replicas(replicas: list[tuple[StateArrays, Losses]]) -> tuple[StateArrays, Losses]:
    """Average each array and each loss. Dtypes are preserved, because an optimizer's step count is an integer."""
    states, losses = zip(*replicas, strict=True)
    mean_state = {
        name: np.asarray(np.mean([state[name] for state in states], axis=0), values.dtype)
        for name, values in states[0].items()
    }
    return mean_state, {name: float(np.mean([replica[name] for replica in losses])) for name in losses[0]}
