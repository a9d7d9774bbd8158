"""A dask-jobqueue cluster, whose workers run in the jobs of a batch queue. One queue job may hold several workers."""

import asyncio
import logging
import math
import os
import pkgutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import dask.config
from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

from highband.workflows.cluster import compat, loopback
from highband.workflows.cluster.config import AdaptiveConfig
from highband.workflows.cluster.scaling import ADAPTIVE_OPTIONS, RESTART_TIMEOUT_CONFIG

# `dask worker` would serve its own pages on every interface, without TLS. The user's options follow and override these.
WORKER_OPTIONS = ["--no-dashboard", "--dashboard-address", f"{loopback.LOOPBACK}:0"]
REPLACEMENT_DELAY_SECONDS = 10.0  # during which a job's nannies may still restart its workers


@contextmanager
def start_queue_cluster(
    class_name: str, arguments: dict[str, Any], worker_count: int | None, adapt: AdaptiveConfig | None
) -> Iterator[Any]:
    """Return a context for a cluster of the class `class_name`, which replaces each queue job that ends early."""
    cluster_class = _import_cluster_class(class_name)
    options = _add_defaults(arguments, cluster_class.job_cls.default_config_name())
    default_worker_count = options.pop("n_workers", 0)
    job_class = compat.subclass_job_with_status(cluster_class.job_cls)
    with dask.config.set(RESTART_TIMEOUT_CONFIG), cluster_class(job_cls=job_class, **options) as cluster:
        workers_per_job = compat.get_workers_per_job(cluster)
        cluster.scheduler.add_plugin(_JobReplacementPlugin(cluster, workers_per_job))
        initial_count = adapt.minimum if adapt else worker_count or default_worker_count
        cluster.sync(compat.submit_jobs, cluster, job_count=max(math.ceil(initial_count / workers_per_job), 1))
        if adapt:
            cluster.adapt(
                Adaptive=compat.subclass_adaptive_for_jobs(workers_per_job),
                minimum=adapt.minimum,
                maximum=max(adapt.maximum // workers_per_job, 1) * workers_per_job,
                worker_key=partial(_get_job_name, workers_per_job),
                **ADAPTIVE_OPTIONS,
            )
        yield cluster


def _import_cluster_class(class_name: str) -> Any:
    """Import `class_name`, and undo the SIGINT handler of dask-jobqueue, which would exit with status 0."""
    handler = signal.getsignal(signal.SIGINT)
    cluster_class = pkgutil.resolve_name(class_name)
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return cluster_class


def _add_defaults(arguments: dict[str, Any], config_name: str) -> dict[str, Any]:
    """Return `arguments` with defaults for what neither they nor Dask's ``jobqueue.<config_name>`` section set."""

    def get_setting(name: str) -> Any:
        section = arguments.get("config_name") or config_name
        return arguments.get(name, dask.config.get(f"jobqueue.{section}.{name}", None))

    defaults = {"processes": get_setting("processes") or get_setting("cores") or 1, "silence_logs": logging.CRITICAL}
    if not {"security", "protocol"} & arguments.keys():
        # The scheduler must listen on a network that the site's other users share. So it gets a temporary certificate,
        # whose key the workers read from the directory that the queue starts them in.
        defaults["security"] = True
        defaults["shared_temp_directory"] = get_setting("shared_temp_directory") or os.getcwd()
    merged_options = {
        "scheduler_options": get_setting("scheduler_options"),
        "worker_extra_args": [*WORKER_OPTIONS, *(get_setting("worker_extra_args") or get_setting("extra") or [])],
    }
    return loopback.bind_remote_dashboard(defaults | arguments | merged_options)


def _get_job_name(workers_per_job: int, worker: WorkerState) -> str:
    """Return the name of the queue job of `worker`. Several workers in one job are named ``JOB-INDEX``."""
    return str(worker.name).rpartition("-")[0] if workers_per_job > 1 else str(worker.name)


class _JobReplacementPlugin(SchedulerPlugin):
    """Replaces a queue job whose workers have all disconnected, at its walltime for example.

    Dask does so only if the cluster is adaptive and each job has one worker.
    """

    def __init__(self, cluster: Any, workers_per_job: int) -> None:
        self._cluster = cluster
        self._workers_per_job = workers_per_job
        self._job_names: dict[str, str] = {}  # by the address of each connected worker
        self._pending_tasks: set[asyncio.Task[None]] = set()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._job_names[worker] = _get_job_name(self._workers_per_job, scheduler.workers[worker])

    def remove_worker(self, scheduler: Scheduler, worker: str, **details: Any) -> None:
        job_name = self._job_names.pop(worker)
        if job_name in self._cluster.workers and job_name not in self._job_names.values():
            task = asyncio.create_task(self._replace_after_delay(job_name, self._cluster.workers[job_name]))
            self._pending_tasks.add(task)
            task.add_done_callback(self._pending_tasks.discard)

    async def before_close(self) -> None:
        for task in self._pending_tasks:
            task.cancel()

    async def _replace_after_delay(self, job_name: str, job: Any) -> None:
        await asyncio.sleep(REPLACEMENT_DELAY_SECONDS)
        if self._cluster.workers.get(job_name) is job and job_name not in self._job_names.values():
            with suppress(RuntimeError):  # a rejected submission is retried when the cluster next scales
                await compat.replace_job(self._cluster, job_name)
