"""The local-SGD loop, with toy step functions."""

import numpy as np
import pytest

from highband import HighbandError
from highband.pipeline.recipe import Recipe
from highband.workflows.commands.train import context
from highband.workflows.commands.train.local_sgd import LocalSgd
from tests.workflows.in_thread import SimulatedCrash, open_in_thread_job

PARTITIONS = list(range(8))


def take_random_steps(state, steps, partitions, rng):
    """Return a state that depends on every argument, and that has an integer array which the first state lacks."""
    position = state["position"] + np.float32(rng.normal(sum(partitions), size=2))
    return {"position": position, "count": np.int32(state.get("count", 0) + len(steps))}, {"loss": 0.0}


def create_local_sgd(run_steps):
    return LocalSgd(
        name="toy",
        run_steps=run_steps,
        step_count=5,
        steps_per_round=2,
        replica_count=2,
        partitions=PARTITIONS,
        partitions_per_replica=4,
        divergence_remedy="lower toy.rate",
    )


def run_local_sgd(run_steps, directory, seed=0):
    with open_in_thread_job() as job:
        training = context.TrainingContext(job, None, Recipe(), seed, str(directory), "")
        return job.run(create_local_sgd(run_steps).run(training, {"position": np.zeros(2, np.float32)}))


def test_replicas_use_distinct_data_and_are_averaged(tmp_path):
    calls = []

    def record_steps(state, steps, partitions, rng):
        result = take_random_steps(state, steps, partitions, rng)
        calls.append((steps, tuple(partitions), rng.random(), result[0]["position"]))
        return result

    state = run_local_sgd(record_steps, tmp_path)
    steps, partitions, draws, positions = zip(*calls, strict=True)
    assert steps[::2] == steps[1::2] == (range(2), range(2, 4), range(4, 5))
    assert all(
        sorted(first + second) == PARTITIONS for first, second in zip(partitions[::2], partitions[1::2], strict=True)
    )
    assert len(set(partitions)) == len(set(draws)) == 6
    np.testing.assert_array_equal(state["position"], np.mean(positions[-2:], axis=0), strict=True)
    np.testing.assert_array_equal(state["count"], np.int32(5), strict=True)


def test_resumes_to_same_state(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "CHECKPOINT_INTERVAL_SECONDS", 0)

    def crash_in_last_round(state, steps, *arguments):
        if steps.start == 4:
            raise SimulatedCrash
        return take_random_steps(state, steps, *arguments)

    def take_only_last_round(state, steps, *arguments):
        assert steps.start == 4
        return take_random_steps(state, steps, *arguments)

    with pytest.raises(SimulatedCrash):
        run_local_sgd(crash_in_last_round, tmp_path / "resumed")
    resumed = run_local_sgd(take_only_last_round, tmp_path / "resumed")
    np.testing.assert_equal(resumed, run_local_sgd(take_random_steps, tmp_path / "uninterrupted"))
    assert (resumed["position"] != run_local_sgd(take_random_steps, tmp_path / "other", seed=1)["position"]).all()


def test_round_is_one_task_for_each_replica_and_repeatable():
    graph = create_local_sgd(take_random_steps).build_round_graph({"position": 0}, range(2), seed=0)
    assert sorted(key.split("-")[0] for key in graph.dask) == ["toy average", "toy steps", "toy steps"]
    np.testing.assert_equal(graph.compute(scheduler="synchronous"), graph.compute(scheduler="synchronous"))


def test_divergence_raises_before_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(HighbandError, match=r"diverged: the loss is nan after 2 steps: lower toy\.rate"):
        run_local_sgd(lambda state, *_: (state, {"loss": np.nan}), tmp_path)
    assert not list(tmp_path.iterdir())
