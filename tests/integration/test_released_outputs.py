"""Each command recognises what version 0.2 wrote as highband's own, and still protects an edited copy."""

import zipfile
from pathlib import Path

import pytest

from highband import HighbandError, workflows
from highband.storage.outputs import OutputFile, OutputStatus, compute_identifier

ARCHIVE = Path(__file__).parents[1] / "storage" / "datasets" / "format-2.zip"
EXTENDED = [
    ("calls", "wav", "a.wav", None),
    ("calls", "flac", "a.flac", "flac"),
    ("shards/0.tar", "shard", "0.tar", None),
]


@pytest.fixture
def released(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("source", "output", "name", "format"), EXTENDED)
def test_extend_replaces_own_output(released, client, source, output, name, format):
    path = released / output / name
    content = path.read_bytes()

    def run_extend():
        return workflows.extend(released / source, released / output, format=format, client=client)["files"]

    path.write_bytes(content + bytes(512))
    assert run_extend() == {"failed": 1}
    path.write_bytes(content)
    assert run_extend() == {"extended": 1}
    assert run_extend() == {"up to date": 1}


def test_evaluate_replaces_own_report(released, client):
    def run_evaluate():
        workflows.evaluate(released / "one", metrics=[], report=released / "report", client=client)

    path = released / "report" / "scores.csv"
    content = path.read_bytes()
    path.write_bytes(content + b"edited")
    with pytest.raises(HighbandError, match="has been edited"):
        run_evaluate()
    path.write_bytes(content)
    run_evaluate()
    assert path.read_bytes() != content


def test_run_reuses_own_directory(released, client, monkeypatch):
    monkeypatch.chdir(released)
    workflows.run(released / "run.yaml", client=client)
    assert len(list((released / "run" / "events").glob("*.jsonl"))) == 2


def test_manifest_record_is_read(released):
    location = compute_identifier("/tmp/highband/table/calls.csv")  # where the source manifest was
    file = OutputFile(str(released / "manifest" / "calls.csv"), "extend", location=location)
    assert file.get_status() is OutputStatus.STALE
