"""A cluster on this machine."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster, Scheduler, SchedulerPlugin

from highband.workflows.cluster import compat, loopback, prefork
from highband.workflows.cluster.config import AdaptiveConfig, ClusterSettings
from highband.workflows.cluster.environment import WORKER_ENVIRONMENT
from highband.workflows.cluster.scaling import ADAPTIVE_OPTIONS, RESTART_TIMEOUT_CONFIG

MAX_WORKERS = max(256, 4 * CPU_COUNT)
DEFAULT_ARGUMENTS = {"threads_per_worker": 1, "silence_logs": logging.CRITICAL}
# A daemonic process, such as a worker of `multiprocessing.Pool`, may have no children, so its workers are threads.
# They have no memory limit, because each would compare the whole process's memory with its own share.
DAEMON_ARGUMENTS = {"processes": False, "memory_limit": 0}
NANNY_VARIABLES = (*WORKER_ENVIRONMENT, "PYTHONHASHSEED")  # a nanny sets these in its own process, for its worker


@contextmanager
def start_local_cluster(
    arguments: dict[str, Any], worker_count: int, adapt: AdaptiveConfig | None
) -> Iterator[LocalCluster]:
    """Return a context for a `LocalCluster` that listens on loopback, unless its `arguments` name another host."""
    if multiprocessing.current_process().daemon:
        if arguments.get("processes"):
            raise ValueError("`processes` must be false in a daemonic process, which cannot start worker processes")
        arguments = DAEMON_ARGUMENTS | arguments
    options = loopback.bind_local_cluster(DEFAULT_ARGUMENTS | arguments | {"n_workers": worker_count})
    scheduler_options = options["scheduler_kwargs"] = (options.get("scheduler_kwargs") or {}) | {"dashboard": False}
    if options.get("processes") is not False:
        scheduler_options["plugins"] = [_BlockSigintPlugin()]
    with (
        dask.config.set(RESTART_TIMEOUT_CONFIG | prefork.start_fork_server()),
        _restore_environment(),  # after nannies have added or restarted workers
        _create_cluster(options) as cluster,
    ):
        scheduler: Any = cluster.scheduler
        compat.defer_dashboard(scheduler)
        if adapt:
            cluster.adapt(minimum=adapt.minimum, maximum=adapt.maximum, **ADAPTIVE_OPTIONS)
        yield cluster


def choose_worker_count(settings: ClusterSettings, requested_count: int | None) -> int:
    """Return the number of local workers to start. It is capped at the core count, unless it is Dask's `n_workers`."""
    explicit_count: int | None = settings.arguments.get("n_workers")
    if explicit_count is not None and not requested_count:
        min_count = 0 if settings.adapt else 1
        if not (isinstance(explicit_count, int) and min_count <= explicit_count <= MAX_WORKERS):
            raise ValueError(f"`n_workers` must be an integer from {min_count} to {MAX_WORKERS}, got {explicit_count}")
        return explicit_count
    count = requested_count or settings.workers or CPU_COUNT
    if count > CPU_COUNT:
        print(
            f"Starting {CPU_COUNT} workers, not {count}: this machine has {CPU_COUNT} cores, and more would be slower."
            f" To override this, put `arguments: {{n_workers: {count}}}` in a cluster file.",
            file=sys.stderr,
        )
    if settings.adapt and not requested_count:
        count = min(count, settings.adapt.maximum)
    return min(count, CPU_COUNT)


class _BlockSigintPlugin(SchedulerPlugin):
    """Blocks SIGINT in the scheduler's thread, which also spawns the workers, so that they inherit its signal mask.

    Ctrl-C reaches the whole process group. It would kill each worker with a traceback, and its nanny would restart it.
    """

    async def start(self, scheduler: Scheduler) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _create_cluster(options: dict[str, Any]) -> LocalCluster:
    try:
        with _restore_environment():  # before the caller loads a library that would read the workers' thread limit
            return LocalCluster(**options)
    except RuntimeError as error:
        # Dask chains the exception that a worker reports. A `RuntimeError` with no cause means that it reported none,
        # which happens when a spawned worker imports a script that starts a cluster itself.
        if type(error.__cause__) is RuntimeError and error.__cause__.__cause__ is None:
            raise ChildProcessError(
                'a worker exited during start-up. A script must call highband under `if __name__ == "__main__":`'
            ) from error
        raise


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Return a context that restores `NANNY_VARIABLES` in this process's environment on exit."""
    previous_values = {name: os.environ.get(name) for name in NANNY_VARIABLES}
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
