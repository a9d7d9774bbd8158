"""Computing a command's graphs on a cluster, and reporting its progress.

A graph builder returns a lazy Dask collection and computes nothing (`graphs`). A coroutine awaits `Job.compute` for
each graph, and overlaps independent work with `gather` (`concurrency`). `Job.run` runs it from synchronous code.
"""

lazy from highband.workflows.execution.concurrency import gather, map_concurrently
lazy from highband.workflows.execution.connection import ClientLike, JobCancelledError
lazy from highband.workflows.execution.graphs import build_sum, build_task, split_into_batches
lazy from highband.workflows.execution.job import Job, open_job, run_job

__all__ = [
    "ClientLike",
    "Job",
    "JobCancelledError",
    "build_sum",
    "build_task",
    "gather",
    "map_concurrently",
    "open_job",
    "run_job",
    "split_into_batches",
]
