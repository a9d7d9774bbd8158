"""Errors in a cluster file or an address, as `connect` reports them."""

import socket

import pytest

from highband import HighbandError
from highband.workflows import connect
from highband.workflows.cluster import connection


@pytest.mark.parametrize("class_name", ["os.mkdir", "os:mkdir", "distributed.Client", "elsewhere.LocalCluster"])
def test_class_outside_allowlist_is_not_called(cluster_file, class_name):
    cluster_file.write_text(f"class: {class_name}\narguments: {{path: created}}")
    with pytest.raises(HighbandError, match=r"cluster\.yaml.*not a Dask cluster class"), connect(cluster_file):
        pass
    assert not cluster_file.with_name("created").exists()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("wrokers: 2", "did you mean `workers`"),
        ("adapt: {minimum: 3, maximum: 2}", r"`minimum` must not exceed `maximum` \(2\), got 3"),
        ("arguments: {n_workers: many}", "`n_workers` must be an integer .* got many"),
        ("arguments: {memory_limit: lots}", "'lots' as a byte unit"),
        ("tls: {ca_file: ca.pem, cert: ca.pem}", "no such TLS file"),
        ("class: distributed.SSHCluster\narguments: {hosts: [127.0.0.1]}", "at least one for workers"),
        ("class: distributed.SSHCluster\nadapt: {maximum: 2}", "cannot `adapt`"),
        ("class: dask_jobqueue.SLURMCluster\narguments: {cores: 2}", "cores and memory"),
    ],
)
def test_invalid_file_gives_one_line_error(cluster_file, content, expected_message):
    cluster_file.write_text(content)
    with pytest.raises(HighbandError, match=expected_message) as error_info, connect(cluster_file):
        pass
    assert "\n" not in str(error_info.value)


def test_silent_port_times_out(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(HighbandError, match=f"no scheduler answers at {address}"), connect(address):
            pass
