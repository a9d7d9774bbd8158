"""`submit`, `status` and `cancel`."""

import math
import threading
from urllib.request import urlopen

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

from highband import HighbandError
from highband.workflows import cancel, status, submit
from highband.workflows.cli import calling, printing
from highband.workflows.cluster import scheduler
from highband.workflows.execution import open_job
from highband.workflows.submission.registry import JobRegistry
from tests.support import wait_until

ENDLESS_RECIPE = {"base": "mfcc", "mixture": {"components": 4, "tolerance": 0, "max_iterations": 10_000}}


def test_submitted_job_waits_runs_and_cancels(workflow_writer, external_cluster, tmp_path, capsys):
    client = external_cluster.start(0).client
    page_url = f"http://{external_cluster.dashboard}/highband"

    def fetch_page():
        with urlopen(page_url) as response:
            return response.read().decode()

    assert "No job has run" in fetch_page()
    file = workflow_writer({"do": "train", "source": "train", "recipe": ENDLESS_RECIPE})
    result = calling.call_command("submit", workflow=str(file), cluster=external_cluster.address)
    job_id = printing.format_result("submit", result)
    assert result == {"job": job_id, "page": page_url}
    assert page_url in capsys.readouterr().err
    wait_until(lambda: status(job_id, cluster=external_cluster.address)[0]["stages"])
    assert "waiting for workers" in printing.format_result("status", status(job_id, client=client))
    assert "waiting for workers" in fetch_page()

    external_cluster.add_worker()
    wait_until(lambda: status(job_id, client=client)[0]["curves"])
    assert "waiting for workers" not in fetch_page()
    assert cancel(job_id, client=client)["status"] == "cancelled"
    assert status(job_id, follow=True, client=client)[0]["status"] == "cancelled"
    wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    assert "<polyline" in (tmp_path / "runs" / "flow" / "report.html").read_text()


@pytest.fixture
def ftp_url(tmp_path):
    """The URL, with its password, of a loopback FTP server for `tmp_path`."""
    authorizer = DummyAuthorizer()
    authorizer.add_user("ann", "s3cret", str(tmp_path))
    server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": authorizer}))
    stopped = threading.Event()

    def serve():
        with server:
            while not stopped.is_set():
                server.serve_forever(timeout=0.05, blocking=False, handle_exit=False)

    thread = threading.Thread(target=serve)
    thread.start()
    yield f"ftp://ann:s3cret@127.0.0.1:{server.address[1]}"
    stopped.set()
    thread.join()


def test_password_reaches_runner_and_workers_but_no_file(workflow_writer, external_cluster, ftp_url, tmp_path):
    client = external_cluster.start(1).client
    file = workflow_writer({"do": "prepare", "corpus": "$url/test", "recipe": "mfcc"}, variables={"url": None})
    job_id = submit(file, overrides={"url": ftp_url}, client=client)
    (state,) = status(job_id, follow=True, client=client)
    assert (state["status"], state["message"]) == ("finished", "")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_status_of_diverged_curve(client):
    with open_job("diverged", client) as job, job.track_stage("EM") as progress:
        assert job.client
        progress.advance(loss=math.nan)
    (state,) = status(job.state.id, client=client)
    assert math.isnan(state["curves"]["EM: loss"][0][1])


def test_unknown_job_is_named(client):
    with pytest.raises(HighbandError, match="nonesuch: this scheduler has no such job"):
        cancel("nonesuch", client=client)


def test_incompatible_registry_is_rejected(client, monkeypatch):
    """The shared cluster's scheduler runs in this process, so it sees the patched class."""
    monkeypatch.delattr(JobRegistry, "protocol_version")
    monkeypatch.setattr(scheduler, "fetch_build_id", lambda client: "0.0.1")
    with pytest.raises(HighbandError, match=r"the scheduler has highband 0\.0\.1"):
        status(client=client)
