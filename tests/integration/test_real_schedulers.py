"""Jobs through a real Slurm and a real OpenSSH, which these tests start for themselves on loopback.

They take minutes, and run only as root with ``uv run pytest -m schedulers``. On Debian they need
``apt-get install slurmctld slurmd slurm-client munge openssh-server``.
"""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import urlopen

import dask.config
import numpy as np
import psutil
import pytest
from distributed import Client, Security
from distributed.comm.core import FatalCommClosedError
from tornado.iostream import SSLIOStream

from highband import HighbandError
from highband.workflows import connect, extend, info, train
from highband.workflows.cluster import scheduler
from highband.workflows.cluster.launch import DASK_CONFIG
from highband.workflows.commands.extend.command import run_extend
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.execution import open_job
from highband.workflows.progress.events import StageStarted
from tests.support import PROGRAMS, SPEECH, create_certificate, find_free_port, read_wav_files, save_audio, wait_until

pytestmark = [pytest.mark.schedulers, pytest.mark.timeout(1800)]

SLURM_CONF = """
ClusterName=highband
SlurmctldHost={hostname}({address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket
SlurmUser=root
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PropagatePrioProcess=1
ReturnToService=2
KillWait=2
MessageTimeout=60
NodeName={hostname} NodeAddr={address} CPUs=64 RealMemory=1000000
PartitionName=short Nodes={hostname} Default=YES State=UP
"""
SSHD_CONF = """
ListenAddress 127.0.0.1:{port}
HostKey {directory}/host
AuthorizedKeysFile {directory}/user.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
SetEnv PYTHONPATH={python_path}
"""


def find_program(name):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"needs {name}")


def run_program(*arguments):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True).stdout


def list_listening_hosts(process):
    return {item.laddr.ip for item in psutil.Process(process.pid).net_connections() if item.status == "LISTEN"}


