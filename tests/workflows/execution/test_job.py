"""Jobs, on real worker processes."""

import asyncio
import operator
import os
import time
from pathlib import Path

import dask
import pytest
from distributed import Client

from highband import HighbandError
from highband.workflows import cancel, status
from highband.workflows.execution import JobCancelledError, build_sum, build_task, gather, open_job
from highband.workflows.execution.job import MIN_WINDOW_SIZE, WINDOW_SIZE_PER_THREAD
from highband.workflows.options import ComputeOptions
from tests.support import wait_until


@pytest.fixture
def job(client):
    with open_job("test", client) as opened_job:
        yield opened_job


def test_sum_is_lazy_and_ordered(job):
    items = [str(number) for number in range(20)]
    graph = build_sum("join", "<{}>".format, items)
    assert dask.is_dask_collection(graph)
    expected = "".join(f"<{item}>" for item in items)
    assert job.run(job.compute(graph)) == graph.compute(scheduler="synchronous") == expected


def test_gathered_graphs_overlap(job, tmp_path):
    def wait_for_peer(own_path, peer_path):
        Path(own_path).touch()
        deadline = time.monotonic() + 60
        while not Path(peer_path).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return Path(peer_path).exists()

    async def compute_two_graphs(own_name, peer_name):
        own_path = await job.compute(build_task("name", str, tmp_path / own_name))
        return own_name, await job.compute(build_task("wait", wait_for_peer, own_path, tmp_path / peer_name))

    assert job.run(gather(compute_two_graphs("a", "b"), compute_two_graphs("b", "a"))) == [("a", True), ("b", True)]


def test_lock_is_shared_between_views(job):
    log = []

    async def compute_locked(name):
        async with job.with_label(name).get_lock("store"):
            log.append(f"{name} in")
            await job.compute(build_task("work", abs, -1))
            log.append(f"{name} out")

    job.run(gather(*map(compute_locked, "abc")))
    assert log == ["a in", "a out", "b in", "b out", "c in", "c out"]


def test_task_error_cancels_siblings_and_can_be_caught(job):
    log = []

    def fail():
        raise ConnectionError("object storage is down")

    async def compute_forever():
        try:
            while True:
                await job.compute(build_task("work", abs, -1))
        finally:
            log.append("cancelled")

    async def recover():
        try:
            await gather(compute_forever(), job.compute(build_task("fail", fail)))
        except ConnectionError as error:
            log.append(str(error))
        return await job.compute(build_task("work", abs, -7))

    assert job.run(recover()) == 7
    assert log == ["cancelled", "object storage is down"]


def test_each_part_is_reported_once(job):
    parts = [build_task("part", operator.neg, number) for number in range(5)]
    reported = []
    assert job.run(job.compute(build_task("sum", sum, parts), parts, lambda *pair: reported.append(pair))) == -10
    assert sorted(reported) == [(number, -number) for number in range(5)]


def test_window_tasks_queue_on_scheduler(job, tmp_path):
    def wait_for_release(number):
        while number and not (tmp_path / "released").exists():
            time.sleep(0.01)

    def check_queue(number, result):
        try:
            if number == 0:
                wait_until(lambda: job.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.queued)) >= 12)
        finally:
            (tmp_path / "released").touch()

    job.run(job.compute_each("work", wait_for_release, range(20), check_queue))


@pytest.mark.parametrize("worker_limit", [1, 2])
def test_window_follows_thread_count(job, worker_limit):
    results = {}
    pending_counts = []

    def generate_items():
        for number in range(80):
            pending_counts.append(number + 1 - len(results))
            yield number

    limited_job = job.with_worker_limit(worker_limit)
    job.run(limited_job.compute_each("negate", operator.neg, generate_items(), results.__setitem__))
    assert results == {number: -number for number in range(80)}
    assert max(pending_counts) == MIN_WINDOW_SIZE + worker_limit * WINDOW_SIZE_PER_THREAD


@pytest.mark.parametrize("worker_count", [1, 2])
def test_workers_option_limits_given_client(client, worker_count):
    def get_process_id(number):
        time.sleep(0.1)
        return os.getpid()

    process_ids = set()
    with open_job("test", client, ComputeOptions(workers=worker_count)) as job:
        job.run(job.compute_each("work", get_process_id, range(20), lambda _, pid: process_ids.add(pid)))
    assert len(process_ids) == worker_count


def test_job_runs_within_running_loop(job):
    async def run_notebook_cell():
        return job.run(job.compute(build_task("work", abs, -1)))

    assert asyncio.run(run_notebook_cell()) == 1


def test_asynchronous_client_is_rejected_with_working_remedy(client):
    async def call_both_ways():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as async_client:
            with pytest.raises(HighbandError, match="must be synchronous"), open_job("test", async_client):
                pass
            with pytest.raises(HighbandError, match="must be synchronous"):
                status(client=async_client)
            return await asyncio.to_thread(status, cluster=async_client.scheduler.address)

    assert isinstance(asyncio.run(call_both_ways()), list)


def test_client_and_cluster_are_exclusive(client):
    with pytest.raises(HighbandError, match="mutually exclusive"):
        status(client=client, cluster="cluster.yaml")


def test_nested_job_uses_its_own_client(job):
    def open_other_client():
        raise HighbandError("opened the other client")

    with pytest.raises(HighbandError, match="other client"), open_job("inner", open_other_client) as inner:
        inner.run(inner.compute(build_task("work", abs, -1)))


def test_cancel_stops_one_job_of_shared_client(client):
    with open_job("first", client) as first, open_job("second", client) as second:
        assert first.client is second.client

        async def cancel_and_wait():
            cancel(first.state.id, client=client)
            await asyncio.Event().wait()

        with pytest.raises(JobCancelledError):
            first.run(cancel_and_wait())
        assert second.run(second.compute(build_task("work", abs, -1))) == 1
    assert [state["status"] for state in status(client=client)[-2:]] == ["cancelled", "finished"]


def test_each_keyword_has_own_curve():
    with open_job("test") as job, job.with_label("train").track_stage("train") as progress:
        progress.advance(loss=3, discriminator=0.5)
        progress.advance(loss=2, discriminator=0.25)
    assert job.state.curves == {"train: loss": [(1, 3), (2, 2)], "train: discriminator": [(1, 0.5), (2, 0.25)]}


def test_address_as_client_is_rejected():
    with pytest.raises(HighbandError, match="got str: pass an address as `cluster`"):
        status(client="127.0.0.1:1")
