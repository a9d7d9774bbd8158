"""How `prepare`, `train`, `evaluate` and `certainty` treat TIMIT, and file names that are not UTF-8."""

import json
import os
import shutil

import pytest
import xarray

from highband.workflows import certainty, evaluate, prepare, train
from tests.support import SPEECH
from tests.workflows.commands.helpers import SMALL_CERTAINTY_GRID, SMALL_RECIPE, fail_on_connect

TIMIT_NAMES = [  # only the first and the last are in the thesis's split
    "TEST/DR1/MDAB0/SX49.flac",
    "TEST/DR1/MDAB0/SA1.flac",
    "TEST/DR1/FAKS0/SX43.flac",
    "TRAIN/DR1/FCJF0/SA1.flac",
    "TRAIN/DR1/FCJF0/SX37.flac",
]
RECORDINGS = sorted((SPEECH / "test").iterdir())


@pytest.fixture(scope="module")
def timit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpora") / "TIMIT"
    for name, recording in zip(TIMIT_NAMES, RECORDINGS, strict=False):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(recording, directory / name)
    return directory


def test_timit_test_directory_is_labelled_test(timit, tmp_path, client):
    assert prepare(timit / "TEST", tmp_path / "store", recipe=SMALL_RECIPE, client=client)["files"] == 1
    assert xarray.open_zarr(tmp_path / "store").split.values.tolist() == ["test"]
    prepare(timit / "TEST", tmp_path / "store", recipe=SMALL_RECIPE, split="test", client=fail_on_connect)


def test_timit_list_is_not_filtered(timit, tmp_path, client):
    file_list = tmp_path / "files.txt"
    file_list.write_text("".join(f"{timit / name}\n" for name in TIMIT_NAMES))
    assert prepare(file_list, tmp_path / "store", recipe=SMALL_RECIPE, client=client)["utterances"] == 5
    assert train(file_list, tmp_path / "model", recipe=SMALL_RECIPE, client=client)["files"] == 5
    assert evaluate(file_list, metrics=[], client=client).table.sizes["file"] == 5
    certainty(file_list, tmp_path / "store", size=SMALL_CERTAINTY_GRID, cache=tmp_path / "cache", client=client)
    (train_store,) = (tmp_path / "cache").glob("train-*.zarr")
    assert xarray.open_zarr(train_store).sizes["utterance"] == 5


def test_non_utf8_names(tmp_path, client):
    """The corpus's directory, one readable file and one corrupt file have Latin-1 names."""
    corpus = shutil.copytree(SPEECH / "test", tmp_path / os.fsdecode(b"donn\xe9es"))
    next(corpus.iterdir()).rename(corpus / os.fsdecode(b"a\xe9.flac"))
    (corpus / os.fsdecode(b"cass\xe9.wav")).write_text("not audio")
    expected_failed = [rf"{tmp_path}/donn\udce9es/cass\udce9.wav"]

    assert list(prepare(corpus, tmp_path / "store", recipe=SMALL_RECIPE, client=client)["failed"]) == expected_failed
    assert list(prepare(corpus, tmp_path / "store", recipe=SMALL_RECIPE, client=fail_on_connect)["failed"])

    evaluate(corpus, metrics=[], report=tmp_path / "scores", client=client)
    assert list(json.loads((tmp_path / "scores" / "scores.json").read_text())["failed"]) == expected_failed
    assert r"a\udce9.flac" in (tmp_path / "scores" / "scores.csv").read_text()
    assert expected_failed[0] in (tmp_path / "scores" / "report.html").read_text()

    certainty(corpus, tmp_path / "store", size=SMALL_CERTAINTY_GRID, report=tmp_path / "certainty", client=client)
    assert list(json.loads((tmp_path / "certainty" / "certainty.json").read_text())["failed"]) == expected_failed
