"""Each use of a private API, against the installed Dask, asyncio, tornado and `multiprocessing`."""

import asyncio
import json
import socket
import struct
import subprocess
import sys
from urllib.request import urlopen

import cloudpickle
import dask
import pytest
from distributed import Client, LocalCluster, Security, WorkerPlugin
from distributed.comm import CommClosedError, connect, listen
from tornado.web import RequestHandler

from highband import workflows
from highband.workflows.cluster import compat
from tests.support import wait_until

FORK_SERVER_SCRIPT = """
import psutil
from multiprocessing import forkserver
from highband.workflows.cluster import compat

forkserver.set_forkserver_preload(["slow_import"])
forkserver.ensure_running()
server = max(psutil.Process().children(), key=lambda child: "forkserver" in " ".join(child.cmdline()))
compat.kill_fork_server()
assert not server.is_running()
"""


class GreetingHandler(RequestHandler):
    def initialize(self, greeting):
        self.greeting = greeting

    def get(self):
        self.write(self.greeting)


class MarkerPlugin(WorkerPlugin):
    def setup(self, worker):
        worker.is_marked = True


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **options) as cluster:
        yield cluster


@pytest.fixture
def queue_cluster(cluster_file, monkeypatch):
    """A Slurm cluster of one job with two workers. Its mock `sbatch` and `scancel` only append to `calls.log`."""
    for name in ("sbatch", "scancel"):
        cluster_file.with_name(name).write_text(f"#!/bin/sh\necho {name} >> calls.log\nwc -l < calls.log\n")
        cluster_file.with_name(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(cluster_file.parent), prepend=":")
    arguments = {"cores": 2, "memory": "1GB", "scheduler_options": {"host": "127.0.0.1", "dashboard_address": 0}}
    cluster_file.write_text(json.dumps({"class": "dask_jobqueue.SLURMCluster", "arguments": arguments}))
    with workflows.connect(cluster_file) as client:
        yield client.cluster


def test_scheduler_sends_handshake_and_dashboard_does_not(cluster):
    compat.wait_for_handshake(cluster.scheduler_address, 60)
    with pytest.raises(TimeoutError):
        compat.wait_for_handshake("{}:{}".format(*compat.get_http_address(cluster.scheduler)), 0.1)


def test_retry_future_reruns_dependency_without_future(cluster, tmp_path):
    dependency = dask.delayed((tmp_path / "input").read_text)()
    with Client(cluster, set_as_default=False) as client:
        future = client.compute(dask.delayed(len)(dependency), optimize_graph=False)
        assert isinstance(future.exception(), FileNotFoundError)
        (tmp_path / "input").write_text("four")
        compat.retry_future(future)
        assert future.result() == 4


def test_reassigned_task_runs_on_connected_worker(cluster):
    with Client(cluster, set_as_default=False) as client:
        with dask.annotate(workers=["absent"], is_movable=True):
            movable_future = client.submit(abs, -1)
        fixed_future = client.submit(abs, -2, workers=["absent"])
        wait_until(lambda: len(cluster.scheduler.unrunnable) == 2)
        addresses = list(client.nthreads())

        def reassign_tasks(dask_scheduler):
            compat.reassign_unrunnable_tasks(
                dask_scheduler, lambda annotations: addresses * ("is_movable" in annotations)
            )

        client.run_on_scheduler(reassign_tasks)
        assert movable_future.result() == 1
        assert [task.key for task in cluster.scheduler.unrunnable] == [fixed_future.key]


def test_joining_worker_plugin_reaches_only_new_workers(cluster):
    def add_worker():
        worker_count = len(cluster.workers) + 1
        cluster.scale(worker_count)
        cluster.wait_for_workers(worker_count)
        wait_until(lambda: len(cluster.workers) == worker_count)

    compat.set_joining_worker_plugin(cluster.scheduler, "marker", cloudpickle.dumps(MarkerPlugin()))
    add_worker()
    compat.remove_joining_worker_plugin(cluster.scheduler, "marker")
    add_worker()
    assert [hasattr(worker, "is_marked") for worker in cluster.workers.values()] == [False, True, False]


def test_deferred_dashboard_lists_and_serves_added_page(cluster):
    compat.defer_dashboard(cluster.scheduler)
    compat.add_dashboard_page(cluster.scheduler, "greeting", GreetingHandler, {"greeting": "hello"})
    host, port = compat.get_http_address(cluster.scheduler)
    assert host == "127.0.0.1"
    with urlopen(f"http://{host}:{port}/greeting") as page, urlopen(f"http://{host}:{port}/status") as status_page:
        assert page.read() == b"hello"
        assert status_page.read().count(b'href="greeting"') == 1


def test_replace_job_cancels_one_job_and_submits_one(queue_cluster, tmp_path):
    assert compat.get_workers_per_job(queue_cluster) == 2
    ((old_name, old_job),) = queue_cluster.workers.items()
    for _ in range(2):  # the second call finds the job released
        queue_cluster.sync(compat.replace_job, queue_cluster, old_name)
    assert (tmp_path / "calls.log").read_text().split() == ["sbatch", "scancel", "sbatch"]
    assert len(queue_cluster.workers) == 1
    assert old_name not in queue_cluster.workers
    assert old_job.status.name == "closed"


def test_adaptive_target_is_multiple_of_job_size(queue_cluster):
    adaptive = queue_cluster.adapt(Adaptive=compat.subclass_adaptive_for_jobs(2), minimum=3, maximum=8)
    assert queue_cluster.sync(adaptive.safe_target) == 4
    wait_until(lambda: len(queue_cluster.workers) == 2)


def test_write_to_dead_peer_breaks_no_other_tls_connection():
    async def exchange_message(security):
        accepted_comms = asyncio.Queue()
        async with listen("tls://127.0.0.1:0", accepted_comms.put, **security.get_listen_args("scheduler")) as listener:
            pairs = []
            for _ in range(2):
                comm = await connect(listener.contact_address, **security.get_connection_args("worker"))
                pairs.append((comm, await accepted_comms.get()))
            (dead_peer, to_dead_peer), (live_peer, to_live_peer) = pairs
            dead_peer.stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # reset
            dead_peer.abort()
            with pytest.raises(CommClosedError):
                for _ in range(100):
                    await to_dead_peer.write("ping")
            pending_read = asyncio.ensure_future(to_live_peer.read())
            await asyncio.sleep(0)
            await live_peer.write("pong")
            message = await pending_read
            live_peer.abort()
            to_live_peer.abort()
            return message

    compat.patch_tls_streams()
    assert asyncio.run(exchange_message(Security.temporary())) == "pong"


def test_fork_server_is_killed_during_import(tmp_path):
    (tmp_path / "slow_import.py").write_text("import time; time.sleep(600)")
    subprocess.run([sys.executable, "-c", FORK_SERVER_SCRIPT], cwd=tmp_path, check=True)


def test_suspended_loop_admits_inner_loop_and_resumes():
    async def run_outer():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        with compat.suspend_running_loop():
            result = asyncio.run(asyncio.sleep(0, "inner"))
        assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)
        return await asyncio.sleep(0, result)

    assert asyncio.run(run_outer()) == "inner"
