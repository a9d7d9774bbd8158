"""Fast start-up of a local cluster: a fork server imports the workers' modules while the command imports its own.

The fork server of `multiprocessing` is a new interpreter, so it has none of the caller's threads, and no JAX. Each
worker is a fork of it, which starts at once and shares the modules' memory. A program has only one fork server, so
only the command line enables this. From Python, and outside Linux, Dask spawns its workers as usual.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
lazy from multiprocessing import forkserver

from highband.workflows.cluster import compat
from highband.workflows.cluster.environment import WORKER_ENVIRONMENT

WORKER_MODULE = "highband.workflows.cluster.workers"  # imports Dask

_preload_modules: list[str] = []  # empty unless the fork server is enabled


@contextmanager
def enable_fork_server(task_module: str) -> Iterator[None]:
    """Return a context in which a local cluster's workers are forked from a server that has imported `task_module`."""
    if sys.platform == "linux":  # on macOS, system libraries that NumPy loads do not survive a fork
        _preload_modules.extend([WORKER_MODULE, task_module])
    try:
        yield
    finally:
        _preload_modules.clear()
        compat.kill_fork_server()  # it may still be importing, and holds the command's output pipes open


def start_fork_server() -> dict[str, str]:
    """Start the fork server, if it is enabled and not running. Return the Dask configuration that selects it."""
    if not _preload_modules:
        return {}
    os.environ.update(WORKER_ENVIRONMENT)
    forkserver.set_forkserver_preload(list(_preload_modules))
    # The server and the workers inherit this mask, so only the command handles Ctrl-C.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    return {"distributed.worker.multiprocessing-method": "forkserver"}
