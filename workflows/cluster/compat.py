"""Every use of a private or undocumented API of Dask, asyncio, tornado or `multiprocessing` in this layer.

Each function says why no public API replaces it, and has a test that fails if the library changes. Imports are lazy,
because the command line loads this module before it knows whether it needs Dask.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary
lazy import asyncio
lazy import math
lazy import socket
lazy import ssl

lazy from distributed import Adaptive, Future, Scheduler, SpecCluster
lazy from distributed.comm import parse_address, parse_host_port
lazy from distributed.core import Status
lazy from distributed.dashboard.scheduler import connect as connect_dashboard
lazy from distributed.dashboard.scheduler import template_variables
lazy from tornado.iostream import SSLIOStream
lazy from tornado.web import Application, RequestHandler

_menu_page_names: WeakKeyDictionary[Scheduler, list[str]] = WeakKeyDictionary()


# Connections, tasks and plugins


def wait_for_handshake(address: str, timeout_seconds: float) -> None:
    """Raise `TimeoutError` if the plain TCP `address` is silent for `timeout_seconds`. `Client` reports other errors.

    A scheduler sends its handshake as soon as it accepts a connection. `Client` applies its timeout only to the
    connection, so it would wait forever on a dashboard's port or a blocked scheduler.
    """
    scheme, location = parse_address(address)
    if scheme == "tcp":
        with suppress(ConnectionError), socket.create_connection(parse_host_port(location), timeout_seconds) as peer:
            peer.recv(1)


def retry_future(future: Future) -> None:
    """Make the scheduler run the tasks of the failed `future` again, and mark it as pending.

    `Future.retry` raises `KeyError` for a retried dependency that has no future, possibly before resetting `future`.
    """
    future.client.futures[future.key].retry()
    with suppress(KeyError):
        future.retry()


def reassign_unrunnable_tasks(scheduler: Scheduler, get_addresses: Callable[[dict[str, Any]], list[str]]) -> None:
    """Restrict each task that has no worker to ``get_addresses(annotations)``, unless that is empty, and schedule it.

    Dask reconsiders such a task only when a worker joins.
    """
    addresses_by_key = {task.key: get_addresses(task.annotations or {}) for task in scheduler.unrunnable}
    restrictions: Any = {key: addresses for key, addresses in addresses_by_key.items() if addresses}
    scheduler.set_restrictions(restrictions)
    scheduler.transitions(dict.fromkeys(restrictions, "processing"), stimulus_id="reassign")


def set_joining_worker_plugin(scheduler: Scheduler, name: str, pickled_plugin: bytes) -> None:
    """Make each worker that joins `scheduler` from now on set up `pickled_plugin` before its first task.

    `Client.register_plugin` would also set it up on the connected workers, and wait for all of them.
    """
    scheduler.worker_plugins[name] = pickled_plugin


def remove_joining_worker_plugin(scheduler: Scheduler, name: str) -> None:
    """Undo `set_joining_worker_plugin`, if `scheduler` has a plugin called `name`."""
    scheduler.worker_plugins.pop(name, None)


# The dashboard. Dask's public way to add a route is a setting that a scheduler reads only when it starts.


def get_http_address(scheduler: Scheduler) -> tuple[str, int]:
    """Return the host and port that the dashboard of `scheduler` is bound to. Dask publishes only the port."""
    return scheduler.http_server.address, scheduler.http_server.port


def add_dashboard_page(
    scheduler: Scheduler, name: str, handler_class: type[RequestHandler], handler_arguments: dict[str, Any]
) -> None:
    """Serve ``/name`` from a running `scheduler`, and list it first under "More" in the dashboard's menu."""
    scheduler.http_application.add_handlers(r".*", [(f"/{name}", handler_class, handler_arguments)])
    _menu_page_names.setdefault(scheduler, []).append(name)
    if "distributed.dashboard.scheduler" in sys.modules:  # otherwise there is no menu, and Bokeh is not imported
        _update_menu(scheduler)


