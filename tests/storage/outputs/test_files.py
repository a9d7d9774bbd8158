import json
import os

import pytest

from highband.storage.outputs import OutputFile, OutputStatus, OverwriteError, results


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores.csv"


def test_modified_file_is_neither_replaced_nor_removed(path):
    file = OutputFile(str(path))
    file.write(b"first")
    file.write(b"second")
    path.write_bytes(b"edited")
    with pytest.raises(OverwriteError, match="has been edited"):
        file.write(b"third")
    file.remove()
    assert path.read_bytes() == b"edited"
    path.write_bytes(b"second")
    file.remove()
    assert not list(path.parent.iterdir())


def test_file_created_during_write_is_kept(path):
    with pytest.raises(OverwriteError, match="did not write it"), OutputFile(str(path)).create() as temporary_path:
        open(temporary_path, "x").close()
        path.write_text("foreign")
    assert {entry.name: entry.read_text() for entry in path.parent.iterdir()} == {path.name: "foreign"}


@pytest.mark.parametrize(
    ("command", "location", "status"),
    [("info", "a", OutputStatus.OTHER_COMMAND), ("evaluate", "b", OutputStatus.OTHER_INPUT)],
)
def test_other_owner_requires_overwrite(path, command, location, status):
    OutputFile(str(path), "evaluate", location="a").write(b"first")
    with pytest.raises(OverwriteError, match=status.value):
        OutputFile(str(path), command, location=location).write(b"second")
    assert path.read_bytes() == b"first"
    OutputFile(str(path), command, location=location, overwrite=True).write(b"second")
    assert OutputFile(str(path), command, location=location).get_status() is OutputStatus.STALE


def test_log_without_sidecar_requires_overwrite(tmp_path):
    path = tmp_path / "highband-log.jsonl"
    path.write_text(json.dumps({"input": "/a.wav", "output": "/b.wav", "status": "extended"}) + "\n")
    with pytest.raises(OverwriteError, match="use --overwrite"):
        OutputFile(str(path), overwrite=False).check()
    with OutputFile(str(path), overwrite=True).open_log() as log:
        log.write("{}\n")
    assert {entry.name for entry in tmp_path.iterdir()} == {path.name, f".{path.name}.highband"}


def test_unfinished_log_is_replaceable(path):
    with OutputFile(str(path)).open_log() as log:
        print('{}\n{"input": "', end="", file=log, flush=True)
        assert OutputFile(str(path)).get_status() is OutputStatus.STALE


def test_record_directory_holds_sidecar(tmp_path):
    file = OutputFile(str(tmp_path / "shar" / "cuts"), record_directory=str(tmp_path / "records"))
    file.write(b"first")
    file.write(b"second")
    assert os.listdir(tmp_path / "shar") == ["cuts"]


def test_result_is_computed_once_per_key(path):
    values = iter(range(3))
    assert [results.load_or_compute(str(path), key, lambda: next(values)) for key in "aab"] == [0, 0, 1]


def test_result_with_non_utf8_name(path):
    saved = results.save_result(str(path), "key", {"failed": {os.fsdecode(b"\xe9.wav"): "is damaged"}})
    assert saved == results.load_cached_result(str(path), "key") == {"failed": {"\\udce9.wav": "is damaged"}}


def test_result_is_stale_without_its_sibling(path):
    OutputFile(str(path), "evaluate").write(b"scores")
    url = str(path.with_name("result.json"))
    results.save_result(url, "key", 1, with_siblings=True)
    assert results.load_cached_result(url, "key") == 1
    path.unlink()
    assert results.load_cached_result(url, "key") is None
