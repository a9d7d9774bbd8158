"""Front ends from a user's own package, which is installed here by putting its files on the path."""

import pickle
import sys

import numpy as np
import pytest

import highband
from highband.storage import front_ends, recipes
from highband.storage.datasets import models
from highband.storage.outputs import compute_cache_key
from tests.pipeline.small_models import build_small_model

PLUGIN = """
from highband.pipeline.frontends.mfcc import MfccFrontEnd

class Tilted(MfccFrontEnd, frozen=True, tag="tilted"):
    tilt: float = 1.0

    def compute_narrowband_features(self, power):
        return super().compute_narrowband_features(power**self.tilt)
"""
ENTRY_POINTS = """
[highband.front_ends]
tilted = my_speech:Tilted
misnamed = my_speech:Tilted
no_class = os:getcwd
missing = my_speech:Missing
"""
TILTED = {"base": "mfcc", "front_end": {"kind": "tilted", "tilt": 0.5}}


@pytest.fixture
def entry_points_file(tmp_path, monkeypatch):
    (tmp_path / "my_speech.py").write_text(PLUGIN)
    dist_info = tmp_path / "my_speech-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-speech\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    yield dist_info / "entry_points.txt"
    sys.modules.pop("my_speech", None)


@pytest.fixture
def saved(entry_points_file, wide, narrow, tmp_path):
    model = build_small_model(TILTED, wide, narrow)
    models.save_model(model, str(tmp_path / "model"), str(tmp_path / "work"))
    return model


def test_plugin_model_round_trips(saved, narrow, tmp_path):
    loaded = pickle.loads(pickle.dumps(highband.load(tmp_path / "model")))
    assert loaded.recipe == saved.recipe
    assert loaded.recipe.front_end == sys.modules["my_speech"].Tilted(tilt=0.5)
    np.testing.assert_array_equal(highband.extend(narrow[:8000], loaded), highband.extend(narrow[:8000], saved))


def test_model_imports_only_declared_plugins(saved, entry_points_file, tmp_path):
    entry_points_file.unlink()
    del sys.modules["my_speech"]
    with pytest.raises(highband.HighbandError, match=r"`tilted`.*install"):
        highband.load(tmp_path / "model")
    metadata_file = tmp_path / "model" / "zarr.json"
    metadata_file.write_text(metadata_file.read_text().replace('"tilted"', '"my_speech:Tilted"'))
    with pytest.raises(highband.HighbandError, match=r"`my_speech:Tilted`.*install"):
        highband.load(tmp_path / "model")
    assert "my_speech" not in sys.modules


def test_built_in_recipe_imports_no_plugin(entry_points_file):
    recipes.load_recipe("mfcc")
    assert "my_speech" not in sys.modules


@pytest.mark.parametrize(
    ("front_end", "message"),
    [
        ({"kind": "tiltd"}, "did you mean `tilted`"),
        ({"kind": "tilted", "tlt": 1}, "did you mean `tilt`"),
        ({"kind": "misnamed"}, 'tag="misnamed"'),
        ({"kind": "no_class"}, "subclass of FrontEnd"),
        ({"kind": "missing"}, "cannot be imported"),
    ],
)
def test_invalid_plugin_is_reported(entry_points_file, front_end, message):
    with pytest.raises(highband.HighbandError, match=message):
        recipes.load_recipe({"front_end": front_end})


def test_cache_key_includes_plugin_version(entry_points_file):
    def compute_key():
        front_ends.get_plugin_version.cache_clear()
        return compute_cache_key("features", recipes.load_recipe(TILTED))

    def set_package_version(version):
        entry_points_file.with_name("METADATA").write_text(f"Name: my-speech\nVersion: {version}\n")

    first_key = compute_key()
    set_package_version("1.1")
    assert compute_key() != first_key

    sys.modules["my_speech"].Tilted.algorithm_version = 7
    declared_key = compute_key()
    set_package_version("1.2")
    assert compute_key() == declared_key
    sys.modules["my_speech"].Tilted.algorithm_version = 8
    assert compute_key() != declared_key
