import hashlib
import os

import msgspec
import pytest

from highband.storage import recipes
from highband.storage.outputs import cache_keys, compute_cache_key, compute_identifier


def test_key_hashes_canonical_json():
    text = b'["features", %d, [{"a": 1, "b": 2.0}, "\\udce9"]]' % cache_keys.ALGORITHM_VERSIONS["features"]
    assert (
        compute_cache_key("features", {"b": 2.0, "a": 1}, os.fsdecode(b"\xe9")) == hashlib.sha256(text).hexdigest()[:16]
    )


def test_key_ignores_class_and_field_names():
    class Before(msgspec.Struct):
        rate: float

    class After(msgspec.Struct):
        learning_rate: float = msgspec.field(name="rate")

    assert compute_cache_key("training", Before(0.1)) == compute_cache_key("training", After(0.1))


def test_each_recipe_has_own_key():
    variants = [
        *recipes.list_built_in(),
        {"base": "mfcc", "mixture.components": 3},
        {"base": "mfcc", "front_end.narrow": 9},
    ]
    assert len({compute_cache_key("training", recipes.load_recipe(variant)) for variant in variants}) == len(variants)


def test_key_depends_on_own_version_only(monkeypatch):
    before = [compute_cache_key(algorithm) for algorithm in ("training", "extension")]
    monkeypatch.setattr(cache_keys, "ALGORITHM_VERSIONS", cache_keys.ALGORITHM_VERSIONS | {"training": 0})
    assert compute_cache_key("training") != before[0]
    assert compute_cache_key("extension") == before[1]


def test_unserializable_input_is_rejected():
    with pytest.raises(TypeError, match="got object"):
        compute_cache_key("features", object())


def test_identifier_matches_stored_records():
    assert compute_identifier("/tmp/highband/calls/a.wav", None) == "08093e62c239c2dd"  # from format-2.zip