def defer_dashboard(scheduler: Scheduler) -> None:
    """Start the Bokeh pages of `scheduler` at their first request: importing Bokeh takes longer than a short job."""

    class DashboardLoader(Application):
        is_loaded = False

        def find_handler(self, request: Any, **options: Any) -> Any:
            """Match nothing, so that routing continues to the pages, which are added after this application."""
            if not self.is_loaded:
                self.is_loaded = True
                connect_dashboard(scheduler.http_application, scheduler.http_server, scheduler)
                _update_menu(scheduler)
            return None

    scheduler.http_application.add_application(DashboardLoader())


def _update_menu(scheduler: Scheduler) -> None:
    menu = template_variables(scheduler)["plots"]  # memoized: the templates read this same list
    entries = [{"url": name, "name": name} for name in _menu_page_names.get(scheduler, [])]
    menu[:0] = [entry for entry in entries if entry not in menu]


# Batch queues


def subclass_job_with_status(job_class: Any) -> Any:
    """Return a subclass of dask-jobqueue's `job_class` whose `close` sets its status.

    `SpecCluster` asserts that status as it closes, and the `AssertionError` would hide why a submission failed.
    """

    class QueueJob(job_class):
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed

    return QueueJob


def get_workers_per_job(cluster: SpecCluster) -> int:
    """Return the number of worker processes in each queue job of `cluster`."""
    return len(cluster.new_spec.get("group", [""]))


async def submit_jobs(cluster: SpecCluster, job_count: int) -> None:
    """Submit `job_count` queue jobs, and raise if the queue rejects one. `scale` would only log the rejection."""
    for _ in range(job_count):
        cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster


async def replace_job(cluster: SpecCluster, job_name: str) -> None:
    """Cancel the queue job `job_name` and submit another, unless `cluster` is closing or has released that job.

    `scale` cannot choose which job to cancel.
    """
    if cluster.status == Status.running and job_name in cluster.worker_spec:
        cluster.worker_spec.update(cluster.new_worker_spec())  # first, so that the new job gets another name
        await cluster.scale_down([job_name])


def subclass_adaptive_for_jobs(workers_per_job: int) -> type[Adaptive]:
    """Return an `Adaptive` class that rounds its target up to a multiple of `workers_per_job`.

    Dask would cancel a pending job to remove its surplus workers. The documented `target` hook is not enough, because
    `minimum` is applied after it.
    """

    class JobAdaptive(Adaptive):
        async def safe_target(self) -> int:
            return math.ceil(await super().safe_target() / workers_per_job) * workers_per_job

    return JobAdaptive


# asyncio, tornado and multiprocessing


@contextmanager
def suspend_running_loop() -> Iterator[None]:
    """Hide this thread's running event loop and task, if any, so that another loop can run within the block.

    The public alternative is a second thread, which Ctrl-C could stop only at its next ``await``.
    """
    loop = asyncio._get_running_loop()
    task = asyncio.current_task(loop) if loop else None
    if loop and task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if loop and task:
            asyncio._enter_task(loop, task)


@cache
def patch_tls_streams() -> None:
    """Make every TLS stream of this process clear OpenSSL's error queue when it closes, as a failed stream does.

    A write to a dead peer leaves its error in the thread's queue, which CPython does not clear (python/cpython issue
    148594). Every other connection of that thread then reads the error as its own, so the death of one worker would
    disconnect a scheduler from its other workers and its clients.
    """
    close_fd = SSLIOStream.close_fd
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def close_and_clear(stream: SSLIOStream) -> None:
        close_fd(stream)
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)  # a new connection clears the queue

    SSLIOStream.close_fd = close_and_clear  # type: ignore[assignment]


def kill_fork_server() -> None:
    """Kill the fork server of `multiprocessing`, if it is running. There is no public way to stop it."""
    module: Any = sys.modules.get("multiprocessing.forkserver")
    if module and (pid := module._forkserver._forkserver_pid):
        os.kill(pid, signal.SIGKILL)  # `_stop` alone would wait for its imports to finish
        module._forkserver._stop()