@contextmanager
def run_daemon(directory, name, *arguments):
    with open(directory / f"{name}.log", "w") as log:
        process = subprocess.Popen([find_program(name), *map(str, arguments)], stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    hostname = socket.gethostname()
    address = socket.gethostbyname(hostname)
    if not address.startswith("127."):
        pytest.skip("Slurm listens at the address of the machine's name, which here is not loopback")
    directory = tmp_path_factory.mktemp("slurm")
    ports = {"controller_port": find_free_port(), "node_port": find_free_port()}
    (directory / "spool").mkdir()
    # No plugin here uses cgroups. Slurm loads one for them all the same, and that for v2 would make some of its own.
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "slurm.conf").write_text(
        SLURM_CONF.format(directory=directory, hostname=hostname.partition(".")[0], address=address, **ports)
    )
    munge_files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(directory / "slurm.conf"))
        stack.enter_context(
            run_daemon(directory, "munged", "-F", "--force", f"--socket={directory}/munge.socket", *munge_files)
        )
        wait_until((directory / "munge.socket").exists)
        for name in ("slurmctld", "slurmd"):
            process = stack.enter_context(run_daemon(directory, name, "-D"))
            assert wait_until(lambda process=process: list_listening_hosts(process)) == {address}
        wait_until(lambda: "idle" in run_program("sinfo"))
        yield
        run_program("scancel", "--partition=short")
        wait_until(lambda: not run_program("squeue", "--noheader"))


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    """The `connect_options` for a server that accepts one key."""
    directory = tmp_path_factory.mktemp("sshd")
    port = find_free_port()
    find_program("sshd")
    for name in ("host", "user"):
        run_program("ssh-keygen", "-t", "ed25519", "-N", "", "-f", directory / name)
    (directory / "known_hosts").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    (directory / "config").write_text(
        SSHD_CONF.format(directory=directory, port=port, python_path=os.getenv("PYTHONPATH", ""))
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    with run_daemon(directory, "sshd", "-D", "-e", "-f", directory / "config") as process:
        assert wait_until(lambda: list_listening_hosts(process)) == {"127.0.0.1"}
        yield {"port": port, "client_keys": [str(directory / "user")], "known_hosts": str(directory / "known_hosts")}


@pytest.fixture(scope="module")
def batch_directory(tmp_path_factory, narrow, client):
    """A directory with recordings in `in`, and a local cluster's outputs for them in `out`."""
    directory = tmp_path_factory.mktemp("batch")
    for index in range(8):
        save_audio(directory / "in" / f"{index}.wav", np.roll(narrow, index), 8000, "ULAW")
    extend(directory / "in", directory / "out", client=client)
    return directory


@pytest.fixture(scope="module")
def expected_fingerprint(tmp_path_factory, client):
    """The fingerprint of the model that a local cluster trains."""
    return train(SPEECH / "train", tmp_path_factory.mktemp("local") / "model", recipe="demo", client=client)[
        "fingerprint"
    ]


@pytest.fixture
def write_cluster_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(class_name, arguments, **extra):
        (tmp_path / "test-cluster.yaml").write_text(json.dumps({"class": class_name, "arguments": arguments} | extra))
        return tmp_path / "test-cluster.yaml"

    return write


def build_slurm_arguments(cores, **extra):
    return {"cores": cores, "memory": f"{2 * cores}GB", "walltime": "00:30:00", "interface": "lo"} | extra


def list_active_jobs():
    return run_program("squeue", "--noheader", "--format=%i", "--states=PENDING,RUNNING").split()


def list_timed_out_jobs():
    return run_program("squeue", "--noheader", "--format=%i", "--states=TIMEOUT").split()


def expire_jobs_on_event(job, is_trigger):
    """Stop the workers at the first event that `is_trigger`, until Slurm next checks walltimes (twice a minute)."""
    expired_job_ids = []

    def expire_jobs(event):
        if not expired_job_ids and is_trigger(event):
            expired_job_ids.extend(list_active_jobs())
            for job_id in expired_job_ids:
                run_program("scancel", "--signal=STOP", "--full", job_id)
                run_program("scontrol", "update", f"JobId={job_id}", "EndTime=now")

    job.reporter.listeners.append(expire_jobs)
    return expired_job_ids


def test_slurm_walltime_does_not_change_results(
    slurm, write_cluster_file, tmp_path, batch_directory, expected_fingerprint
):
    with connect(write_cluster_file("dask_jobqueue.SLURMCluster", build_slurm_arguments(2), workers=2)) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        with urlopen(scheduler.install_registry(client)) as response:
            assert b"No job has run" in response.read()

        with open_job("train", client) as job:
            training_job_ids = expire_jobs_on_event(
                job, lambda event: isinstance(event, StageStarted) and "level" in event.name
            )
            options = TrainOptions(source=str(SPEECH / "train"), model=str(tmp_path / "model"), recipe="demo")
            trained = job.run(run_train(job, options))
        assert trained["fingerprint"] == expected_fingerprint
        for pid in client.run(os.getpid).values():
            assert list_listening_hosts(psutil.Process(pid)) == {"127.0.0.1"}

        with open_job("extend", client) as job:
            batch_job_ids = expire_jobs_on_event(job, lambda event: isinstance(event, StageStarted))
            options = ExtendOptions(input=str(batch_directory / "in"), output=str(tmp_path / "out"))
            assert not job.run(run_extend(job, options))["failed"]
        assert read_wav_files(tmp_path / "out") == read_wav_files(batch_directory / "out")
        assert len(training_job_ids) == len(batch_job_ids) == 1
        assert {*training_job_ids, *batch_job_ids} <= set(list_timed_out_jobs())
    assert not list_active_jobs()


def test_adaptive_slurm_cluster_grows_past_32_workers(slurm, write_cluster_file):
    """Tasks are submitted as in a batch but only sleep, because two cores could not keep so many workers busy."""
    config = DASK_CONFIG | {"distributed.worker.multiprocessing-method": "fork"}
    prologue = [f"export DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(config)}"]
    arguments = build_slurm_arguments(12, job_name="growing", job_script_prologue=prologue)
    worker_pids = set()

    def sleep_and_get_pid(index):
        time.sleep(2)
        return os.getpid()

    with connect(write_cluster_file("dask_jobqueue.SLURMCluster", arguments, adapt={"maximum": 40})) as client:
        with open_job("batch", client) as job:
            items = itertools.takewhile(lambda _: len(worker_pids) <= 32, range(20_000))
            job.run(job.compute_each("sleep", sleep_and_get_pid, items, lambda item, process: worker_pids.add(process)))
        assert len(worker_pids) > 32
        assert len(run_program("squeue", "--noheader", "--states=all", "--name=growing").splitlines()) == 3


def test_rejected_slurm_job_reports_reason(slurm, write_cluster_file):
    file = write_cluster_file(
        "dask_jobqueue.SLURMCluster", build_slurm_arguments(1, queue="nonesuch"), adapt={"maximum": 2}
    )
    with pytest.raises(HighbandError, match=r"cannot start .*invalid partition"), connect(file):
        pass


def build_ssh_arguments(connect_options, scheduler_port=0):
    return {
        "hosts": ["127.0.0.1"] * 4,
        "connect_options": connect_options,
        "remote_python": sys.executable,
        "scheduler_options": {"host": "127.0.0.1", "port": scheduler_port, "dashboard_address": 0},
        "worker_options": {"host": "127.0.0.2"},
    }


def test_ssh_cluster_uses_temporary_certificate(sshd, write_cluster_file):
    with connect(write_cluster_file("distributed.SSHCluster", build_ssh_arguments(sshd)), workers=1) as client:
        assert client.submit(abs, -1).result() == 1
        assert client.run_on_scheduler(lambda: SSLIOStream.close_fd.__name__) == "close_and_clear"
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        with pytest.raises((OSError, FatalCommClosedError)):
            Client(client.scheduler.address, security=Security.temporary(), timeout=5)
        scheduler_process = psutil.Process(client.run_on_scheduler(os.getpid))
        for process in (scheduler_process, scheduler_process.parent()):  # others can read a command line
            assert "DASK_INTERNAL_INHERIT_CONFIG" not in " ".join(process.cmdline())


def test_ssh_cluster_trains_and_extends_under_tls(
    sshd, write_cluster_file, tmp_path, batch_directory, expected_fingerprint
):
    arguments = build_ssh_arguments(sshd)
    with connect(
        write_cluster_file("distributed.SSHCluster", arguments, tls=create_certificate(tmp_path)), workers=2
    ) as client:
        client.wait_for_workers(2, timeout=60)  # Dask takes a host as started when its first worker is
        assert [address[:15] for address in client.nthreads()] == ["tls://127.0.0.2"] * 2
        assert set(client.run(lambda dask_worker: dask_worker.http_server.address).values()) == {"127.0.0.1"}
        with urlopen(scheduler.install_registry(client).split()[0]) as response:
            assert b"No job has run" in response.read()
        train(SPEECH / "train", tmp_path / "model", recipe="demo", client=client)
        extend(batch_directory / "in", tmp_path / "out", client=client)
        remote_pids = [client.run_on_scheduler(os.getpid), *client.run(os.getpid).values()]
    assert info(tmp_path / "model")["fingerprint"] == expected_fingerprint
    assert read_wav_files(tmp_path / "out") == read_wav_files(batch_directory / "out")
    wait_until(lambda: not any(map(psutil.pid_exists, remote_pids)))


def list_remote_processes(scheduler_port):
    """Return the scheduler and the nannies of the SSH cluster whose scheduler has this port."""
    pattern = rf'dask_spec.*("port": |:){scheduler_port}\b'
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if re.search(pattern, " ".join(process.info["cmdline"] or []))]


