"""A cluster of pods, managed by Dask's Kubernetes operator."""

import copy
import getpass
import inspect
import os
import secrets
from typing import Any

lazy from dask_kubernetes.operator import make_cluster_spec

from highband.storage import config, paths

DEFAULT_NAME = "highband"
MAX_PREFIX_LENGTH = 44  # a service's name has at most 63 characters, including our suffix and "-scheduler"
WORKER_COMMAND = ["dask", "worker", "--nthreads", "1"]
SCHEDULER_COMMAND = ["dask", "scheduler", "--preload", "highband.workflows.cluster.registry"]


def build_cluster_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the `arguments` of a `KubeCluster`, with a ``DaskCluster`` resource whose name is unique to this call.

    `KubeCluster` joins an existing cluster of the same name, and the first client to exit deletes it. With
    ``shutdown_on_close: false`` the cluster is meant to be shared, and its name gets no suffix.
    """
    resource = copy.deepcopy(arguments.get("custom_cluster_spec")) or _build_default_resource(arguments)
    if isinstance(resource, str):
        resource = config.read_yaml(paths.make_absolute(resource))
    # `KubeCluster` expands these placeholders too, but only in its own copy of the name.
    name = resource["metadata"]["name"].format_map({**os.environ, "user": getpass.getuser(), "uuid": _create_suffix()})
    if arguments.get("shutdown_on_close", True):
        name = f"{name[:MAX_PREFIX_LENGTH]}-{_create_suffix()}"
    resource["metadata"]["name"] = name
    resource["spec"]["scheduler"]["service"].setdefault("selector", {})["dask.org/cluster-name"] = name
    return arguments | {"name": name, "custom_cluster_spec": resource}


def _create_suffix() -> str:
    return secrets.token_hex(4)


def _build_default_resource(arguments: dict[str, Any]) -> Any:
    """Return the operator's default resource for `arguments`, with commands that exist.

    The operator's pods would run ``dask-scheduler`` and ``dask-worker``, which Dask no longer installs.
    """
    if "security" in arguments:
        raise ValueError("`tls` needs a `custom_cluster_spec` that gives the pods their certificates")
    if "image" not in arguments:
        raise ValueError("`arguments` must name an `image` that contains highband")
    parameters = inspect.signature(make_cluster_spec).parameters
    overrides = {key: value for key, value in arguments.items() if key in parameters}
    resource = make_cluster_spec(**{"name": DEFAULT_NAME, "n_workers": 1, "worker_command": WORKER_COMMAND} | overrides)
    (container,) = resource["spec"]["scheduler"]["spec"]["containers"]
    container["args"] = [*SCHEDULER_COMMAND, *container["args"][1:]]
    return resource
