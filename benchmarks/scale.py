"""The cost of training a tree, and its projection to 1,000 hours of speech on 16 and 64 workers.

    uv run python benchmarks/scale.py CORPUS [--recipe tree] [--workers 2] [--copies 1]

Each worker is limited to 2 GB. The cost of scheduling is then measured on 64 small workers. It needs Linux.
"""

import argparse
import math
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import soundfile
from cluster import SchedulingCost, measure_scheduling
from distributed import Scheduler
from measuring import print_table, read_wideband
from tree_bytes import get_io_bytes

from highband.pipeline.dsp.frames import FRAME_RATE, WIDE_RATE
from highband.pipeline.memory import TreeMemory
from highband.pipeline.recipe import Recipe
from highband.pipeline.simulation.augmentation import perturb_speaker
from highband.storage import recipes
from highband.workflows import connect
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.context import MAX_PARTITIONS
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.execution import open_job
from highband.workflows.reporting.tables import Row

PROJECTED_HOURS = 1000
PROJECTED_WORKER_COUNTS = (16, 64)
LINK_BYTES_PER_SECOND = 125e6  # between a worker and shared storage: 1 Gbit/s, assumed
CLUSTER_YAML = "class: distributed.LocalCluster\narguments: {memory_limit: 2GB}"

type Phase = Literal["batch", "corpus", "em", "tree", "serial"]

# How a task's cost scales with the corpus, by the last word of its name. Any other task is "serial": it has a constant
# cost and blocks all workers. Examples are EM's initialization and M-step, and a level's consolidation and error.
PHASES: dict[str, Phase] = {
    "analyse": "batch",  # one pass over the files, in a window
    "region": "corpus",  # one pass over the frames
    "load": "corpus",
    "scatter": "corpus",
    "expectation": "em",  # a pass for each iteration, in a bounded number of tasks
    "sum": "em",
    "gather": "tree",  # bounded by the size limit of root partitions
    "split": "tree",
    "count": "tree",
}


class TrainingCost(NamedTuple):
    """The cost of one training run."""

    seconds: float
    hours: float
    task_seconds: Counter[Phase]
    task_counts: Counter[Phase]
    graph_count: int
    iteration_count: int  # of EM
    bytes_moved: int
    peak_bytes: int  # of the largest worker


def get_last_word(task_name: str) -> str:
    """Return the last word of `task_name`, without Dask's suffix."""
    return task_name.split()[-1].partition("-")[0]


def get_task_totals(dask_scheduler: Scheduler) -> list[tuple[str, float, int]]:
    """Return the name of each kind of task, the seconds spent on it, and how many there were."""
    prefixes = dask_scheduler.task_prefixes.items()
    return [(name, prefix.all_durations["compute"], prefix.state_counts["memory"]) for name, prefix in prefixes]


def get_peak_bytes() -> int:
    """Return this process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_training(corpus: str, recipe: Recipe, worker_count: int) -> TrainingCost:
    """Train `recipe` on `corpus` with a new cluster, and return the cost."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "cluster.yaml").write_text(CLUSTER_YAML)
        with connect(Path(directory, "cluster.yaml"), worker_count) as client, open_job("train", client) as job:
            options = TrainOptions(source=corpus, model=f"{directory}/model", recipe=msgspec.to_builtins(recipe))
            start_time = time.perf_counter()
            hours = job.run(run_train(job, options))["hours"]
            seconds = time.perf_counter() - start_time
            totals = client.run_on_scheduler(get_task_totals)
            bytes_moved = sum(client.run(get_io_bytes).values())
            max_peak_bytes = max(client.run(get_peak_bytes).values())
    if missing_names := PHASES.keys() - {get_last_word(name) for name, _, _ in totals}:
        raise SystemExit(f"PHASES names tasks that did not run: {sorted(missing_names)}")
    task_seconds: Counter[Phase] = Counter()
    task_counts: Counter[Phase] = Counter()
    for name, duration, count in totals:
        phase = PHASES.get(get_last_word(name), "serial")
        task_seconds[phase] += duration
        task_counts[phase] += count
    iteration_count = sum(count for name, _, count in totals if name.endswith("maximization"))
    return TrainingCost(
        seconds,
        hours,
        task_seconds,
        task_counts,
        job.connection.submission_count,
        iteration_count,
        bytes_moved,
        max_peak_bytes,
    )


