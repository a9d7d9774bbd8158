"""Batch queues, with a mock `sbatch` and with dask-jobqueue's queue of local processes."""

import json
import os
import signal
import sys

import pytest

from highband import HighbandError
from highband.workflows import connect
from highband.workflows.cluster import queues


def test_rejected_queue_job_reports_reason_and_keeps_sigint_handler(cluster_file, monkeypatch, capfd):
    sbatch = cluster_file.with_name("sbatch")
    sbatch.write_text('#!/bin/sh\ncp "$1" script\necho "invalid partition" >&2\nexit 1\n')
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", str(cluster_file.parent), prepend=":")
    for name in [name for name in sys.modules if name.startswith("dask_jobqueue")]:
        monkeypatch.delitem(sys.modules, name)
    handler = signal.getsignal(signal.SIGINT)
    arguments = {"cores": 2, "memory": "1GB", "worker_extra_args": ["--lifetime", "1h"]}
    arguments["scheduler_options"] = {"host": "127.0.0.1"}
    cluster_file.write_text(json.dumps({"class": "dask_jobqueue.SLURMCluster", "arguments": arguments}))
    with pytest.raises(HighbandError, match=r"SLURMCluster: .*invalid partition$"), connect(cluster_file):
        pass
    assert signal.getsignal(signal.SIGINT) is handler
    assert "Traceback" not in capfd.readouterr().err
    assert "--dashboard-address 127.0.0.1:0 --lifetime 1h" in cluster_file.with_name("script").read_text()


def test_ended_queue_job_is_replaced(cluster_file, monkeypatch):
    monkeypatch.setattr(queues, "REPLACEMENT_DELAY_SECONDS", 0)
    arguments = {"cores": 1, "memory": "2GB", "nanny": False, "interface": "lo"}
    cluster_file.write_text(json.dumps({"class": "dask_jobqueue.local.LocalCluster", "arguments": arguments}))
    with connect(cluster_file) as client:
        first_pid = client.submit(os.getpid, pure=False).result()
        os.kill(first_pid, signal.SIGKILL)
        assert client.submit(os.getpid, pure=False).result() != first_pid
