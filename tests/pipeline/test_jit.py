"""Kernels survive faults in numba's cache."""

import errno
import importlib
import os
import sys

import numba
import numpy as np
import pytest

MODULE_SOURCE = """
from highband.pipeline.jit import compile_lazily

@compile_lazily
def increment(values):
    values += 1
    if values[0] < 0:
        raise ValueError("negative")
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """A function that imports a kernel afresh, as a new process would. Its cache is under `tmp_path`."""
    (tmp_path / "kernel_module.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))  # numba rereads it when any NUMBA_ variable changes

    def load():
        sys.modules.pop("kernel_module", None)
        return importlib.import_module("kernel_module").increment

    return load


def assert_increments_once(increment):
    values = np.zeros(1)
    increment(values)
    assert values[0] == 1


@pytest.mark.parametrize(("suffix", "content"), [(".nbi", b""), (".nbi", b"cno_such_module\nx\n."), (".nbc", b"junk")])
def test_corrupt_cache_is_bypassed_then_rebuilt(load_kernel, tmp_path, suffix, content):
    assert_increments_once(load_kernel())
    (cache_file,) = tmp_path.rglob(f"*{suffix}")
    cache_file.write_bytes(content)
    for _ in range(2):
        assert_increments_once(load_kernel())
    assert cache_file.read_bytes() != content


def test_failed_cache_write_is_ignored(load_kernel, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    increment = load_kernel()
    monkeypatch.setattr(os, "replace", raise_disk_full)
    assert_increments_once(increment)
    assert not list(tmp_path.rglob("*.nbi"))


def test_failing_kernel_is_not_rerun(load_kernel):
    values = np.array([-2.0])
    with pytest.raises(ValueError, match="negative"):
        load_kernel()(values)
    assert values[0] == -1
