"""One writer for each output. fsspec's memory file system has no locks, so it uses leases, as object storage does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from highband import HighbandError
from highband.storage import paths
from highband.storage.outputs import locks


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 0.01)
    return f"memory:/{tmp_path}/model"


def test_links_share_one_lock(output, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    with locks.lock_output(str(tmp_path / "model")), pytest.raises(HighbandError, match="another run"):
        locks.lock_output(str(tmp_path / "link")).__enter__()
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


def test_renewed_lease_is_respected(output, monkeypatch):
    monkeypatch.setattr(locks, "MAX_MISSED_HEARTBEATS", 1000)  # however busy this machine is, a heartbeat comes first
    with locks.lock_output(output) as work_directory, pytest.raises(HighbandError, match="another run"):
        locks.lock_output(output).__enter__()
    assert paths.list_files_recursively(work_directory) == []


def test_expired_lease_has_single_successor(output, monkeypatch):
    run_count = 4
    paths.write_bytes(locks.get_lock_url(locks.get_work_directory(output)), b"left by a dead run")
    expiry_barrier = threading.Barrier(run_count)
    attempt_barrier = threading.Barrier(run_count)
    request_lock = threading.Lock()  # a server handles each request atomically, and fsspec's memory does not
    create_lease = locks._create_lease

    def create_lease_together(*arguments):
        expiry_barrier.wait(60)
        with request_lock:
            create_lease(*arguments)

    def try_lock(_):
        try:
            with locks.lock_output(output):
                attempt_barrier.wait(60)
                return True
        except HighbandError:
            attempt_barrier.wait(60)
            return False

    monkeypatch.setattr(locks, "_create_lease", create_lease_together)
    with ThreadPoolExecutor(run_count) as pool:
        assert sum(pool.map(try_lock, range(run_count))) == 1


def test_stalled_run_keeps_later_lease(output, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 60)
    with pytest.raises(HighbandError, match="took it over"), locks.lock_output(output) as work_directory:
        paths.write_bytes(locks.get_lock_url(work_directory), b"a later run's")
    assert paths.read_bytes(locks.get_lock_url(work_directory)) == b"a later run's"


def test_superseded_run_fails_and_keeps_new_lease(output):
    with pytest.raises(HighbandError, match="took it over"), locks.lock_output(output) as work_directory:
        paths.write_bytes(f"{locks.get_lock_url(work_directory)}.1", b"its successor's")
    assert paths.read_bytes(f"{locks.get_lock_url(work_directory)}.1") == b"its successor's"
