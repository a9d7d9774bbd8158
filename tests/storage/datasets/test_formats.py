"""Stored formats. Released versions wrote the archives: 0.1 wrote ``format-1.zip``, and 0.2 ``format-2.zip``.

Each holds a small store, small models, and the audio that its version made with them.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray

import highband
from highband.storage.datasets import groups, models, zarr_io
from highband.storage.datasets.features import FeatureStore
from highband.storage.datasets.selections import Selection
from highband.storage.outputs import OutputStatus
from highband.workflows import info
from tests.support import measure_snr_db

ARCHIVES = {version: Path(__file__).parent / f"format-{version}.zip" for version in (1, 2)}
CORRUPTIONS = {
    "removed": Path.unlink,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path: path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:]),
}


@pytest.fixture
def released(tmp_path):
    """The directory of each extracted archive, by format."""
    for version, path in ARCHIVES.items():
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path / str(version))
    return {version: tmp_path / str(version) for version in ARCHIVES}


@pytest.fixture
def model(released, tmp_path):
    """A small tree, written by this version."""
    models.save_model(highband.load(released[1] / "tree"), str(tmp_path / "model"), str(tmp_path), "key")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("version", "name"), [(1, "tree"), (1, "lsf"), (1, "delta"), (1, "bands"), (2, "tree"), (2, "network")]
)
def test_released_model_gives_same_audio(released, version, name):
    audio = np.load(released[version] / "audio.npz")
    assert info(released[version] / name)["format"] == version
    assert measure_snr_db(audio[name], highband.extend(audio["narrow"], highband.load(released[version] / name))) > 70


@pytest.mark.parametrize("name", ["tree", "network"])
def test_released_model_round_trips(released, tmp_path, name):
    expected = xarray.open_zarr(released[2] / name, chunks=None)
    models.save_model(highband.load(released[2] / name), str(tmp_path / "copy"), str(tmp_path), expected.origin)
    actual = xarray.open_zarr(tmp_path / "copy", chunks=None)
    xarray.testing.assert_equal(actual, expected)
    assert highband.load(tmp_path / "copy").recipe == highband.load(released[2] / name).recipe
    updated = {key: actual.attrs[key] for key in ("recipe", "fingerprint", "seal")}  # the recipe gains newer fields
    assert actual.attrs == expected.attrs | updated | {"unreadable": []}


@pytest.mark.parametrize(("version", "name"), [(1, "store"), (2, "run/store")])
def test_released_store_opens_whole(released, version, name):
    path = released[version] / name
    dataset = xarray.open_zarr(path, consolidated=False)
    frames = FeatureStore.open(str(path)).take_sample(10**6).read()
    np.testing.assert_array_equal(frames.features, dataset.features)
    np.testing.assert_array_equal(frames.targets, dataset.targets)
    assert info(path)["frames"] == dataset.sizes["frame"]
    assert [utterance.name for utterance in Selection.from_dataset(dataset).utterances] == dataset.name.values.tolist()


@pytest.mark.parametrize(("name", "kind"), [("run/store", "store"), ("tree", "model"), ("network", "model")])
def test_released_output_is_intact_and_replaceable(released, name, kind):
    url = str(released[2] / name)
    assert groups.check_output(url, kind, groups.read_attributes(url)["origin"]) is OutputStatus.CURRENT
    assert groups.check_output(url, kind, "another key") is OutputStatus.STALE


def test_model_loads_from_archive(released):
    assert info(f"zip://tree::{ARCHIVES[1]}")["levels"] == info(released[1] / "tree")["levels"]


def test_replacing_format_1_keeps_only_foreign_files(released):
    directory = released[1]
    (directory / "tree" / "notes.txt").write_text("foreign")
    names = {}
    for name in ("tree", "new"):
        models.save_model(highband.load(directory / "lsf"), str(directory / name), str(directory))
        names[name] = {path.relative_to(directory / name) for path in (directory / name).rglob("*")}
    assert names["tree"] == names["new"] | {Path("notes.txt")}


def test_model_opens_with_xarray(model):
    dataset = xarray.open_zarr(model)
    assert float(dataset.shape_1_weights.sum()) == pytest.approx(1)
    assert dataset.shape_1_covariances.dims == ("shape_1_component", "shape_1_row", "shape_1_column")
    assert dataset.target_mean.sel(target="gain").target_low_hz == 4000
    assert dataset.attrs["recipe"]["memory"]["kind"] == "tree"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"complete": False}, "unfinished"),
        ({"format": 99}, "newer"),
        ({"format": None}, "`format` must be"),
        ({"recipe": {"memory": 1}}, "damaged"),
        ({"diagonal": {}}, "damaged"),
    ],
)
def test_invalid_attributes_are_rejected(model, change, message):
    metadata = json.loads((model / "zarr.json").read_text())
    (model / "zarr.json").write_text(json.dumps(metadata | {"attributes": metadata["attributes"] | change}))
    with pytest.raises(highband.HighbandError, match=message):
        info(model)


@pytest.mark.parametrize("name", ["shape_1_means/c/0/0", "feature_mean/zarr.json", "zarr.json"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_model_is_stale_and_unusable(model, name, corruption):
    assert groups.check_output(str(model), "model", "key") is OutputStatus.CURRENT
    models.compute_extension_key(model)
    CORRUPTIONS[corruption](model / name)
    assert groups.check_output(str(model), "model", "key") is OutputStatus.STALE
    with pytest.raises(highband.HighbandError, match="damaged"):
        models.compute_extension_key(model)


def test_output_is_stale_once_input_is_readable(model, tmp_path):
    models.save_model(highband.load(model), str(model), str(tmp_path), "key", [str(tmp_path / "a.wav")])
    assert groups.check_output(str(model), "model", "key") is OutputStatus.CURRENT
    (tmp_path / "a.wav").write_bytes(b"RIFF")
    assert groups.check_output(str(model), "model", "key") is OutputStatus.STALE


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_fast_read_matches_zarr_and_detects_damage(released, corruption):
    path = released[2] / "network"
    expected = xarray.open_zarr(path, chunks=None).network_input
    np.testing.assert_array_equal(zarr_io.read_array_unverified(str(path), "network_input"), expected)
    CORRUPTIONS[corruption](path / "network_input/c/0/0")
    with pytest.raises(highband.HighbandError, match="damaged"):
        highband.load(path)
