"""The entry point: signals during a command, and the modules that its fork server preloads."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from highband.workflows.cli.main import TASK_MODULES
from highband.workflows.cluster.prefork import WORKER_MODULE
from tests.support import PROGRAMS, SPEECH

# Sends a signal from a garbage-collection callback, within a coroutine of the command, once its cluster has started.
SITECUSTOMIZE = """
import gc, signal, sys, threading

def is_in_connected_job():
    is_main_thread = threading.current_thread() is threading.main_thread()
    has_cluster = any(thread.name == "IO loop" for thread in threading.enumerate())
    return is_main_thread and has_cluster and sys.modules["asyncio"]._get_running_loop()

def send_signal(phase, info):
    if is_in_connected_job():
        gc.callbacks.remove(send_signal)
        signal.raise_signal(signal.{signal_name})

def collect_on_open(event, arguments):
    if event == "open" and send_signal in gc.callbacks and is_in_connected_job():
        gc.collect()

if sys.orig_argv[1].endswith("highband"):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal, however the tests were started
    gc.callbacks.append(send_signal)
    sys.addaudithook(collect_on_open)
"""


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_signal_in_gc_callback_interrupts_training(tmp_path, signal_name):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE.format(signal_name=signal_name))
    (tmp_path / "recipe.yaml").write_text(json.dumps({"base": "mfcc", "mixture": {"components": 4}}))
    result = subprocess.run(
        [PROGRAMS / "highband", "train", SPEECH / "test", "model", "--recipe", "recipe.yaml", "--workers", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 130
    assert result.stderr.endswith("highband: interrupted: the same command resumes\n")
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("module_name", [WORKER_MODULE, *TASK_MODULES.values()])
def test_preloaded_module_is_importable(module_name):
    """The fork server ignores an `ImportError`, so a stale name would only slow down every worker's start."""
    importlib.import_module(module_name)
