"""A client's calls to the job registry on its scheduler."""

import ipaddress
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import dask.config
from distributed import Client, Scheduler

from highband.pipeline.errors import HighbandError
from highband.workflows.cluster.builds import NOT_INSTALLED, describe_mismatch
from highband.workflows.progress.events import STOP_TOPIC

type StopHandler = Callable[[dict[str, Any]], None]

PRELOAD_MODULE = "highband.workflows.cluster.registry"
PLUGIN_NAME = "highband-jobs"
PROTOCOL_VERSION = 1  # of the events and the registry's methods: builds that share it can use each other's registry
PAGE_NAME = "highband"  # the path of the registry's page on the dashboard
DEFAULT_DASHBOARD_LINK = "{scheme}://{host}:{port}/status"  # Dask's default for `distributed.dashboard.link`

_stop_handlers: WeakKeyDictionary[Client, dict[str, StopHandler]] = WeakKeyDictionary()  # by client and job id


def install_registry(client: Client) -> str:
    """Add the registry to the scheduler of `client`, unless it has one, and return the URL of its page."""

    def run_preload(dask_scheduler: Scheduler) -> bool:  # pickled by value, so it runs with any build
        preload = import_module(PRELOAD_MODULE)
        if is_compatible := getattr(preload.JobRegistry, "protocol_version", None) == PROTOCOL_VERSION:
            preload.dask_setup(dask_scheduler)
        return is_compatible

    build_id = fetch_build_id(client)
    if build_id == NOT_INSTALLED or not client.run_on_scheduler(run_preload):
        raise HighbandError(describe_mismatch("the scheduler", build_id))
    hostname, address, port = call_registry(client, "get_dashboard_address")
    is_loopback = bool(address) and ipaddress.ip_address(address).is_loopback
    if not is_loopback or dask.config.get("distributed.dashboard.link") != DEFAULT_DASHBOARD_LINK:
        return str(client.dashboard_link).removesuffix("status") + PAGE_NAME
    # Dask's link would name the scheduler's own address, at which the dashboard does not listen.
    page_url = f"http://{f'[{address}]' if ':' in address else address}:{port}/{PAGE_NAME}"
    if hostname == socket.gethostname():
        return page_url
    return f"{page_url} (after `ssh -L {port}:{address}:{port} {hostname}`)"


def call_registry(client: Client, method_name: str, *arguments: Any) -> Any:
    """Run the registry's coroutine method `method_name` on the scheduler of `client`, and return its result."""
    return client.run_on_scheduler(_call_method, method_name, *arguments)


def fetch_build_id(client: Client) -> str:
    """Return the id of the highband build that the scheduler of `client` runs, or `NOT_INSTALLED`."""

    def probe_scheduler() -> str:  # a local function is pickled by value, so it runs even without highband
        try:
            from highband.workflows.cluster.builds import compute_build_id
        except ImportError:
            return NOT_INSTALLED
        return compute_build_id()

    return str(client.run_on_scheduler(probe_scheduler))


@contextmanager
def subscribe_to_stop_messages(client: Client, job_id: str, handler: StopHandler) -> Iterator[None]:
    """Within the block, call `handler` on the client's own thread with each `STOP_TOPIC` message for `job_id`.

    A client has one handler for each topic, but may serve several jobs at once.
    """
    handlers = _stop_handlers.setdefault(client, {})

    def dispatch_message(event: tuple[float, dict[str, Any]]) -> None:
        _, message = event
        if job_handler := handlers.get(message["job"]):
            job_handler(message)

    handlers[job_id] = handler
    client.subscribe_topic(STOP_TOPIC, dispatch_message)
    try:
        yield
    finally:
        del handlers[job_id]


async def _call_method(method_name: str, *arguments: Any, dask_scheduler: Scheduler) -> Any:
    return await getattr(dask_scheduler.plugins[PLUGIN_NAME], method_name)(*arguments)
