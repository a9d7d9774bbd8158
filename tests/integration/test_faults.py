"""Jobs whose client, scheduler, worker or decoder is killed or interrupted at a chosen event."""

import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from highband import HighbandError
from highband.workflows import extend, info, status
from highband.workflows.commands.extend.command import run_extend
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.execution import build_task, open_job
from highband.workflows.options import ComputeOptions
from highband.workflows.progress.events import StageAdvanced, StageStarted
from tests.support import SPEECH, read_wav_files, save_audio, wait_until

KILLED_CLIENT_SCRIPT = """
import os, pickle, signal, sys
from highband.workflows import connect
from highband.workflows.execution import open_job

address, event_class, stage_name, run_command, options = pickle.load(sys.stdin.buffer)

def kill_at_event(event):
    if isinstance(event, event_class) and event.name == stage_name:
        os.kill(os.getpid(), signal.SIGKILL)

with connect(address) as client, open_job("killed", client) as job:
    job.reporter.listeners.append(kill_at_event)
    job.run(run_command(job, options))
"""
# Sends SIGTERM in the middle of a file, which the driver extends synchronously within its event loop.
TERMINATED_RUN_SCRIPT = """
import signal, sys
from highband.workflows.cli.main import main
from highband.workflows.progress.reporter import StageProgress

def terminate(*arguments):
    signal.raise_signal(signal.SIGTERM)
    print("continued")

StageProgress.advance = terminate
sys.exit(main(sys.argv[1:]))
"""
ABORT_ON_OPEN_HOOK = """import os, sys
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith("crash.wav") and os.abort())
"""


def run_and_kill_client(client, event_class, stage_name, run_command, options):
    """Run a command in a process that is killed at the first `event_class` event of the stage `stage_name`."""
    arguments = pickle.dumps((client.scheduler.address, event_class, stage_name, run_command, options))
    assert subprocess.run([sys.executable, "-c", KILLED_CLIENT_SCRIPT], input=arguments).returncode == -signal.SIGKILL
    wait_until(lambda: status(client=client)[-1]["status"] == "lost")


def test_training_survives_client_scheduler_and_worker_deaths(client, external_cluster, trained, tmp_path):
    expected = info(trained("demo"))
    options = TrainOptions(source=str(SPEECH / "train"), model=str(tmp_path / "model"), recipe=expected["recipe"])

    run_and_kill_client(client, StageStarted, "shape level 1", run_train, options)
    assert not (tmp_path / "model").exists()

    def kill_scheduler():
        wait_until(lambda: job.connection.submission_count)
        external_cluster.kill(external_cluster.scheduler)

    external_cluster.start(0)
    with pytest.raises(HighbandError, match="lost the scheduler"), open_job("train", external_cluster.client) as job:
        threading.Thread(target=kill_scheduler).start()
        job.run(run_train(job, options))
    external_cluster.stop()

    def kill_worker(event):
        if isinstance(event, StageStarted) and "level 2" in event.name and len(external_cluster.workers) == 2:
            external_cluster.kill(external_cluster.workers.pop())

    with open_job("train", external_cluster.start(2).client) as job:
        job.reporter.listeners.append(kill_worker)
        resumed = job.run(run_train(job, options))
    assert len(external_cluster.workers) == 1
    assert not {"analyse", "shape EM"} & job.state.stages.keys()
    assert resumed["fingerprint"] == expected["fingerprint"]


def test_worker_limit_follows_late_and_dying_workers(external_cluster):
    with open_job("limited", external_cluster.start(0).client, ComputeOptions(workers=1)) as job:
        assert job.thread_count == 1  # which connects, while there are no workers
        external_cluster.add_worker()
        external_cluster.add_worker()
        workers = {worker.pid: worker for worker in external_cluster.workers}
        first_pid = job.run(job.compute(build_task("pid", os.getpid)))
        external_cluster.kill(workers.pop(first_pid))
        assert job.run(job.compute(build_task("pid", os.getpid))) in workers


def test_extension_resumes_after_client_death(client, tmp_path, narrow):
    for number in range(3):
        save_audio(tmp_path / "in" / f"{number}.wav", np.roll(narrow[:16000], number))
    options = ExtendOptions(input=str(tmp_path / "in"), output=str(tmp_path / "out"))
    run_and_kill_client(client, StageAdvanced, "extend", run_extend, options)
    assert "up to date" in extend(tmp_path / "in", tmp_path / "out", client=client)["files"]
    extend(tmp_path / "in", tmp_path / "expected", client=client)
    assert read_wav_files(tmp_path / "out") == read_wav_files(tmp_path / "expected")
    assert not (tmp_path / "out" / ".highband-work").exists()


def test_sigterm_stops_synchronous_step_and_cleans_up(client, tmp_path, narrow):
    save_audio(tmp_path / "call.wav", narrow)
    (tmp_path / "flow.yaml").write_text("steps: [{do: extend, input: call.wav, output: wide.wav}]")
    arguments = "run", "flow.yaml", "--cluster", client.scheduler.address
    process = subprocess.run(
        [sys.executable, "-c", TERMINATED_RUN_SCRIPT, *arguments], cwd=tmp_path, capture_output=True
    )
    assert (process.returncode, process.stdout) == (130, b"")
    assert b"Traceback" not in process.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["call.wav", "flow.yaml", "runs"]
    assert not (tmp_path / "runs" / "flow" / ".highband-work").exists()
    assert "cancelled" in (tmp_path / "runs" / "flow" / "report.html").read_text()


def test_decoder_crash_fails_only_its_file(tmp_path, narrow, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ABORT_ON_OPEN_HOOK)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    for name in ("a", "crash", "z"):
        save_audio(tmp_path / "in" / f"{name}.wav", narrow[:8000])
    result = extend(tmp_path / "in", tmp_path / "out")
    assert result["files"] == {"extended": 2, "failed": 1}
    assert "crashed" in result["failed"][str(tmp_path / "in" / "crash.wav")]
