"""A job: one command's computations, the cluster that runs them, and its progress events."""

import uuid
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary
lazy import asyncio

lazy from dask.delayed import Delayed
lazy from distributed import Client

from highband.workflows.execution.connection import ClientLike, ClusterConnection, JobCancelledError, validate_client
from highband.workflows.options import ComputeOptions
from highband.workflows.progress.events import Event, JobStarted, NoteAdded, StageStarted
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.progress.reporter import Reporter, StageProgress
from highband.workflows.progress.state import JobState
lazy from highband.workflows.cluster.connection import connect
lazy from highband.workflows.execution.concurrency import map_concurrently, run_coroutine
lazy from highband.workflows.execution.graphs import build_task_series

# An adaptive cluster requests one worker for every few seconds of queued work, at most five. So it grows only if each
# new worker widens the window by more than that. A task of `compute_each` takes about a second.
MIN_WINDOW_SIZE = 32
WINDOW_SIZE_PER_THREAD = 16


@dataclass(frozen=True)
class Job:
    """The handle through which a command computes graphs and reports progress. `open_job` creates one."""

    reporter: Reporter
    connection: ClusterConnection
    label: str = ""
    worker_limit: int | None = None
    _locks: WeakValueDictionary[Hashable, Any] = field(default_factory=WeakValueDictionary)

    @property
    def state(self) -> JobState:
        """The state that the job's events so far add up to."""
        return self.reporter.state

    @property
    def client(self) -> Client:
        """The job's client. The first access starts or joins the cluster."""
        return self.connection.client

    @property
    def thread_count(self) -> int:
        """The number of tasks that the job's workers can run at once. Results must not depend on it."""
        return self.connection.count_threads(self.worker_limit)

    def with_label(self, label: str) -> Job:
        """Return a view of this job whose stage names begin with `label`, to distinguish stages of one name."""
        return replace(self, label=self.add_label(label))

    def with_worker_limit(self, worker_limit: int | None) -> Job:
        """Return a view of this job that submits its tasks to at most `worker_limit` of its workers."""
        return replace(self, worker_limit=min(filter(None, [worker_limit, self.worker_limit]), default=None))

    def add_label(self, name: str) -> str:
        """Return `name`, prefixed with this view's label unless the two are equal."""
        return escape_unprintable(name if self.label in ("", name) else f"{self.label} {name}")

    def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` from synchronous code, and return its result."""
        return run_coroutine(coroutine, poll=self.connection.raise_if_stopped)

    async def compute(
        self,
        graph: Delayed | list[Delayed],
        parts: Sequence[Delayed] = (),
        on_part: Callable[[int, Any], object] | None = None,
    ) -> Any:
        """Return the value of `graph`, or raise the exception of its first task to fail.

        Parameters
        ----------
        graph
            A lazy value, or a list of them.
        parts
            Nodes of `graph` by which to follow its progress. Their values are sent to the client, so keep them small.
        on_part
            Called once with the index and the value of each of `parts`, as it finishes, before this returns.
        """
        results = []

        def on_result(index: int, value: Any) -> None:
            if index == len(parts):
                results.append(value)
            elif on_part:
                on_part(index, value)

        await self.connection.compute([*parts, graph], on_result, self.worker_limit)
        return results.pop()

    async def compute_each[T, R](
        self, name: str, function: Callable[[T], R], items: Iterable[T], on_result: Callable[[T, R], object]
    ) -> None:
        """Compute ``function(item)`` for each of `items` as a task `name`, and call ``on_result(item, result)``.

        An archive may hold more tasks than a scheduler should. So only a window of them is submitted at a time, whose
        size follows `thread_count`, and `items` is consumed lazily.
        """

        async def compute_item(item_and_graph: tuple[T, Delayed]) -> None:
            item, graph = item_and_graph
            on_result(item, await self.compute(graph))

        def get_window_size() -> int:
            return MIN_WINDOW_SIZE + WINDOW_SIZE_PER_THREAD * self.thread_count

        await map_concurrently(compute_item, build_task_series(name, function, items), get_window_size)

    def persist[T](self, collections: T) -> T:
        """Return `collections`, one or a list, persisted in the workers' memory. This does not wait for them."""
        return self.connection.persist(collections, self.worker_limit)

    def get_lock(self, key: Hashable) -> asyncio.Lock:
        """Return the job's lock for `key`. Under it, one coroutine builds a shared output and the others find it."""
        lock: asyncio.Lock = self._locks.setdefault(key, asyncio.Lock())
        return lock

    def check_worker_access(self, *urls: str) -> None:
        """Raise unless every worker, now or later, can access `urls`. An output's lock proves its directory shared."""
        self.connection.check_worker_access(urls)

    def emit(self, event: Event) -> None:
        """Report `event`."""
        self.reporter.emit(event)

    def report_note(self, text: str) -> None:
        """Show one line of `text` on the terminal and the dashboard."""
        self.reporter.print_line(text)
        self.emit(NoteAdded(text=escape_unprintable(text)))

    def report_failure(self, url: str, error_message: str) -> None:
        """Report that the file `url` could not be used. The job continues, but ends with the status ``failed``."""
        self.reporter.report_failure(url, error_message)

    @contextmanager
    def track_stage(
        self, name: str, total: float | None = None, unit: str = "", done: float = 0
    ) -> Iterator[StageProgress]:
        """Yield the progress counter of a stage of `total` units, of which an earlier attempt has finished `done`."""
        progress = StageProgress(self.reporter, self.add_label(name), done, self.connection.raise_if_stopped)
        self.emit(StageStarted(name=progress.name, total=total, unit=unit, done=done, resumed_at=done))
        yield progress
        progress.flush(ended=True)

    @contextmanager
    def report_outcome(self) -> Iterator[None]:
        """Report the job's final status when the block exits, unless an inner block already has."""
        try:
            yield
        except JobCancelledError, KeyboardInterrupt:
            self.reporter.end_job("cancelled")
            raise
        except BaseException as error:
            self.reporter.end_job("failed", str(error))
            raise
        if count := self.state.failed_files:
            self.reporter.end_job("failed", f"{count:,} {'file' if count == 1 else 'files'} could not be used")
        else:
            self.reporter.end_job("finished")


def create_job_id() -> str:
    """Return a random id that is short enough to type."""
    return uuid.uuid4().hex[:8]


@contextmanager
def open_job(
    title: str, client: ClientLike = None, options: ComputeOptions | None = None, job_id: str = ""
) -> Iterator[Job]:
    """Yield a new job, which fails if the block raises. A cluster that the job starts is closed with it.

    The job computes on `client`, with at most ``options.workers`` of its workers, or else on ``options.cluster``.
    """
    cluster, worker_count = (options.cluster, options.workers) if options else (None, None)
    validate_client(client, cluster)
    worker_limit = None if client is None else worker_count
    if client is None and (cluster or worker_count):
        client = partial(connect, cluster, worker_count)
    with ExitStack() as resources:
        reporter = Reporter(job_id or create_job_id())
        job = Job(reporter, ClusterConnection(client, reporter, resources), worker_limit=worker_limit)
        job.emit(JobStarted(title=escape_unprintable(title)))
        with job.report_outcome():
            yield job


def run_job[O: ComputeOptions, R](
    title: str, run_command: Callable[[Job, O], Coroutine[Any, Any, R]], options: O, client: ClientLike
) -> R:
    """Return ``await run_command(job, options)``, run in a new job."""
    with open_job(title, client, options) as job:
        return job.run(run_command(job, options))
