"""The command line itself: its start-up, its errors and its output."""

import os
import signal
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from highband.workflows.cli import printing
from highband.workflows.cli.main import main
from tests.support import PROGRAMS

INTERRUPT_AT_IMPORT = """import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal, even if pytest ignores it
sys.addaudithook(lambda event, args: event == "import" and args[0] == "{}" and os.kill(os.getpid(), signal.SIGINT))
"""


@pytest.fixture(autouse=True)
def restored_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_help_imports_no_libraries():
    result = subprocess.run([sys.executable, "-X", "importtime", PROGRAMS / "highband", "--help"], capture_output=True)
    imported = {line.rpartition(b"|")[2].strip().decode() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "argparse" in imported
    assert not imported & {"dask", "distributed", "xarray", "pandas", "numpy", "msgspec", "weakref"}


@pytest.mark.parametrize("module", ["argparse", "numpy"])
def test_interrupt_during_import_prints_one_line(tmp_path, module):
    (tmp_path / "sitecustomize.py").write_text(INTERRUPT_AT_IMPORT.format(module))
    result = subprocess.run(
        [PROGRAMS / "highband", "info", "default"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (130, "highband: interrupted: the same command resumes\n")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train a b --workers 0", "workers: Expected `int` >= 1"),
        ("extend - out.wav", "a pipe is `extend - -`"),
        ("run sweep --set train", "NAME=VALUE"),
        ("run sweep --set trian=a", "did you mean `train`"),
        ("submit sweep --set train=. --set test=.", "dask scheduler"),
        ("status --cluster nowhere.yaml", "nowhere.yaml"),
        ("status --cluster 127.0.0.1", "an address such as 127.0.0.1:8786"),
        ("approve 127.0.0.1:87860", "at most 65535"),
    ],
)
def test_invalid_arguments_print_one_line(tmp_path, monkeypatch, capsys, command_line, message):
    monkeypatch.chdir(tmp_path)
    assert main(command_line.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_json_output_is_strict():
    text = printing.format_json({"failed": {os.fsdecode(b"caf\xe9.wav"): "é"}, "speed": np.float64("nan")})
    assert msgspec.json.decode(text) == {"failed": {"caf\\udce9.wav": "é"}, "speed": None}
