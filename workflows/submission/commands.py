"""`submit`, `status` and `cancel`: jobs that an external scheduler keeps after the client has exited."""

import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import msgspec
lazy from distributed import Client

from highband.pipeline.errors import HighbandError
from highband.storage import config, paths
from highband.workflows.cluster import approval, builds, connection
from highband.workflows.execution.connection import (
    NO_WORKERS_MESSAGE,
    ClientLike,
    open_client,
    translate_scheduler_errors,
    validate_client,
)
from highband.workflows.execution.job import create_job_id
from highband.workflows.options import accept_options
from highband.workflows.progress.state import JobState
from highband.workflows.progress.terminal import Terminal
from highband.workflows.submission.options import CancelOptions, StatusOptions, SubmitOptions
lazy from highband.workflows.cluster import scheduler, workers
lazy from highband.workflows.runs.directory import RunDirectory
lazy from highband.workflows.runs.plans import load_plan

FOLLOW_INTERVAL_SECONDS = 0.5
NO_SCHEDULER_MESSAGE = (
    "this needs a scheduler that outlives the command: start `dask scheduler --host 127.0.0.1 --dashboard-address"
    " 127.0.0.1:8787 --preload highband.workflows.cluster.registry` and `dask worker 127.0.0.1:8786 --host 127.0.0.1"
    " --dashboard-address 127.0.0.1:0`, then add `--cluster 127.0.0.1:8786`"
)


@accept_options(SubmitOptions)
def submit(options: SubmitOptions, client: ClientLike) -> str:
    """Submit a workflow file to an external scheduler. Whatever `run` would reject before any work is rejected now.

    Returns
    -------
    str
        The job's id, which `status` and `cancel` take.
    """
    return submit_workflow(options, client)["job"]


def submit_workflow(options: SubmitOptions, client: ClientLike = None) -> dict[str, str]:
    """Run `submit`, and return what ``--json`` prints: the ``job``'s id, and the URL of the dashboard's ``page``."""
    plan = load_plan(options.workflow, options.overrides)
    RunDirectory(plan).check_outputs()
    job_id = create_job_id()
    with _connect_to_scheduler(client, options.cluster) as connected:
        if connected.cluster is not None:
            raise HighbandError(NO_SCHEDULER_MESSAGE)
        if mismatch := builds.describe_mismatch("the scheduler", scheduler.fetch_build_id(connected)):
            raise HighbandError(mismatch)
        page_url = scheduler.install_registry(connected)
        workers.check_workers(connected, plan.inputs)
        if missing := connected.run_on_scheduler(paths.bind_passwords(paths.find_unreachable), plan.inputs):
            raise HighbandError(f"the scheduler cannot reach {missing}: use storage that every machine shares")
        plan_loader = partial(paths.bind_passwords(pickle.loads), pickle.dumps(plan))
        scheduler.call_registry(connected, "launch_job", job_id, plan.title, pickle.dumps(plan_loader))
        print(f"Dashboard: {page_url}", file=sys.stderr)
        if not connected.nthreads():
            print(NO_WORKERS_MESSAGE, file=sys.stderr)
    return {"job": job_id, "page": page_url}


@accept_options(StatusOptions)
def status(options: StatusOptions, client: ClientLike) -> list[dict[str, Any]]:
    """Get the state of one job, or of every job that the scheduler knows.

    Returns
    -------
    list of dict
        Each job's state, oldest first: its ``id``, ``title``, ``status``, ``steps``, ``stages`` and ``failures``.
    """
    with _connect_to_scheduler(client, options.cluster) as connected:
        scheduler.install_registry(connected)
        states = _fetch_states(connected, options.job)
        running_ids = [state.id for state in states if not state.has_ended]
        if options.follow and running_ids:
            states = [_follow_job(connected, job_id) for job_id in running_ids]
        return [msgspec.to_builtins(state) for state in states]


@accept_options(CancelOptions)
def cancel(options: CancelOptions, client: ClientLike) -> dict[str, Any]:
    """Stop a job. Its finished files and checkpoints stay, so running it again resumes it.

    Returns
    -------
    dict
        The job's state, as `status` gives it.
    """
    with _connect_to_scheduler(client, options.cluster) as connected:
        scheduler.install_registry(connected)
        if not _fetch_states(connected, options.job)[0].has_ended:
            scheduler.call_registry(connected, "cancel_job", options.job)
        return dict(msgspec.to_builtins(_fetch_states(connected, options.job)[0]))


@contextmanager
def _connect_to_scheduler(client: ClientLike, cluster: str | None) -> Iterator[Client]:
    """Yield `client`, or else a client of the external scheduler that `cluster` describes. None is ever started."""
    validate_client(client, cluster)
    with open_client(client or partial(_join_cluster, cluster)) as connected, translate_scheduler_errors():
        yield connected


def _join_cluster(cluster: str | None) -> Client:
    cluster_config = approval.select_cluster_config(cluster)
    if not cluster_config.settings.is_external:
        raise HighbandError(NO_SCHEDULER_MESSAGE)
    return connection.connect_to_scheduler(cluster_config)


def _fetch_states(client: Client, job_id: str | None) -> list[JobState]:
    """Return the state of the job `job_id`, or of every job if that is None."""
    encoded = scheduler.call_registry(client, "encode_states", job_id)
    states = {state.id: state for state in msgspec.msgpack.decode(encoded, type=list[JobState])}
    if job_id is None:
        return list(states.values())
    if job_id not in states:
        hint = config.suggest_choice(job_id, states) if states else "it has none"
        raise HighbandError(f"{job_id}: this scheduler has no such job: {hint}")
    return [states[job_id]]


def _follow_job(client: Client, job_id: str) -> JobState:
    """Display the progress of the job `job_id`, and return its final state."""
    with closing(Terminal()) as terminal:
        was_waiting = False
        while True:
            (state,) = _fetch_states(client, job_id)
            if state.waiting and not was_waiting:
                terminal.print_line(NO_WORKERS_MESSAGE)
            was_waiting = state.waiting
            terminal.update(state)
            if state.has_ended:
                return state
            time.sleep(FOLLOW_INTERVAL_SECONDS)