@pytest.fixture
def scheduler_port():
    port = find_free_port()
    yield port
    for process in list_remote_processes(port):
        process.kill()


def test_failed_ssh_start_leaves_no_process(sshd, write_cluster_file, scheduler_port, tmp_path):
    (tmp_path / "other-ca.pem").write_text(Security.temporary().tls_ca_file)
    tls = create_certificate(tmp_path) | {"ca_file": "other-ca.pem"}
    file = write_cluster_file("distributed.SSHCluster", build_ssh_arguments(sshd, scheduler_port), tls=tls)
    with pytest.raises(HighbandError, match="certificate"), connect(file):
        pass
    wait_until(lambda: not list_remote_processes(scheduler_port))


def test_interrupted_ssh_start_leaves_no_process(sshd, write_cluster_file, scheduler_port, tmp_path):
    hanging_python = tmp_path / "python"
    hanging_python.write_text(f"#!/bin/sh\nkill -INT {os.getpid()}\nread line\n")
    hanging_python.chmod(0o755)
    arguments = build_ssh_arguments(sshd, scheduler_port) | {"remote_python": [sys.executable, str(hanging_python)]}
    file = write_cluster_file("distributed.SSHCluster", arguments)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), connect(file, workers=1):
            pass
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    wait_until(lambda: not list_remote_processes(scheduler_port))


def test_killed_command_leaves_no_ssh_process(sshd, write_cluster_file, scheduler_port):
    file = write_cluster_file("distributed.SSHCluster", build_ssh_arguments(sshd, scheduler_port), workers=1)
    with subprocess.Popen([PROGRAMS / "highband", "train", SPEECH / "train", "model", "--cluster", file]) as command:
        try:
            wait_until(lambda: len(list_remote_processes(scheduler_port)) >= 2)
        finally:
            command.kill()
    wait_until(lambda: not list_remote_processes(scheduler_port))
