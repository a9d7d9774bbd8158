"""Binding of a cluster's ports to loopback, unless its arguments name another host or interface.

Anyone who can reach a Dask port can run code, and Dask binds a port to every interface when it is given no host.
"""

import re
from typing import Any

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787


def bind_local_cluster(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the `arguments` of a `LocalCluster`, with loopback as the host of each address that has none."""
    options = _bind_addresses({"host": None, "dashboard_address": DASHBOARD_PORT} | arguments)
    # Threaded workers would use "inproc", which has no host, so their HTTP servers would bind every interface.
    if _is_inproc(options):
        scheme, separator, _ = str(options["host"]).partition("://")
        options["protocol"] = scheme if separator else ("tls" if options.get("security") else "tcp")
    if options.get("scheduler_kwargs"):
        options["scheduler_kwargs"] = _bind_addresses(options["scheduler_kwargs"])
        if _is_inproc(options["scheduler_kwargs"]):
            options["scheduler_kwargs"]["protocol"] = options["protocol"]
    return options


def bind_remote_dashboard(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the `arguments` of an SSH or batch-queue cluster, with its dashboard on loopback.

    The scheduler's own port is unchanged, because the workers' machines must reach it.
    """
    options = dict(arguments.get("scheduler_options") or {})
    options["dashboard_address"] = _add_default_host(options.get("dashboard_address", DASHBOARD_PORT))
    return arguments | {"scheduler_options": options}


def _is_inproc(options: dict[str, Any]) -> bool:
    return str(options.get("protocol") or "inproc").startswith("inproc")


def _bind_addresses(options: dict[str, Any]) -> dict[str, Any]:
    bound_options = dict(options)
    if "host" in options and not (options.get("interface") or options.get("ip")):
        bound_options["host"] = _add_default_host(options["host"]).removesuffix(":0")
    if "dashboard_address" in options:  # even if it is None: Dask serves HTTP without a dashboard too
        bound_options["dashboard_address"] = _add_default_host(options["dashboard_address"])
    for key in ("worker_dashboard_address", "listen_address"):
        if options.get(key) is not None:
            bound_options[key] = _add_default_host(options[key])
    return bound_options


def _add_default_host(address: Any) -> str:
    """Return `address`, or a comma-separated list of addresses, with loopback wherever only a port is given."""
    if isinstance(address, list):
        return ",".join(map(_add_default_host, address))
    parts = str(address or 0).split(",")
    return ",".join(re.sub(r"^(\w+://)?:?(\d*)$", _format_loopback_address, part.strip()) for part in parts)


def _format_loopback_address(match: re.Match[str]) -> str:
    scheme, port = match.groups("")
    return f"{scheme}{LOOPBACK}:{port or 0}"