def project_cost(cost: TrainingCost, recipe: Recipe, worker_count: int, scheduling_cost: SchedulingCost) -> Row:
    """Return the time that `PROJECTED_HOURS` of speech would take, and the gain over one worker.

    Work and bytes grow with the speech, but the tree's work only until its root partitions are full. EM takes as many
    iterations as it did. Scheduling costs what it was measured to, and counts as if nothing overlapped it.
    """
    memory = recipe.memory
    assert isinstance(memory, TreeMemory)
    frame_count = cost.hours * 3600 * FRAME_RATE
    speech_ratio = PROJECTED_HOURS / cost.hours
    row_ratio = min(speech_ratio, memory.max_root_rows * recipe.mixture.components / (memory.fuzziness * frame_count))

    pass_seconds = cost.task_seconds["batch"] + cost.task_seconds["corpus"] + cost.bytes_moved / LINK_BYTES_PER_SECOND
    parallel_seconds = pass_seconds * speech_ratio + cost.task_seconds["tree"] * row_ratio
    em_seconds = cost.task_seconds["em"] * speech_ratio
    em_fraction = math.ceil(MAX_PARTITIONS / worker_count) / MAX_PARTITIONS  # an iteration waits for its busiest worker

    task_count = (
        cost.iteration_count * MAX_PARTITIONS
        + cost.task_counts["corpus"] * speech_ratio
        + cost.task_counts["tree"] * row_ratio
    )
    scheduling_seconds = (
        cost.graph_count * scheduling_cost.graph
        + task_count * scheduling_cost.task
        + cost.task_counts["batch"] * speech_ratio * scheduling_cost.batch
    )
    serial_seconds = cost.task_seconds["serial"] + scheduling_seconds

    seconds = parallel_seconds / worker_count + em_seconds * em_fraction + serial_seconds
    speed_up = (parallel_seconds + em_seconds + serial_seconds) / seconds
    return {
        "projection": f"{PROJECTED_HOURS} h, {worker_count} workers",
        "hours": seconds / 3600,
        "of which scheduling": scheduling_seconds / 3600,
        "speed-up": speed_up,
        "efficiency": speed_up / worker_count,
    }


def write_varied_copies(corpus: str, copy_count: int, directory: str) -> None:
    """Write `copy_count` copies of each file of `corpus` to `directory`, each with a perturbed speaker."""
    rng = np.random.default_rng(0)
    for index, wide in enumerate(read_wideband(corpus)):
        for copy_index in range(copy_count):
            soundfile.write(f"{directory}/{index}-{copy_index}.wav", perturb_speaker(wide, rng) / 2, WIDE_RATE)


def to_row(cost: TrainingCost) -> Row:
    """Return the figures of `cost` by column heading."""
    return {
        "hours of speech": cost.hours,
        "seconds": cost.seconds,
        "task seconds": cost.task_seconds.total(),
        "of which serial": cost.task_seconds["serial"],
        "tasks": cost.task_counts.total(),
        "GB moved": cost.bytes_moved / 1e9,
        "GB, largest worker": cost.peak_bytes / 1e9,
    }


def main() -> None:
    """Print the run, the cost of scheduling, and the projections from both."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="speech at 16 kHz")
    parser.add_argument("--recipe", default="tree", help="whose memory is a tree")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--copies", type=int, default=1, help="of the corpus, each with perturbed speakers")
    options = parser.parse_args()
    recipe = recipes.load_recipe(options.recipe)
    with tempfile.TemporaryDirectory() as copies_directory:
        if options.copies > 1:
            write_varied_copies(options.corpus, options.copies, copies_directory)
        cost = measure_training(copies_directory if options.copies > 1 else options.corpus, recipe, options.workers)
    print_table(to_row(cost))
    scheduling_cost = measure_scheduling(max(PROJECTED_WORKER_COUNTS))
    print_table(scheduling_cost.to_row())
    print_table(
        *(project_cost(cost, recipe, worker_count, scheduling_cost) for worker_count in PROJECTED_WORKER_COUNTS)
    )


if __name__ == "__main__":
    main()
