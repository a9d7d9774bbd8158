"""Execution of per-file work in a subprocess, so that a file that crashes a decoder does not kill a worker.

This also distinguishes two failures. Two subprocess crashes mark the input as failed, whereas the death of a worker,
at its walltime for example, marks nothing. Dask's workers are daemonic, so they cannot use `multiprocessing`.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from highband.workflows.cluster.environment import WORKER_ENVIRONMENT
lazy from highband.storage import paths
lazy from highband.storage.audio.recording import DecodeError

type Reply = tuple[Any, Exception | None]  # a call's return value, or the exception that it raised

MAX_ATTEMPTS = 2
PARENT_POLL_INTERVAL_SECONDS = 0.5

_thread_state = threading.local()  # its `subprocess` is reused from call to call


class _SubprocessCrashError(Exception):
    """The subprocess exited without a reply. The message is its signal or exit status."""


class _CallSubprocess:
    """A subprocess that reads pickled calls from standard input, and writes a pickled `Reply` for each."""

    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | WORKER_ENVIRONMENT,
        )
        self._pending_call_count = 0
        self.kill = weakref.finalize(self, _kill_process, self._process)

    def send_call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        """Start `function(*arguments)` without waiting for it. If the subprocess has died, `receive_reply` raises."""
        self._pending_call_count += 1
        call = pickle.dumps((paths.bind_passwords(function), arguments), pickle.HIGHEST_PROTOCOL)
        with suppress(BrokenPipeError):
            self._process.stdin.write(call)
            self._process.stdin.flush()

    def receive_reply(self) -> Reply:
        """Wait for all pending calls, and return the reply to the last."""
        try:
            replies: list[Reply] = [pickle.load(self._process.stdout) for _ in range(self._pending_call_count)]
        except EOFError, pickle.UnpicklingError:
            status = self._process.wait()
            raise _SubprocessCrashError(signal.strsignal(-status) if status < 0 else f"exit status {status}") from None
        self._pending_call_count = 0
        return replies[-1]


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def run_in_subprocess[R](url: str, function: Callable[..., R], *arguments: Any) -> R:
    """Return `function(*arguments)`, run in this thread's subprocess. Two crashes raise `DecodeError` for `url`."""
    for _ in range(MAX_ATTEMPTS):
        child = vars(_thread_state).pop("subprocess", None) or _CallSubprocess()
        try:
            child.send_call(function, arguments)
            value, error = child.receive_reply()
        except _SubprocessCrashError as crash:
            exit_reason = str(crash)
            continue
        except BaseException:  # such as Ctrl-C: the subprocess must not continue to write
            child.kill()
            raise
        _thread_state.subprocess = child
        if error:
            raise error
        result: R = value
        return result
    raise DecodeError(url, f"crashed the process that was reading it, twice ({exit_reason})")


def start_subprocess(function: Callable[..., Any], *arguments: Any) -> None:
    """Replace this thread's subprocess with a new one that imports and calls `function` in the background."""
    stop_subprocess()
    _thread_state.subprocess = _CallSubprocess()
    _thread_state.subprocess.send_call(function, arguments)


def stop_subprocess() -> None:
    """Kill this thread's subprocess, if it has one."""
    if child := vars(_thread_state).pop("subprocess", None):
        child.kill()


def _serve_calls() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's printed output must not corrupt the replies
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(_execute_call(function, arguments), reply_stream, pickle.HIGHEST_PROTOCOL)
            reply_stream.flush()
    os._exit(0)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit this process when `parent_pid` has exited, even in the middle of a long file."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)


def _execute_call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Reply:
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


if __name__ == "__main__":
    _serve_calls()
