"""Workers that fail the check, that die, or that are threads of the caller."""

import os
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

from highband import HighbandError
from highband.workflows.execution import build_task, open_job

THREADED_CLIENT_SCRIPT = """
import os, numpy, threadpoolctl
from distributed import Client
from highband.workflows.execution import build_task, open_job

def get_thread_counts():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

def get_thread_counts_with_scipy():
    import scipy.linalg
    return get_thread_counts()

initial_counts = get_thread_counts()
assert initial_counts != {1}
with Client(n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0") as client:
    with open_job("outer", client) as job:
        job.check_worker_access()
        with open_job("inner", client) as inner_job:
            inner_job.check_worker_access()
        assert job.run(job.compute(build_task("count", get_thread_counts_with_scipy))) == {1}
    assert get_thread_counts_with_scipy() == initial_counts
assert "OMP_NUM_THREADS" not in os.environ
"""


def add_worker_with_startup_code(external_cluster, directory, source):
    (directory / "sitecustomize.py").write_text(source)
    external_cluster.add_worker(PYTHONPATH=os.pathsep.join([str(directory), *sys.path]))


def test_worker_with_other_build_is_rejected(external_cluster, tmp_path):
    client = external_cluster.start(0).client
    add_worker_with_startup_code(external_cluster, tmp_path, "import highband; highband.__version__ = '0.0.1'")
    client.wait_for_workers(1)
    with pytest.raises(HighbandError, match=r"has highband 0\.0\.1"), open_job("test", client) as job:
        job.check_worker_access()


def test_worker_without_file_access_is_rejected(client):
    url = "memory://only-in-the-client"
    with open_job("test", client) as job:
        job.check_worker_access(url)  # missing on the client too, as a released lock is
        fsspec.filesystem("memory").touch(url)
        try:
            with pytest.raises(HighbandError, match=f"cannot reach {url}"):
                job.check_worker_access(url)
        finally:
            fsspec.filesystem("memory").rm(url)


def test_late_worker_without_highband_stops_job_before_any_task(external_cluster, tmp_path):
    client = external_cluster.start(0).client
    with pytest.raises(HighbandError, match="has no highband"), open_job("test", client) as job:
        job.check_worker_access(str(tmp_path))
        add_worker_with_startup_code(external_cluster, tmp_path, "import sys; sys.modules['highband'] = None")
        job.run(job.compute(build_task("touch", Path.touch, tmp_path / "computed")))
    assert not (tmp_path / "computed").exists()
    assert "highband" not in client.run_on_scheduler(lambda dask_scheduler: str(list(dask_scheduler.worker_plugins)))


def test_task_of_killed_worker_is_retried(external_cluster, tmp_path):
    """A worker may die at its walltime, so its task is retried even if that task has no future of its own."""

    def exit_once(marker_path):
        if not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        return 1

    client = external_cluster.start(2).client
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    dependency = build_task("dependency", exit_once, tmp_path / "exited")
    parts = [build_task("part", sum, [dependency, index]) for index in range(3)]
    part_values = {}
    with open_job("test", client) as job:
        assert job.run(job.compute(build_task("sum", sum, parts), parts, part_values.__setitem__)) == 6
    assert part_values == {0: 1, 1: 2, 2: 3}


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="OpenBLAS starts at most one thread per core")
def test_threaded_workers_limit_blas_only_during_jobs():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    subprocess.run([sys.executable, "-c", THREADED_CLIENT_SCRIPT], env=environment, check=True)
