"""A job's connection to its cluster, which is started or joined on first use."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any
lazy import asyncio
lazy from concurrent.futures import CancelledError

lazy from distributed import Client, Future, KilledWorker, span
lazy from distributed.client import ClosedClientError
lazy from distributed.comm import CommClosedError

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.workflows.progress.reporter import Reporter
lazy from highband.workflows.cluster import approval, compat, scheduler, workers
lazy from highband.workflows.cluster.connection import connect
lazy from highband.workflows.execution.worker_limits import reassign_tasks, restrict_tasks

# A client; or a function that opens one, called only if it is needed; or None for the default cluster.
type ClientLike = Client | Callable[[], AbstractContextManager[Client]] | None

MAX_RETRIES = 8  # of a task that Dask has marked as failed because four workers died while running it
WORKER_POLL_SECONDS = 1.0
NO_WORKERS_TIMEOUT_SECONDS = 5.0  # after which `NO_WORKERS_MESSAGE` is printed
NO_WORKERS_REPEAT_SECONDS = 300.0
NO_WORKERS_MESSAGE = "The job is waiting for workers: the scheduler has none."


class JobCancelledError(HighbandError):
    """The job was stopped by `cancel`."""


class ClusterConnection:
    """Computes a job's graphs, and receives requests to stop it. Whatever it opens is closed with `resources`."""

    def __init__(self, client: ClientLike, reporter: Reporter, resources: ExitStack) -> None:
        self.submission_count = 0
        self._requested_client = client
        self._reporter = reporter
        self._job_id = reporter.state.id
        self._resources = resources
        self._client: Client | None = None
        self._required_urls: list[str] = []
        self._thread_counts: dict[str, int] = {}  # by address, oldest worker first; replaced by the monitor thread
        self._has_restricted_tasks = False
        self._stop_error: HighbandError | None = None  # set by the client's own thread

    @property
    def is_default(self) -> bool:
        """Whether no cluster was requested and none has started, so that small work may do without one."""
        return self._requested_client is None and self._client is None and approval.is_default_cluster()

    @property
    def client(self) -> Client:
        """The connected client, whose workers have been checked."""
        return self._client or self._connect()

    def count_threads(self, worker_limit: int | None) -> int:
        """Return the number of threads on the first `worker_limit` workers, or 1 while there are none."""
        return sum(self._select_workers(worker_limit).values()) or 1

    def check_worker_access(self, urls: Iterable[str]) -> None:
        """Raise unless every worker can access `urls`. A worker that joins later and cannot stops the job."""
        new_urls = list(urls)
        # Lock files are among the earlier URLs, and may have been removed.
        earlier_urls = [url for url in self._required_urls if url not in new_urls and paths.exists(url)]
        self._required_urls = [*new_urls, *earlier_urls]
        with translate_scheduler_errors():
            workers.enforce_worker_checks(self.client, self._job_id, self._required_urls)

    def raise_if_stopped(self) -> None:
        """Raise `JobCancelledError` after `cancel`, and `HighbandError` after an incompatible worker has joined."""
        if self._stop_error:
            raise self._stop_error

    def persist[T](self, collections: T, worker_limit: int | None) -> T:
        """Return `collections`, persisted in the memory of the first `worker_limit` workers."""
        with self._annotate_submission(worker_limit):
            persisted: T = self.client.persist(collections, fifo_timeout=0)
        return persisted

    async def compute(
        self, collections: Sequence[Any], on_result: Callable[[int, Any], object], worker_limit: int | None
    ) -> None:
        """Compute `collections`, and call `on_result` with the index and the value of each as it finishes."""
        with self._annotate_submission(worker_limit):
            # With no FIFO timeout, earlier submissions run first.
            futures = list(self.client.compute(collections, optimize_graph=False, fifo_timeout=0))
        self.submission_count += 1
        loop = asyncio.get_running_loop()
        finished_indices = asyncio.Queue[int]()
        retry_counts = Counter[Any]()

        def watch_future(index: int) -> None:
            def enqueue_index(_: Future) -> None:  # called on one of Dask's threads
                with suppress(RuntimeError):  # the loop has been closed
                    loop.call_soon_threadsafe(finished_indices.put_nowait, index)

            futures[index].add_done_callback(enqueue_index)

        try:
            pending_indices = set(range(len(futures)))
            for index in pending_indices:
                watch_future(index)
            while pending_indices:
                index = await finished_indices.get()
                self.raise_if_stopped()
                future = futures[index]
                if future.done():  # or else it was retried with another future that shares the failed task
                    try:
                        result = _get_result(future)
                    except KilledWorker as error:
                        retry_counts[index, error.task] += 1
                        self._retry_future(future, retry_counts[index, error.task])
                    else:
                        pending_indices.remove(index)
                        on_result(index, result)
                        continue
                watch_future(index)
        finally:
            for future in futures:
                future.release()

    def _retry_future(self, future: Future, retry_count: int) -> None:
        """Run `future` again after `KilledWorker`. Workers also die at their walltime, which is no task's fault."""
        if retry_count > MAX_RETRIES:
            raise HighbandError("workers keep dying on one task: give them more memory, or a longer walltime")
        with translate_scheduler_errors():
            compat.retry_future(future)

    @contextmanager
    def _annotate_submission(self, worker_limit: int | None) -> Iterator[None]:
        """Put the tasks submitted within the block in the job's span, and restrict them to `worker_limit` workers."""
        self.raise_if_stopped()
        restriction: AbstractContextManager[None] = nullcontext()
        if worker_limit:
            self._has_restricted_tasks = True
            restriction = restrict_tasks(list(self._select_workers(worker_limit)), worker_limit)
        with translate_scheduler_errors(), span("highband", self._job_id), restriction:
            yield

    def _select_workers(self, worker_limit: int | None) -> dict[str, int]:
        """Return the thread counts of the first `worker_limit` workers, by address."""
        if self._client is None:
            self._connect()
        return dict(list(self._thread_counts.items())[:worker_limit]) if worker_limit else self._thread_counts

    def _connect(self) -> Client:
        client = self._resources.enter_context(open_client(self._requested_client))
        self._resources.enter_context(workers.restore_thread_limits())
        with translate_scheduler_errors():
            page_url = scheduler.install_registry(client)
            self._reporter.publish_through(client)
            self._resources.enter_context(
                scheduler.subscribe_to_stop_messages(client, self._job_id, self._handle_stop_message)
            )
            workers.enforce_worker_checks(client, self._job_id, [])
            self._thread_counts = client.nthreads()
        self._client = client
        self._reporter.print_line(f"Dashboard: {page_url}")
        closed = threading.Event()
        self._resources.callback(closed.set)
        threading.Thread(target=self._monitor_workers, args=[client, closed], daemon=True).start()
        return client

    def _handle_stop_message(self, message: dict[str, Any]) -> None:
        if "worker" not in message:
            self._stop_error = JobCancelledError(f"job {self._job_id} was cancelled: the same command resumes it")
        elif problem := workers.describe_failed_check(message["worker"], message["findings"]):
            self._stop_error = HighbandError(problem)

    def _monitor_workers(self, client: Client, closed: threading.Event) -> None:
        """Until `closed` is set, follow the workers that join and leave, and tell the user when there are none."""
        message_deadline = time.monotonic() + NO_WORKERS_TIMEOUT_SECONDS
        with suppress(HighbandError), translate_scheduler_errors():  # the job's next graph reports a lost scheduler
            while not closed.wait(WORKER_POLL_SECONDS):
                counts = client.nthreads()
                self._thread_counts = {address: 0 for address in self._thread_counts if address in counts} | counts
                if counts and self._has_restricted_tasks:
                    client.run_on_scheduler(reassign_tasks, list(self._thread_counts))
                if counts:
                    message_deadline = time.monotonic() + NO_WORKERS_TIMEOUT_SECONDS
                elif time.monotonic() > message_deadline:
                    message_deadline = time.monotonic() + NO_WORKERS_REPEAT_SECONDS
                    self._reporter.print_line(NO_WORKERS_MESSAGE)


