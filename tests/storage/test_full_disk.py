"""Every kind of write names its path when the disk is full. A limit on file sizes makes the writes really fail."""

import errno
import resource
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest

import highband
from highband.storage import paths
from highband.storage.datasets import checkpoints, models
from highband.storage.outputs import OutputFile, results, scratch

MAX_FILE_BYTES = 20_000
VALUES = np.random.default_rng(0).random(10_000)


@contextmanager
def limit_file_size():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_log(url):
    with OutputFile(url).open_log() as log:
        log.write("{}\n" * MAX_FILE_BYTES)


WRITERS = {
    "report": lambda url: OutputFile(url).write(VALUES.tobytes()),
    "result": lambda url: results.save_result(url, "key", VALUES.tolist()),
    "scratch": lambda url: scratch.write_arrays(url, {"values": VALUES}),
    "checkpoint": lambda url: checkpoints.save_checkpoint(url, {"values": VALUES}, None),
    "model": lambda url: models.save_model(highband.load(), url, paths.get_parent(url)),
    "log": write_log,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_error_names_output(tmp_path, kind):
    url = str(tmp_path / "output")
    with pytest.raises(paths.WriteError, match=f"^{url}: cannot be written: File too large"), limit_file_size():
        WRITERS[kind](url)
    assert kind == "log" or not (tmp_path / "output").exists()


@pytest.mark.parametrize("kind", ["report", "log"])
def test_remote_output_names_temporary_directory(tmp_path, kind):
    url = f"memory:/{tmp_path}/output"
    with pytest.raises(paths.WriteError, match=f"^{url}: .* in {tempfile.gettempdir()}"), limit_file_size():
        WRITERS[kind](url)


def test_download_names_temporary_directory(tmp_path):
    paths.write_bytes(f"memory:/{tmp_path}/input", VALUES.tobytes())
    with pytest.raises(OSError, match=f"File too large in {tempfile.gettempdir()}"), limit_file_size():
        paths.read_bytes(f"simplecache::memory:/{tmp_path}/input")


def test_read_error_is_not_attributed_to_output(tmp_path):
    with pytest.raises(OSError, match="corrupt input"), paths.write_atomically(str(tmp_path / "output")):
        raise OSError(errno.EIO, "corrupt input")
