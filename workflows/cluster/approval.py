"""Approval of a `cluster.yaml` in the working directory, which may be untrusted: part of a download, for example.

A cluster file can run commands (`preload`, `env`, a batch script's prologue), open ports, and send the user's work
to any address. So one that the user did not name may only size a local cluster, until the user approves it.
"""

import os
from pathlib import Path
from typing import Any

import msgspec

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.checksums import compute_checksum
from highband.workflows.cluster.config import (
    DEFAULT_CLUSTER_FILE,
    LOCAL_CLUSTER,
    ClusterConfig,
    ClusterSettings,
    load_cluster_config,
)
from highband.workflows.cluster.options import ApproveOptions
from highband.workflows.options import accept_options

SAFE_ARGUMENTS = {"n_workers", "threads_per_worker", "memory_limit", "processes"}
MAX_SAFE_THREADS_PER_CORE = 4


@accept_options(ApproveOptions)
def approve(options: ApproveOptions) -> dict[str, Any]:
    """Allow commands that run in a cluster file's directory to use it, until its settings change or it moves.

    Returns
    -------
    dict
        The `file`, its non-empty `settings`, and the path of the approval's `record`. Deleting that revokes it.
    """
    config = load_cluster_config(options.file)
    if config.file is None:
        raise HighbandError(f"{options.file}: is an address, which needs no approval: pass it to --cluster")
    record_path = _get_record_path(config)
    record_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    record_path.write_bytes(os.fsencode(config.file) + b"\n")
    settings = {key: value for key, value in msgspec.to_builtins(config.settings).items() if value}
    return {"file": config.file, "settings": settings, "record": str(record_path)}


def select_cluster_config(cluster: paths.Location | None) -> ClusterConfig:
    """Return the configuration for `cluster`; if that is None, for `./cluster.yaml`, which must be safe or approved."""
    if cluster is not None:
        return load_cluster_config(cluster)
    if not os.path.lexists(DEFAULT_CLUSTER_FILE):
        return ClusterConfig(ClusterSettings())
    config = load_cluster_config(DEFAULT_CLUSTER_FILE)
    unsafe_setting = _find_unsafe_setting(config.settings)
    if unsafe_setting and not _get_record_path(config).exists():
        raise HighbandError(
            f"{config.file}: sets {unsafe_setting}, and its current settings are not approved:"
            f" read it, then run `highband approve` here, or pass --cluster {DEFAULT_CLUSTER_FILE}"
        )
    return config


def is_default_cluster() -> bool:
    """Return whether `./cluster.yaml` is absent, or specifies only the default local cluster."""
    return select_cluster_config(None).settings in (ClusterSettings(), ClusterSettings(class_name=LOCAL_CLUSTER))


def _find_unsafe_setting(settings: ClusterSettings) -> str | None:
    """Return a description of the first of `settings` that does more than size a local cluster, or None."""
    for key in ("address", "scheduler_file", "tls"):
        if getattr(settings, key) is not None:
            return f"`{key}`"
    if settings.cluster_class != LOCAL_CLUSTER:
        return f"`class: {settings.cluster_class}`"
    if unsafe_arguments := settings.arguments.keys() - SAFE_ARGUMENTS:
        return f"`arguments.{min(unsafe_arguments)}`"
    core_count = os.process_cpu_count() or 1
    worker_count = settings.arguments.get("n_workers") or core_count
    threads_per_worker = settings.arguments.get("threads_per_worker") or 1
    if not all(isinstance(count, int) and count > 0 for count in (worker_count, threads_per_worker)):
        return "`n_workers` or `threads_per_worker` to a value that is not a positive integer"
    if settings.adapt:
        worker_count = max(worker_count, settings.adapt.maximum)
    if worker_count * threads_per_worker > MAX_SAFE_THREADS_PER_CORE * core_count:
        return f"{worker_count * threads_per_worker:,} threads for {core_count} cores"
    return None


def _get_record_path(config: ClusterConfig) -> Path:
    """Return the path of the file whose existence approves the settings of `config` in its directory."""
    directory = paths.resolve_links(config.resolve_path("."))
    checksum = compute_checksum([ascii((directory, msgspec.to_builtins(config.settings))).encode()], "sha256")
    xdg_home = os.environ.get("XDG_CONFIG_HOME", "")
    config_home = Path(xdg_home) if os.path.isabs(xdg_home) else Path.home() / ".config"
    return config_home / "highband" / "approved" / checksum
