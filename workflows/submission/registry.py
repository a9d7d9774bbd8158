"""The scheduler plugin that keeps each job's state for `status` and the dashboard, and runs submitted workflows."""

import asyncio
import pickle
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from distributed import Scheduler, SchedulerPlugin

from highband.workflows.cluster import compat
from highband.workflows.cluster.scheduler import PAGE_NAME, PLUGIN_NAME, PROTOCOL_VERSION
from highband.workflows.progress.events import STOP_TOPIC, TOPIC, Event, FileFailed, FinalStatus, JobEnded
from highband.workflows.progress.state import JobState
from highband.workflows.submission.dashboard import JobsPageHandler

RUNNER_MODULE = "highband.workflows.submission.runner"
MAX_ENDED_JOBS = 200
CANCEL_TIMEOUT_SECONDS = 5.0  # between a runner's SIGTERM and its SIGKILL
RUNNER_POLL_SECONDS = 0.1


class Submission(NamedTuple):
    """What the runner of a submitted job reads from its standard input. `tls` holds the arguments of `Security`."""

    job_id: str
    pickled_loader: bytes  # of a function that returns the plan, and restores the passwords of its URLs
    scheduler_address: str
    tls: dict[str, Any]


class JobRegistry(SchedulerPlugin):
    """The jobs of one scheduler, built from the events that their clients log. Clients call its coroutine methods."""

    name = PLUGIN_NAME
    protocol_version = PROTOCOL_VERSION

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._states: dict[str, JobState] = {}  # these five are by job id
        self._failures: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._client_ids: dict[str, str] = {}
        self._runners: dict[str, subprocess.Popen[bytes]] = {}
        self._supervisors: dict[str, asyncio.Task[None]] = {}
        compat.patch_tls_streams()
        handler_arguments = {"get_states": self._get_states, "failures": self._failures}
        compat.add_dashboard_page(scheduler, PAGE_NAME, JobsPageHandler, handler_arguments)

    def log_event(self, topic: str, msg: Any) -> None:
        """Apply the events that a job's `Reporter` has sent."""
        if topic != TOPIC:
            return
        for event in msgspec.convert(msg["events"], list[Event]):
            self._get_or_create_state(event.job).apply(event)
            self._client_ids[event.job] = msg["client"]
            if isinstance(event, FileFailed):
                self._failures[event.job][event.file] = event.error_message
            elif isinstance(event, JobEnded):
                self._release_job(event.job)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        """Mark the unfinished jobs of the disconnected `client` as lost."""
        for job_id in [job_id for job_id, client_id in self._client_ids.items() if client_id == client]:
            self._end_job(job_id, "lost", "its client has disconnected: the same command resumes it")

    async def before_close(self) -> None:
        """Terminate the runners."""
        for runner in self._runners.values():
            runner.terminate()

    async def encode_states(self, job_id: str | None) -> bytes:
        """Return the state of the job `job_id` or, if there is no such job, of every job.

        The format is MessagePack, since JSON has no NaN, which a diverged training's curve holds.
        """
        states = self._get_states()
        return msgspec.msgpack.encode([states[job_id]] if job_id in states else list(states.values()))

    async def get_dashboard_address(self) -> tuple[str, str, int]:
        """Return the machine's hostname, and the address and port at which its dashboard listens."""
        return socket.gethostname(), *compat.get_http_address(self._scheduler)

    async def check_new_workers(self, job_id: str, pickled_plugin: bytes) -> None:
        """Make each worker that joins during the job `job_id` set up `pickled_plugin`."""
        compat.set_joining_worker_plugin(self._scheduler, _format_plugin_name(job_id), pickled_plugin)

    async def launch_job(self, job_id: str, title: str, pickled_loader: bytes) -> None:
        """Run a workflow in a subprocess. As a task it could not be stopped, and would die at a worker's walltime."""
        security: Any = self._scheduler.security
        credentials = {  # the runner authenticates with the scheduler's own certificate
            "tls_ca_file": security.tls_ca_file,
            "tls_client_cert": security.tls_scheduler_cert,
            "tls_client_key": security.tls_scheduler_key,
        }
        self._runners[job_id] = subprocess.Popen([sys.executable, "-P", "-m", RUNNER_MODULE], stdin=subprocess.PIPE)
        self._get_or_create_state(job_id).title = title
        submission = Submission(job_id, pickled_loader, self._scheduler.address, credentials)
        self._supervisors[job_id] = asyncio.create_task(self._supervise_runner(submission))

    async def cancel_job(self, job_id: str) -> None:
        """Stop the job `job_id`. A submitted one has released its locks by the time this returns."""
        self._end_job(job_id, "cancelled")
        self._scheduler.log_event(STOP_TOPIC, {"job": job_id})
        if runner := self._runners.get(job_id):
            runner.terminate()
            asyncio.get_running_loop().call_later(CANCEL_TIMEOUT_SECONDS, runner.kill)
            await asyncio.shield(self._supervisors[job_id])

    async def _supervise_runner(self, submission: Submission) -> None:
        """Send `submission` to its runner, and wait for its exit. The pipe stays open while the scheduler lives."""
        job_id = submission.job_id
        runner = self._runners[job_id]
        assert runner.stdin is not None
        with suppress(BrokenPipeError), runner.stdin:
            await asyncio.to_thread(runner.stdin.write, pickle.dumps(submission))
            await asyncio.to_thread(runner.stdin.flush)
            while runner.poll() is None:
                await asyncio.sleep(RUNNER_POLL_SECONDS)
        del self._runners[job_id]
        del self._supervisors[job_id]
        self._end_job(job_id, "failed", f"its process exited with status {runner.wait()}: see the scheduler's log")

    def _get_states(self) -> dict[str, JobState]:
        """Return each job's current state by id, oldest first."""
        for state in self._states.values():
            if not state.has_ended:
                state.waiting = not self._scheduler.workers
                state.updated = time.time()
        return self._states

    def _get_or_create_state(self, job_id: str) -> JobState:
        """Return the state of `job_id`. Creating one evicts the oldest ended jobs beyond `MAX_ENDED_JOBS`."""
        if job_id not in self._states:
            ended_ids = [state.id for state in self._states.values() if state.has_ended]
            for evicted_id in ended_ids[:-MAX_ENDED_JOBS]:
                del self._states[evicted_id]
                self._failures.pop(evicted_id, None)
            self._states[job_id] = JobState(job_id)
        return self._states[job_id]

    def _end_job(self, job_id: str, status: FinalStatus, message: str = "") -> None:
        if job_id in self._states:
            self._states[job_id].apply(JobEnded(time=time.time(), status=status, message=message))
        self._release_job(job_id)

    def _release_job(self, job_id: str) -> None:
        self._client_ids.pop(job_id, None)
        compat.remove_joining_worker_plugin(self._scheduler, _format_plugin_name(job_id))


def _format_plugin_name(job_id: str) -> str:
    return f"highband-check-{job_id}"
