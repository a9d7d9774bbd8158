"""Helpers for tests that use highband as a user does."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np
import soundfile
lazy from distributed import Security
lazy from scipy import signal

SPEECH = Path(str(files("highband.storage"))) / "data" / "speech"
PROGRAMS = Path(sys.executable).parent
_FIRST_PORT = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 12)
_CANDIDATE_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 1000))


def run_highband(*arguments, **options):
    return subprocess.run(
        [PROGRAMS / "highband", *map(str, arguments)], capture_output=True, **{"text": True} | options
    )


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {seconds} s"
        time.sleep(0.02)
    return result


def find_free_port():
    """Return a new port below the ephemeral range, where no connection can take it before its server starts."""
    for port in _CANDIDATE_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port remains")


def create_certificate(directory):
    """Create a self-signed certificate in `directory`, and return a cluster file's `tls` for it."""
    security = Security.temporary()
    (directory / "cert.pem").write_text(security.tls_ca_file)
    (directory / "key.pem").write_text(security.tls_client_key)
    return {"ca_file": "cert.pem", "cert": "cert.pem", "key": "key.pem"}


def measure_band_db(samples, low_hz, high_hz, rate=16000):
    frequencies_hz, power = signal.welch(samples, rate, nperseg=512, window="blackmanharris", detrend=False)
    return 10 * np.log10(power[(low_hz <= frequencies_hz) & (frequencies_hz < high_hz)].mean() + 1e-30)


def measure_snr_db(expected, actual):
    return 10 * np.log10(
        np.square(expected, dtype=float).sum() / (np.square(expected - actual, dtype=float).sum() + 1e-30)
    )


def save_audio(path, samples, rate=8000, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, *arguments, **options)
    return path


def read_wav_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*.wav")}
