"""A local cluster: its size, its ports, and its effect on the calling process."""

import json
import os
import signal
import subprocess
import sys

import dask.config
import psutil
import pytest
from dask.system import CPU_COUNT

from highband.workflows import connect
from highband.workflows.cluster import local
from highband.workflows.cluster.config import ClusterSettings
from highband.workflows.execution import build_task, open_job
from tests.support import SPEECH, create_certificate

DAEMON_SCRIPT = """
import multiprocessing, sys
from highband.workflows import prepare

def count_files():
    return prepare(sys.argv[1], "store", recipe="demo")["files"]

if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(count_files))
"""


def list_listening_addresses():
    return {item.laddr for item in psutil.Process().net_connections() if item.status == psutil.CONN_LISTEN}


def run_script(directory, source, *arguments):
    (directory / "script.py").write_text(source)
    return subprocess.run([sys.executable, "script.py", *arguments], cwd=directory, capture_output=True, text=True)


def test_worker_count_is_capped_at_core_count(capsys):
    assert local.choose_worker_count(ClusterSettings(), CPU_COUNT + 6) == CPU_COUNT
    assert f"Starting {CPU_COUNT} workers, not {CPU_COUNT + 6}" in capsys.readouterr().err
    assert local.choose_worker_count(ClusterSettings(arguments={"n_workers": CPU_COUNT + 6}), None) == CPU_COUNT + 6
    assert not capsys.readouterr().err


@pytest.mark.parametrize("extra_arguments", ["", ", dashboard_address: ':0'", ", dashboard_address: null"])
def test_threaded_cluster_listens_on_loopback(cluster_file, extra_arguments):
    cluster_file.write_text(f"arguments: {{processes: false, n_workers: 1{extra_arguments}}}")
    previous_addresses = list_listening_addresses()
    with connect(cluster_file):
        assert {address.ip for address in list_listening_addresses() - previous_addresses} == {"127.0.0.1"}


def test_adaptive_tls_cluster_scales_from_zero(cluster_file):
    arguments = {"n_workers": 0, "processes": False}
    tls = create_certificate(cluster_file.parent)
    cluster_file.write_text(json.dumps({"arguments": arguments, "adapt": {"maximum": 1}, "tls": tls}))
    with connect(cluster_file) as client, open_job("test", client) as job:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        job.check_worker_access(str(cluster_file))
        assert job.run(job.compute(build_task("abs", abs, -1))) == 1


def test_slow_worker_restart_keeps_worker_and_caller_environment(cluster_file, monkeypatch):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"]
    for name in names:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with dask.config.set({"distributed.deploy.lost-worker-timeout": 0}), connect(workers=1) as client:
        assert list(map(os.getenv, names)) == ["3", None, None]
        (first_pid,) = client.run(os.getpid).values()
        os.kill(first_pid, signal.SIGKILL)
        assert client.submit(os.getpid).result(timeout=90) != first_pid
        assert client.submit(os.getenv, "OPENBLAS_NUM_THREADS").result() == "1"
    assert list(map(os.getenv, names)) == ["3", None, None]


def test_missing_main_guard_is_reported(cluster_file, tmp_path):
    result = run_script(tmp_path, "from highband.workflows import connect\nwith connect(workers=1): pass")
    assert 'if __name__ == "__main__"' in result.stderr.splitlines()[-1]


def test_command_runs_in_daemonic_process(tmp_path):
    result = run_script(tmp_path, DAEMON_SCRIPT, SPEECH / "test")
    assert (result.returncode, result.stdout) == (0, "8\n")
    assert "Traceback" not in result.stderr


def test_spawned_worker_survives_sigint():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # the worker would inherit SIG_IGN
    try:
        with connect(workers=1) as client:
            pid = client.submit(os.getpid, pure=False).result()
            os.kill(pid, signal.SIGINT)
            assert signal.SIGINT in client.submit(signal.sigpending).result()
            assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    finally:
        signal.signal(signal.SIGINT, previous_handler)
