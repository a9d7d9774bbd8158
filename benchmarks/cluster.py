"""Scheduling overhead per graph and per task, with few workers and with many small ones.

uv run python benchmarks/cluster.py [WORKERS ...]
"""

import operator
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measuring import print_table

from highband.workflows import connect
from highband.workflows.cluster import prefork
from highband.workflows.commands.train.context import MAX_PARTITIONS
from highband.workflows.execution import Job, build_sum, build_task, open_job

ITERATION_COUNT = 5
BATCH_COUNT = 200


class SchedulingCost(NamedTuple):
    """CPU seconds of the process that runs both the job and the scheduler. This work is serial."""

    graph: float  # per graph, independent of its size
    task: float  # per additional task
    batch: float  # per batch of files in `compute_each`

    def to_row(self) -> dict[str, float]:
        """Return the costs in milliseconds, by column heading."""
        return {f"ms a {unit}": 1000 * seconds for unit, seconds in self._asdict().items()}


def measure_scheduling(worker_count: int) -> SchedulingCost:
    """Measure graphs of no-op tasks, shaped like those of EM and of a batch, on `worker_count` workers."""
    with tempfile.TemporaryDirectory() as directory, prefork.enable_fork_server("__main__"):
        Path(directory, "cluster.yaml").write_text(f"arguments: {{n_workers: {worker_count}, memory_limit: 0}}")
        with connect(Path(directory, "cluster.yaml")) as client, open_job("scheduling", client) as job:
            return job.run(_measure_graphs(job))


async def _measure_graphs(job: Job) -> SchedulingCost:
    partitions = job.persist([build_task("load", abs, index) for index in range(MAX_PARTITIONS)])

    async def measure_iteration(partition_count: int) -> float:
        start_time = time.process_time()
        for _ in range(ITERATION_COUNT):
            statistics = build_sum("expectation", abs, partitions[:partition_count])
            await job.compute(build_task("maximization", abs, statistics))
        return (time.process_time() - start_time) / ITERATION_COUNT

    await measure_iteration(MAX_PARTITIONS)  # warm-up
    graph_seconds = await measure_iteration(1)
    task_seconds = (await measure_iteration(MAX_PARTITIONS) - graph_seconds) / (MAX_PARTITIONS - 1)
    start_time = time.process_time()
    await job.compute_each("batch", operator.neg, range(BATCH_COUNT), lambda item, result: None)
    return SchedulingCost(graph_seconds, task_seconds, (time.process_time() - start_time) / BATCH_COUNT)


def main(*worker_counts: str) -> None:
    """Print the cost of scheduling for each number of workers."""
    print_table(
        *(
            {"workers": worker_count} | measure_scheduling(worker_count).to_row()
            for worker_count in map(int, worker_counts or (2, 64))
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
