"""A cluster on machines that are reached by SSH. The first of its `hosts` runs the scheduler."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dask.config
from distributed import Security, SSHCluster
lazy import asyncssh

from highband.workflows.cluster import loopback
from highband.workflows.cluster.config import AdaptiveConfig

PER_HOST_ARGUMENTS = ("hosts", "connect_options", "remote_python")  # each may be a list, with an entry for each host
WORKER_OPTIONS = {"dashboard_address": f"{loopback.LOOPBACK}:0"}  # a worker's own pages have no TLS

# This script runs in each remote process, whose standard input closes with its SSH connection. Dask alone would leave
# the process running if the command is killed, or if the start fails and sshd does not deliver Dask's SIGKILL.
# TLS connections may break while the cluster is still starting, so their patch cannot wait for the first job.
# A host that lacks highband is reported later, by name. The script must have no blank line, which Dask would take for
# the end of the remote log, and no single quote, which would end Dask's shell quoting.
REMOTE_PRELOAD = """import contextlib, os, threading
def exit_with_connection():
    os.read(0, 1)
    os._exit(1)
threading.Thread(target=exit_with_connection, daemon=True).start()
with contextlib.suppress(ImportError):
    from highband.workflows.cluster.compat import patch_tls_streams
    patch_tls_streams()"""


@contextmanager
def start_ssh_cluster(
    arguments: dict[str, Any], worker_count: int | None, adapt: AdaptiveConfig | None
) -> Iterator[Any]:
    """Return a context for an `SSHCluster`, with `worker_count` workers distributed over its hosts if that is given."""
    if adapt:
        raise ValueError("its hosts are fixed, so it cannot `adapt`: give `workers` instead")
    hosts = arguments.get("hosts")
    if not isinstance(hosts, list) or len(hosts) < 2:
        raise ValueError(f"`hosts` must list the scheduler's machine and at least one for workers, got {hosts}")
    options: dict[str, Any] = {"silence_logs": logging.CRITICAL} | loopback.bind_remote_dashboard(arguments)
    scheduler_options = options["scheduler_options"]
    worker_options = options["worker_options"] = WORKER_OPTIONS | (options.get("worker_options") or {})
    _add_preload(scheduler_options, "preload", "distributed.scheduler.preload")
    if options.get("worker_class", "Nanny").endswith("Nanny"):
        _add_preload(worker_options, "preload_nanny", "distributed.nanny.preload")
    else:
        _add_preload(worker_options, "preload", "distributed.worker.preload")
    if worker_count:
        options = _distribute_workers(options, worker_count)
    # The scheduler must listen on a shared network. So it gets a temporary certificate, unless it has its own.
    if "security" not in options and "protocol" not in scheduler_options:
        options["security"] = Security.temporary()
    security = options.get("security")
    if security is not None:
        scheduler_options["protocol"] = "tls"
    with (
        dask.config.set(_build_tls_config(security)),
        _track_connections(options.pop("connect_options", None) or {}) as connect_options,
        SSHCluster(connect_options=connect_options, **options) as cluster,
    ):
        yield cluster


def _add_preload(options: dict[str, Any], option_name: str, config_key: str) -> None:
    """Put `REMOTE_PRELOAD` before the user's preloads, which are in `options` or else in Dask's configuration."""
    preloads = options.get(option_name) or dask.config.get(config_key)
    options[option_name] = [REMOTE_PRELOAD, *([preloads] if isinstance(preloads, str) else preloads)]


@contextmanager
def _track_connections(connect_options: Any) -> Iterator[Any]:
    """Return a context for a copy of `connect_options` whose SSH connections are all aborted on exit.

    If its constructor is interrupted, `SSHCluster` keeps its connections open and continues to make new ones.
    """
    connections = []
    is_closed = False

    class TrackedClient(asyncssh.SSHClient):
        def connection_made(self, connection: asyncssh.SSHClientConnection) -> None:
            connections.append((asyncio.get_running_loop(), connection))
            if is_closed:
                connection.abort()

    override = {"client_factory": TrackedClient}
    try:
        if isinstance(connect_options, list):
            yield [host_options | override for host_options in connect_options]
        else:
            yield connect_options | override
    finally:
        is_closed = True
        for loop, connection in connections:
            with suppress(RuntimeError):  # the loop is closed if the cluster has closed its own connections
                loop.call_soon_threadsafe(connection.abort)


def _distribute_workers(options: dict[str, Any], worker_count: int) -> dict[str, Any]:
    """Return `options` for at most `worker_count` workers. Dask starts the same number on each host."""
    host_count = min(worker_count, len(options["hosts"]) - 1)
    workers_per_host = worker_count // host_count
    if worker_count % host_count:
        print(
            f"Starting {workers_per_host * host_count} workers, not {worker_count}:"
            f" {workers_per_host} on each of {host_count} hosts.",
            file=sys.stderr,
        )
    per_host = {key: options[key][: 1 + host_count] for key in PER_HOST_ARGUMENTS if isinstance(options.get(key), list)}
    worker_options = {"nthreads": 1} | options["worker_options"] | {"n_workers": workers_per_host}
    return options | per_host | {"worker_options": worker_options}


def _build_tls_config(security: Security | None) -> dict[str, Any]:
    """Return the certificates of `security`, or their paths, as Dask configuration: the hosts inherit only that."""
    if security is None:
        return {}
    config: dict[str, Any] = {"distributed.comm.require-encryption": True}
    for role in ("client", "scheduler", "worker"):
        files = security.get_tls_config_for_role(role)
        config["distributed.comm.tls.ca-file"] = files["ca_file"]
        config[f"distributed.comm.tls.{role}.cert"] = files["cert"]
        config[f"distributed.comm.tls.{role}.key"] = files["key"]
    return config
