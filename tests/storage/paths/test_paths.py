import os
import zipfile

import numpy as np
import pytest

from highband import HighbandError
from highband.storage import corpora, paths
from tests.support import save_audio


@pytest.mark.parametrize("name", ["exp::v2/store", "model[1]", "a*?", "s3:x", "a b#c%20", "~/x", "http://x"])
def test_local_name_is_literal(tmp_path, name):
    (tmp_path / "~").mkdir()
    (tmp_path / "http:").mkdir()
    url = paths.make_absolute(name, str(tmp_path))
    paths.write_bytes(url, b"abc")
    assert (tmp_path / name).read_bytes() == paths.read_bytes(url) == b"abc"
    assert paths.read_ranges([url, url], [2, 0], [3, 2]) == [b"c", b"ab"]


def test_key_is_not_a_pattern(tmp_path):
    directory = f"memory:/{tmp_path}"
    for name in ("model[1]/a", "model1/a", "model*/a", "exp/::v2"):
        paths.write_bytes(paths.join(directory, name), name.encode())
    assert paths.list_files_recursively(paths.join(directory, "model[1]")) == ["a"]
    paths.remove_file(paths.join(directory, "model[1]/a"))
    paths.remove_file(paths.join(directory, "model*/a"))
    assert paths.list_files_recursively(directory) == ["exp/::v2", "model1/a"]


def test_parent_follows_link(tmp_path):
    (tmp_path / "far" / "away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "away")
    assert paths.make_absolute("link/../a.wav", str(tmp_path)) == str(tmp_path / "far" / "a.wav")


def test_failed_write_keeps_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), paths.write_atomically(str(tmp_path / "a")) as temporary_path:
        paths.write_bytes(temporary_path, b"new")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_text() == "old"


@pytest.mark.parametrize(
    "chain", ["zip://day::calls.zip", "zip://day/list.txt::{remote}/calls.zip", "simplecache::{remote}/day"]
)
def test_chained_url_is_read_only(tmp_path, monkeypatch, chain):
    monkeypatch.chdir(tmp_path)
    remote = f"memory:/{tmp_path}"
    content = save_audio(tmp_path / "made.wav", np.full(9, 0.5)).read_bytes()
    with zipfile.ZipFile("calls.zip", "w") as archive:
        archive.writestr("day/a[1].wav", content)
        archive.writestr("day/list.txt", "a[1].wav")
    paths.write_bytes(f"{remote}/calls.zip", (tmp_path / "calls.zip").read_bytes())
    paths.write_bytes(f"{remote}/day/a[1].wav", content)
    (file,) = corpora.list_recordings(paths.make_absolute(chain.format(remote=remote)))
    assert file.name == "a[1].wav"
    with corpora.open_source(file) as recording:
        assert next(recording.blocks).tolist() == [[0.5]] * 9
    with pytest.raises(HighbandError, match="can only be read"):
        paths.write_bytes(paths.make_absolute("zip://day/b.wav::calls.zip"), b"")
