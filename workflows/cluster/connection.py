"""Creation of a connected client from a cluster file or a scheduler's address."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from distributed import Client, Security

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.workflows.cluster import approval, compat, prefork
from highband.workflows.cluster.config import LOCAL_CLUSTER, ClusterConfig
lazy from highband.workflows.cluster.launch import start_cluster

CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect(cluster: paths.Location | None = None, workers: int | None = None) -> Iterator[Client]:
    """Start or join a Dask cluster, as a context manager. A cluster that it starts is closed on exit.

    Parameters
    ----------
    cluster : str or path-like, optional
        A cluster file, or a scheduler's address. The default is ``./cluster.yaml``, or else a local cluster.
    workers : int, optional
        The number of workers to start, which overrides the cluster file's. An external scheduler ignores it.

    Yields
    ------
    distributed.Client
        A client to pass as any command's `client`. It is not made Dask's default client.

    Raises
    ------
    HighbandError
        If the cluster file is invalid or needs approval, or the cluster cannot be started or reached.
    """
    if workers is not None and workers < 1:
        raise HighbandError(f"`workers` must be at least 1, got {workers}")
    config = approval.select_cluster_config(cluster)
    settings = config.settings
    if not settings.is_external:
        if settings.cluster_class == LOCAL_CLUSTER:
            prefork.start_fork_server()  # now, so that its import of Dask overlaps this process's
        security = _load_security(config)
        with (
            start_cluster(settings, workers, security) as new_cluster,
            _create_client(security, address=new_cluster) as client,
        ):
            yield client
        return
    if workers or settings.workers or settings.adapt or settings.arguments:
        print("The scheduler is already running, so it keeps the workers that it has.", file=sys.stderr)
    with connect_to_scheduler(config) as client:
        yield client


def connect_to_scheduler(config: ClusterConfig) -> Client:
    """Return a client of the external scheduler that `config` names."""
    settings = config.settings
    if settings.scheduler_file is None:
        return _create_client(_load_security(config), address=settings.address)
    scheduler_file = config.resolve_path(settings.scheduler_file)
    if not os.path.isfile(scheduler_file):
        raise HighbandError(f"{scheduler_file}: no such scheduler file: start the scheduler")
    return _create_client(_load_security(config), scheduler_file=scheduler_file)


def _create_client(security: Security | None, **target: Any) -> Client:
    """Return a client of `target`, which is one `address` or `scheduler_file` argument of `Client`."""
    (location,) = target.values()
    try:
        if isinstance(address := target.get("address"), str):
            compat.wait_for_handshake(address, CONNECT_TIMEOUT_SECONDS)
        return Client(**target, security=security, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except TimeoutError as error:
        raise HighbandError(
            f"no scheduler answers at {location} within {CONNECT_TIMEOUT_SECONDS} s: check that it is running, that"
            " this is not its dashboard's port, and whether it needs a tls:// address"
        ) from error
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise HighbandError(f"cannot connect to a scheduler at {location}: {error}") from error


def _load_security(config: ClusterConfig) -> Security | None:
    """Return the TLS credentials of `config`, which the client, scheduler and workers share, or None without `tls`."""
    tls = config.settings.tls
    if tls is None:
        return None
    ca_file, cert_file, key_file = map(config.resolve_path, (tls.ca_file, tls.cert, tls.key or tls.cert))
    for path in (ca_file, cert_file, key_file):
        if not os.path.isfile(path):
            raise HighbandError(f"{path}: no such TLS file")
    role_files = {}
    for role in ("client", "scheduler", "worker"):
        role_files[f"tls_{role}_cert"] = cert_file
        role_files[f"tls_{role}_key"] = key_file
    return Security(require_encryption=True, tls_ca_file=ca_file, **role_files)
