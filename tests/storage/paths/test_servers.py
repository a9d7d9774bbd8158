"""FTP and SFTP, against real servers on loopback."""

import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor

import asyncssh
import numpy as np
import pytest

import highband
from highband import HighbandError
from highband.storage import paths
from highband.storage.datasets import models
from highband.storage.outputs import OutputFile, locks
from highband.storage.paths import passwords, remote
from tests.storage import servers
from tests.storage.servers import SECRET, SERVERS, build_url
from tests.support import find_free_port


@pytest.fixture(autouse=True)
def isolated_user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(passwords, "_passwords", {})


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture(params=SERVERS)
def url_with_password(request, root):
    with SERVERS[request.param](root) as url:
        yield url


@pytest.fixture
def server(url_with_password):
    return paths.make_absolute(url_with_password)


@pytest.mark.parametrize("name", ["new/deep/a.wav", "a b#c?d%20[1]*::é"])
def test_file_round_trip(server, root, name):
    url = paths.join(server, name)
    assert not paths.exists(url)
    for content in (b"first", b"second"):
        paths.write_bytes(url, content)
        assert (root / name).read_bytes() == paths.read_bytes(url) == content
    assert paths.get_size_and_version(url)[0] == 6
    (root / "protected").rmdir()
    assert paths.list_files_recursively(server) == [name]
    for _ in range(2):
        paths.remove_file(url)
    with pytest.raises(FileNotFoundError):
        paths.read_bytes(url)


def test_ranges_of_large_file(server, root):
    content = np.random.default_rng(0).bytes(3_000_000)
    (root / "a").write_bytes(content)
    starts, stops = [0, 2_999_990, 1000, 5], [10, 3_000_000, 200_000, 6]
    actual = paths.read_ranges([paths.join(server, "a")] * 4, starts, stops)
    assert actual == [content[start:stop] for start, stop in zip(starts, stops, strict=True)]


def test_concurrent_writers_create_one_directory(server, root):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: paths.write_bytes(paths.join(server, f"a/b/{index}"), b"%d" % index), range(8)))
    assert {path.name: path.read_text() for path in (root / "a/b").iterdir()} == {str(i): str(i) for i in range(8)}


def test_idle_connection_is_replaced(server, monkeypatch):
    with remote.connect(server) as (connection, _):
        connection.close()
    monkeypatch.setattr(remote, "MAX_IDLE_SECONDS", 0)
    assert paths.is_directory(server)


def test_lost_connection_is_not_a_missing_file(server):
    with remote.connect(server) as (connection, _):
        connection.close()
    with pytest.raises(HighbandError, match="cannot be reached"):
        paths.exists(paths.join(server, "a"))


def test_model_round_trip_leaves_no_work_directory(server, root, default):
    url = paths.join(server, "model")
    for _ in range(2):
        with locks.lock_output(url) as work_directory:
            models.save_model(default, url, work_directory)
    assert sorted(path.name for path in root.iterdir()) == ["model", "protected"]
    np.testing.assert_equal(highband.load(url).to_arrays(), default.to_arrays())


def test_second_lease_is_refused(server, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 60)
    with locks.lock_output(paths.join(server, "model")) as work_directory, pytest.raises(locks.OutputLockedError):
        locks._create_lease(locks.get_lock_url(work_directory), "model", "another holder")


def test_log_is_uploaded_after_failure(server, root):
    file = OutputFile(paths.join(server, "out", "log.jsonl"))
    with pytest.raises(KeyboardInterrupt), file.open_log() as log:
        log.write("{}\n")
        raise KeyboardInterrupt
    assert (root / "out" / "log.jsonl").read_text() == "{}\n"
    assert file.is_unmodified()


def test_denied_access_names_url(server):
    with pytest.raises(paths.WriteError, match=f"^{server}/protected/a: cannot be written: .*(denied|privileges)"):
        paths.write_bytes(paths.join(server, "protected", "a"), b"")
    with pytest.raises(HighbandError, match=f"^{server}: cannot be listed: .*(denied|privileges)"):
        list(paths.walk_files(server))


def assert_unreachable(url_with_password):
    url = paths.make_absolute(url_with_password)
    with pytest.raises(HighbandError, match=f"^{url}: cannot be reached") as caught:
        paths.exists(url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_wrong_password_is_not_shown(url_with_password):
    assert "Authentication failed" in assert_unreachable(url_with_password.replace(SECRET, f"{SECRET}2"))


@pytest.mark.parametrize("protocol", SERVERS)
def test_closed_port_names_url(protocol):
    assert_unreachable(build_url(protocol, find_free_port()))


@pytest.mark.parametrize("is_listed", [False, True])
def test_unverified_host_receives_no_password(root, monkeypatch, is_listed):
    received = []
    monkeypatch.setattr(servers.PasswordServer, "validate_password", lambda *arguments: received.append(arguments))
    with SERVERS["sftp"](root) as url:
        port = int(url.rpartition(":")[2])
        servers.write_known_hosts(port if is_listed else port + 1, asyncssh.generate_private_key("ssh-ed25519"))
        assert ("ssh-keygen -R" if is_listed else f"sftp -P {port} 127.0.0.1") in assert_unreachable(url)
    assert not received


def test_bound_function_carries_password(server):
    function = paths.bind_passwords(paths.is_directory)
    assert SECRET not in f"{server} {function!r}"
    pickled = pickle.dumps(function)
    passwords._passwords.clear()
    assert pickle.loads(pickled)(server)
    assert passwords._passwords
