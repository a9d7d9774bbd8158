"""Checks that every worker, however late it joins, has the client's code and can access a job's files."""

import asyncio
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import cloudpickle
import threadpoolctl
from distributed import Client, Worker, WorkerPlugin

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.workflows.cluster import compat, scheduler
from highband.workflows.cluster.builds import NOT_INSTALLED, compute_build_id, describe_mismatch
from highband.workflows.cluster.environment import SINGLE_THREAD_ENVIRONMENT
from highband.workflows.progress.events import STOP_TOPIC

# A worker's `build` id, and under `missing` an error message for each URL that it cannot access.
type ProbeResult = dict[str, Any]

REJECTED_WORKER_DELAY_SECONDS = 10.0  # a worker that fails the check starts no task while the job cancels its own

_thread_limits_lock = threading.Lock()
_thread_limits = ExitStack()  # closing it restores the thread counts of a client's process
_client_context_count = 0  # of the `restore_thread_limits` contexts that are open in this process


def enforce_worker_checks(client: Client, job_id: str, urls: Sequence[str]) -> None:
    """Run `check_workers` now, and the same check on each worker that joins during the job `job_id`."""
    plugin = _build_check_plugin(job_id, _build_probe(list(urls)), compute_build_id())
    scheduler.call_registry(client, "check_new_workers", job_id, cloudpickle.dumps(plugin))
    check_workers(client, urls)


def check_workers(client: Client, urls: Sequence[str]) -> None:
    """Raise `HighbandError` unless every connected worker has this build of highband and can access `urls`."""
    with restore_thread_limits():
        results = client.run(_build_probe(list(urls)), on_error="return")
    for address, result in results.items():
        if isinstance(result, OSError):  # the worker has just died; its replacement is checked when it joins
            continue
        if isinstance(result, BaseException):
            raise HighbandError(f"cannot check worker {address}: {result}")
        if error_message := describe_failed_check(address, result):
            raise HighbandError(error_message)


def describe_failed_check(worker_address: str, result: ProbeResult) -> str | None:
    """Return the error message for a failed check, or None. A URL that the client cannot access either is ignored."""
    if error_message := describe_mismatch(f"worker {worker_address}", result["build"]):
        return error_message
    for url, access_error in result["missing"].items():
        if not paths.find_unreachable([url]):
            return f"worker {worker_address} cannot reach {access_error}: use storage that every machine shares"
    return None


@contextmanager
def restore_thread_limits() -> Iterator[None]:
    """Return a context that restores this process's BLAS thread counts, if workers inside the process limit them.

    Jobs may overlap, so the counts are restored when the last such context ends.
    """
    global _client_context_count
    with _thread_limits_lock:
        _client_context_count += 1
    try:
        yield
    finally:
        with _thread_limits_lock:
            _client_context_count -= 1
            if _client_context_count == 0:
                _thread_limits.close()


def initialize_worker(urls: list[str]) -> ProbeResult:
    """Prepare the calling worker for tasks, and return its build id and the `urls` that it cannot access."""
    _limit_threads()
    compat.patch_tls_streams()
    missing = {url: access_error for url in urls if (access_error := paths.find_unreachable([url]))}
    return {"build": compute_build_id(), "missing": missing}


def _limit_threads() -> None:
    """Limit numerical libraries to one thread, since the workers' own threads already occupy every core."""
    with _thread_limits_lock:
        if _client_context_count:
            # This is a client's process. An environment variable would permanently limit any library loaded later,
            # so load SciPy's BLAS now and limit it reversibly.
            import_module("scipy.linalg")
            limiter = _call_in_new_thread(lambda: threadpoolctl.threadpool_limits(1))
            _thread_limits.callback(_call_in_new_thread, limiter.restore_original_limits)
        else:
            os.environ.update(SINGLE_THREAD_ENVIRONMENT)
            threadpoolctl.threadpool_limits(1)


def _call_in_new_thread[R](function: Callable[[], R]) -> R:
    """Return `function()`. While a thread that has set OpenBLAS's limit is alive, threadpoolctl ignores all others."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def _build_probe(urls: list[str]) -> Callable[[], ProbeResult]:
    """Return a function that calls `initialize_worker`. It is pickled by value, so it runs even without highband."""
    pickled_call = pickle.dumps(partial(paths.bind_passwords(initialize_worker), urls))

    def probe_worker() -> dict[str, Any]:
        try:
            call: Callable[[], dict[str, Any]] = pickle.loads(pickled_call)
        except ImportError, AttributeError:
            return {"build": NOT_INSTALLED, "missing": {}}
        return call()

    return probe_worker


def _build_check_plugin(job_id: str, probe_worker: Callable[[], ProbeResult], expected_build_id: str) -> WorkerPlugin:
    """Return a plugin, pickled by value, that calls `probe_worker` on a joining worker and reports a failure."""

    class WorkerCheckPlugin(WorkerPlugin):
        async def setup(self, worker: Worker) -> None:
            result = await asyncio.to_thread(probe_worker)
            if result != {"build": expected_build_id, "missing": {}}:
                worker.log_event(STOP_TOPIC, {"job": job_id, "worker": worker.address, "findings": result})
                await asyncio.sleep(REJECTED_WORKER_DELAY_SECONDS)

    return WorkerCheckPlugin()
