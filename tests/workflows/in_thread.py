"""A job that computes its graphs in the calling thread, for tests of logic that owes nothing to the cluster."""

from contextlib import contextmanager

import dask

from highband.workflows.execution import Job, open_job


class SimulatedCrash(BaseException):
    """Stands for the death of the client."""


class InThreadConnection:
    submission_count = 0

    async def compute(self, collections, on_result, worker_limit):
        self.submission_count += 1
        for index, value in enumerate(dask.compute(*collections, scheduler="synchronous")):
            on_result(index, value)

    def persist(self, collections, worker_limit):
        return list(dask.persist(*collections, scheduler="synchronous"))

    def count_threads(self, worker_limit):
        return 1

    def check_worker_access(self, urls):
        pass

    def raise_if_stopped(self):
        pass


@contextmanager
def open_in_thread_job():
    with open_job("in this thread") as job:
        yield Job(job.reporter, InThreadConnection())
