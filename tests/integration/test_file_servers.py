"""The commands on FTP and SFTP servers on loopback, with workers that were started before the URL was known."""

import json
import shutil

import pytest
import soundfile
from distributed import Client, LocalCluster

from highband import workflows
from highband.storage.paths import passwords
from tests.storage.servers import SECRET, SERVERS
from tests.support import SPEECH, run_highband, save_audio


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def client(home):
    """A cluster whose worker reads ``known_hosts`` from `home`."""
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0", env={"HOME": str(home)})
    with cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture(params=SERVERS)
def server(request, tmp_path, home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(passwords, "_passwords", {})
    with SERVERS[request.param](tmp_path) as url:
        yield url


def assert_no_password(directory, *results):
    assert SECRET not in json.dumps(results, default=str)
    assert not [path for path in directory.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_train_and_extend(server, tmp_path, client, narrow, capfd):
    (tmp_path / "corpus").mkdir()
    for path in sorted((SPEECH / "train").iterdir())[:4]:
        shutil.copy(path, tmp_path / "corpus")
    save_audio(tmp_path / "calls" / "day 1" / "a.wav", narrow[:8000])
    for directory in ("corpus", "calls"):
        (tmp_path / directory / "bad.wav").write_bytes(b"RIFF, but not audio")

    recipe = {"base": "mfcc", "mixture": {"components": 1}}
    results = [
        workflows.prepare(f"{server}/corpus", f"{server}/out/store", recipe=recipe, client=client),
        workflows.train(f"{server}/out/store", f"{server}/out/model", client=client),
    ]
    assert len(results[0]["failed"]) == 1
    for status in ("extended", "up to date"):
        results.append(
            workflows.extend(f"{server}/calls", f"{server}/out/wide", model=f"{server}/out/model", client=client)
        )
        assert results[-1]["files"] == {status: 1, "failed": 1}
    assert soundfile.info(tmp_path / "out" / "wide" / "day 1" / "a.wav").frames == 16000
    assert not list(tmp_path.rglob("*highband-work"))
    assert_no_password(tmp_path, results, capfd.readouterr())


def test_single_file_from_command_line(server, tmp_path, narrow):
    save_audio(tmp_path / "a.wav", narrow[:8000])
    succeeded = run_highband("extend", f"{server}/a.wav", f"{server}/new/b.wav", "--json")
    assert succeeded.returncode == 0, succeeded.stderr
    assert soundfile.info(tmp_path / "new" / "b.wav").frames == 16000
    failed = run_highband("extend", f"{server}/a.wav", f"{server}/protected/b.wav")
    assert failed.returncode == 1
    assert "/protected/" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert_no_password(tmp_path, succeeded.stdout, succeeded.stderr, failed.stdout, failed.stderr)


def test_workflow_records_no_password(server, tmp_path, tmp_path_factory, client, narrow):
    save_audio(tmp_path / "calls" / "a.wav", narrow[:8000])
    workflow = tmp_path_factory.mktemp("workflow") / "run.yaml"
    step = {"do": "extend", "input": f"{server}/calls", "output": f"{server}/wide"}
    workflow.write_text(json.dumps({"folder": f"{server}/run", "steps": [step]}))
    result = workflows.run(workflow, client=client)
    assert (tmp_path / "wide" / "a.wav").exists()
    assert (tmp_path / "run" / "report.html").exists()
    assert_no_password(tmp_path, result)
