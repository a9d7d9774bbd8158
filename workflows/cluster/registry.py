"""The entry point of the job registry: ``dask scheduler --preload highband.workflows.cluster.registry``.

Only a scheduler imports this module: at its start, or when a client calls `scheduler.install_registry`.
"""

from distributed import Scheduler

from highband.workflows.submission.registry import JobRegistry


def dask_setup(scheduler: Scheduler) -> None:
    """Add the job registry to `scheduler`, unless it has one."""
    if JobRegistry.name not in scheduler.plugins:
        scheduler.add_plugin(JobRegistry(scheduler))