def validate_client(client: ClientLike, cluster: str | None) -> None:
    """Raise if `client` is not a synchronous client, or is given together with `cluster`."""
    if client is None:
        return
    if cluster is not None:
        raise HighbandError(f"`client` and `cluster` are mutually exclusive, got both (cluster={cluster!r})")
    if not (callable(client) or isinstance(client, Client)):
        raise HighbandError(
            f"`client` must be a distributed.Client, got {type(client).__name__}: pass an address as `cluster`"
        )
    if getattr(client, "asynchronous", False):
        raise HighbandError(
            "`client` must be synchronous, got one with asynchronous=True: call"
            " `await asyncio.to_thread(function, ..., cluster=client.scheduler.address)` instead"
        )


def open_client(client: ClientLike) -> AbstractContextManager[Client]:
    """Return a context for `client`. One that is already connected stays connected afterwards."""
    if client is None:
        return connect()
    return client() if callable(client) else nullcontext(client)


@contextmanager
def translate_scheduler_errors() -> Iterator[None]:
    """Convert each exception by which Dask signals a lost scheduler to one `HighbandError`."""
    try:
        yield
    except (CancelledError, ClosedClientError, CommClosedError, ConnectionError) as error:
        raise HighbandError("lost the scheduler: once it is back, the same command resumes") from error


def _get_result(future: Future) -> Any:
    """Return the value of the finished `future`, or raise its task's exception."""
    # A task's own ConnectionError, from object storage for example, does not mean that the scheduler is lost.
    with nullcontext() if future.status == "error" else translate_scheduler_errors():
        return future.result()
