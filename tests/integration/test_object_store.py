"""Against SeaweedFS, a real S3-compatible server, on loopback. A proxy in front of it injects faults."""

import http.client
import io
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import soundfile
from distributed import Client

from highband import HighbandError
from highband.storage import paths
from highband.storage.outputs import locks
from highband.workflows import extend, prepare, train
from tests.support import SPEECH, find_free_port, wait_until

RECIPE = {"base": "mfcc", "mixture": {"components": 1}}
ERROR_CODES = {403: "AccessDenied", 500: "InternalError", 501: "NotImplemented"}


class FaultProxy(BaseHTTPRequestHandler):
    """Forwards each request, unless the server's `inject_fault(request)` returns an error status."""

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.inject_fault(self):
            code = ERROR_CODES[status]
            headers, body = {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        else:
            status, headers, body = self.forward_request()
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def forward_request(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        connection.request(self.command, self.path, self.body, dict(self.headers))
        with connection.getresponse() as response:
            reply = response.status, dict(response.headers), response.read()
        connection.close()
        return reply

    protocol_version = "HTTP/1.1"
    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    weed, port = shutil.which("weed") or pytest.skip("needs SeaweedFS"), find_free_port()
    ports = [
        f"-{name}.port{kind}={find_free_port()}" for name in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    options = [
        f"-dir={tmp_path_factory.mktemp('weed')}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        f"-s3.port={port}",
        f"-s3.port.grpc={find_free_port()}",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=200",
        "-master.telemetry=false",
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultProxy) as server, pytest.MonkeyPatch.context() as monkeypatch:
        server.upstream_port = port
        environment = {
            "ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "EC2_METADATA_DISABLED": "true",
        }
        for name, value in environment.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        process = subprocess.Popen([weed, "server", *ports, *options], stderr=subprocess.DEVNULL)
        threading.Thread(target=server.serve_forever).start()
        try:
            wait_until(lambda: is_listening(port))
            yield server
        finally:
            server.shutdown()
            process.kill()
            process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def s3(proxy):
    proxy.inject_fault = lambda request: None
    return fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex

    def is_writable():
        with suppress(Exception):
            s3.makedirs(name, exist_ok=True)
            s3.pipe_file(f"{name}/.ready", b"yes")
            return True

    wait_until(is_writable)
    return name


def test_train_and_extend(s3, bucket, narrow):
    for path in sorted((SPEECH / "train").iterdir())[:4]:
        s3.pipe_file(f"{bucket}/train/{path.name}", path.read_bytes())
    soundfile.write(call := io.BytesIO(), narrow[:8000], 8000, "ULAW", format="WAV")
    s3.pipe_file(f"{bucket}/calls/day 1/a.wav", call.getvalue())
    foreign = [f"{bucket}/{key}" for key in ("model1/zarr.json", "model1/feature_mean/c/0", "model[1]/.git/c/0")]
    for key in foreign:
        s3.pipe_file(key, b"foreign")
    s3.mkdir(f"{bucket}-store")

    url, store = f"s3://{bucket}", f"s3://{bucket}-store"  # the store is a bucket's root
    # The worker starts only now, and so inherits the server's address.
    with Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0", set_as_default=False) as client:
        for _ in range(2):
            prepare(f"{url}/train", store, recipe=RECIPE, client=client)
        for seed in (0, 1):
            assert train(store, f"{url}/model[1]", seed=seed, client=client)["seed"] == seed
        for status in ("extended", "up to date"):
            result = extend(f"simplecache::{url}/calls", f"{url}/wide", model=f"{url}/model[1]", client=client)
            assert result["files"] == {status: 1}
    assert [s3.cat_file(key) for key in foreign] == [b"foreign"] * 3
    assert not [key for key in s3.find(bucket) + s3.find(store) if "highband-work" in key]
    assert soundfile.info(io.BytesIO(s3.cat_file(f"{bucket}/wide/day 1/a.wav"))).frames == 16000


def test_expired_lease_is_succeeded(s3, bucket, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.2)
    output = f"s3://{bucket}/model"
    lease = locks.get_lock_url(locks.get_work_directory(output))
    s3.pipe_file(lease, b"left by a killed run")
    with pytest.raises(locks.OutputLockedError):
        locks._create_lease(lease, output, "another holder")
    with locks.lock_output(output):
        assert s3.exists(f"{lease}.1")


def test_lease_survives_500_after_put(s3, bucket, proxy):
    statuses = []

    def fail_after_first_put(request):
        if "If-None-Match" in request.headers and not statuses:
            statuses.append(request.forward_request()[0])
            return 500
        return None

    proxy.inject_fault = fail_after_first_put
    with locks.lock_output(f"s3://{bucket}/model") as work_directory:
        assert paths.exists(locks.get_lock_url(work_directory))
    assert statuses == [200]
    assert paths.list_files_recursively(work_directory) == []


def deny_listing(request):
    """Without s3:ListBucket, S3 answers 403 to a listing, and in place of every 404."""
    is_missing = request.command in ("GET", "HEAD") and request.forward_request()[0] == 404
    return 403 if is_missing or "list-type" in request.path else None


FAULTS = {
    "s3:ListBucket": deny_listing,
    "s3:DeleteObject": lambda request: 403 if request.command == "DELETE" else None,
    "s3:PutObject": lambda request: 403 if request.command == "PUT" else None,
    "conditional writes.*upgrade the server": lambda request: 501 if "If-None-Match" in request.headers else None,
}


@pytest.mark.parametrize("remedy", FAULTS)
def test_fault_names_remedy_before_any_work(s3, bucket, proxy, client, remedy):
    proxy.inject_fault = FAULTS[remedy]
    with pytest.raises(HighbandError, match=f"^s3://{bucket}/.*{remedy}"):
        prepare(SPEECH / "test", f"s3://{bucket}/store", recipe=RECIPE, client=client)
    proxy.inject_fault = lambda request: None
    assert s3.find(bucket) == [f"{bucket}/.ready"]
