"""Start-up of a cluster through Dask's own classes. Each family of classes has a module with its defaults."""

import pkgutil
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import Security

from highband.pipeline.errors import HighbandError
from highband.workflows.cluster import compat, local, scaling
from highband.workflows.cluster.config import KUBE_CLUSTER, LOCAL_CLUSTER, SSH_CLUSTER, ClusterSettings
from highband.workflows.cluster.environment import WORKER_ENVIRONMENT
lazy from highband.workflows.cluster import kubernetes, queues, ssh

DASK_CONFIG = {
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
    "distributed.admin.large-graph-warning-threshold": "100MB",
    # Dask's self-monitoring wakes each process a hundred times a second, which costs a few percent of a core.
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.disk": False,
}


@contextmanager
def start_cluster(settings: ClusterSettings, worker_count: int | None, security: Security | None) -> Iterator[Any]:
    """Return a context for a new cluster. `worker_count`, if given, overrides `workers` and `adapt` of `settings`."""
    compat.patch_tls_streams()
    with dask.config.set(DASK_CONFIG), ExitStack() as stack:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"Port \d+ is already in use")
                cluster = stack.enter_context(_create_cluster_context(settings, worker_count, security))
        except Exception as error:  # each library has its own classes, and Dask's SSH classes raise `Exception` itself
            raise HighbandError(f"cannot start {settings.cluster_class}: {_format_root_cause(error)}") from error
        yield cluster


def _create_cluster_context(
    settings: ClusterSettings, worker_count: int | None, security: Security | None
) -> AbstractContextManager[Any]:
    class_name = settings.cluster_class
    adapt = None if worker_count else settings.adapt
    arguments = settings.arguments | ({"security": security} if security else {})
    if class_name == LOCAL_CLUSTER:
        return local.start_local_cluster(arguments, local.choose_worker_count(settings, worker_count), adapt)
    worker_count = worker_count or settings.workers
    if class_name == SSH_CLUSTER:
        return ssh.start_ssh_cluster(arguments, worker_count, adapt)
    if class_name.startswith("dask_jobqueue."):
        return queues.start_queue_cluster(class_name, arguments, worker_count, adapt)
    if class_name == KUBE_CLUSTER:
        arguments = kubernetes.build_cluster_arguments(arguments)
    return scaling.scale_cluster(pkgutil.resolve_name(class_name)(**arguments), worker_count, adapt)


def _format_root_cause(error: BaseException) -> str:
    """Return the root cause of `error` on one line. Dask wraps it in `RuntimeError`s that add no information."""
    while isinstance(error, RuntimeError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError):
        return f"{error}: install it, as docs/clusters.md describes"
    return " ".join(str(error).split()) or type(error).__name__
