"""The local cluster of a command, whose workers are forked from a fork server that it starts early."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from highband.workflows.cluster import prefork
from tests.support import PROGRAMS, SPEECH, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

NONCONVERGING_RECIPE = {"base": "mfcc", "mixture": {"components": 4, "tolerance": 0, "max_iterations": 1_000_000}}
DEFAULT_SIGINT_PREFIX = ["env", "--default-signal=INT"]  # as in a terminal, however the tests were started


def query_live_processes(processes, query):
    """Return `query(process)` for each of `processes` that has not exited. A command has short-lived children."""
    results = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                results[process] = query(process)
    return results


def test_python_caller_spawns_workers(client):
    assert prefork.start_fork_server() == {}
    assert all("spawn_main" in " ".join(psutil.Process(pid).cmdline()) for pid in client.run(os.getpid).values())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_forked_workers_exit_with_command(tmp_path, signal_number):
    (tmp_path / "recipe.yaml").write_text(json.dumps(NONCONVERGING_RECIPE))
    (tmp_path / "list.txt").write_text(str(min((SPEECH / "train").iterdir())))
    (tmp_path / "signal.py").write_text("raise SystemExit('a script of the user, not the standard module')")
    arguments = ["train", "list.txt", "model", "--recipe", "recipe.yaml", "--workers", "1"]
    command = psutil.Popen(
        [*DEFAULT_SIGINT_PREFIX, PROGRAMS / "highband", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    )
    try:
        assert any(line.startswith("store:") for line in command.stderr)
        descendants = command.children(recursive=True)
        command_lines = query_live_processes(command.children(), psutil.Process.cmdline)
        (server,) = [child for child, command_line in command_lines.items() if "forkserver" in " ".join(command_line)]
        assert len(server.children()) == 1
        sockets = query_live_processes([command, *descendants], psutil.Process.net_connections).values()
        assert {item.laddr.ip for items in sockets for item in items if item.status == "LISTEN"} == {"127.0.0.1"}

        if signal_number == signal.SIGINT:
            os.killpg(command.pid, signal.SIGINT)
            assert command.stderr.read().splitlines()[-1:] == ["highband: interrupted: the same command resumes"]
            assert command.wait() == 130
        else:
            command.kill()
        wait_until(lambda: not query_live_processes(descendants, psutil.Process.name))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)
        command.communicate()
