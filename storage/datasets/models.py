"""Stored models. They are written as Datasets and read without xarray, so that `extend` starts quickly."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import msgspec
import numpy as np

from highband.pipeline.errors import HighbandError
from highband.pipeline.models import get_model_class
from highband.pipeline.models.base import Model
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
from highband.storage import front_ends, paths
from highband.storage.checksums import compute_checksum
from highband.storage.datasets import groups, schema, zarr_io
from highband.storage.outputs import compute_cache_key
from highband.storage.outputs.manifests import METADATA_NAME
lazy from highband.storage import recipes

DEFAULT_MODEL = "default"
BUNDLED_MODELS = (DEFAULT_MODEL, "low-distortion")
MAX_CACHED_MODELS = 4  # in each process

_cache: dict[tuple[str, str], Model] = {}  # by reference and fingerprint


class ModelAttributes(msgspec.Struct):
    """The attributes that every model has. `recipe` is as it was stored, since the fingerprint covers that form."""

    recipe: dict[str, Any]
    about: dict[str, Any]
    fingerprint: str


class _ArrayReader(dict[str, Array]):
    """The `ArraySource` of the model at `url`. It holds the arrays that have been read."""

    def __init__(self, url: str) -> None:
        self._url = url

    def __missing__(self, name: str) -> Array:
        self[name] = zarr_io.read_array_unverified(self._url, schema.get_declaration("model", name).name)
        return self[name]

    def get(self, name: str, /) -> Array | None:  # type: ignore[override]
        return self[name] if paths.exists(paths.join(self._url, name, METADATA_NAME)) else None


def get_reference(model: paths.Location, base: str = ".") -> str:
    """Return the name of `model` that is valid on every machine: a bundled name, or an absolute path or URL."""
    return str(model) if model in BUNDLED_MODELS else paths.make_absolute(model, base)


def locate_model(model: paths.Location) -> str:
    """Return the absolute path or URL of `model` on this machine."""
    if model in BUNDLED_MODELS:
        return str(files("highband.storage") / "data" / f"{model}.zarr")
    url = paths.make_absolute(model)
    if not paths.exists(url) and model in recipes.list_built_in():
        raise HighbandError(f"{model}: is a recipe, not a model: `highband train CORPUS MODEL --recipe {model}`")
    return url


def read_fingerprint(model: paths.Location) -> str:
    """Return the checksum of its recipe and arrays that `model` records. Only `load` verifies it."""
    url = locate_model(model)
    recorded = groups.read_validated_attributes(url, "model").get("fingerprint")
    if not isinstance(recorded, str):
        raise groups.DamagedDatasetError(url, "model")
    return recorded


def compute_extension_key(model: paths.Location) -> str:
    """Return the cache key of the audio that `model` produces, from its fingerprint and the algorithm versions.

    The model is loaded and verified, so that no output of a damaged one counts as current.
    """
    recorded = read_fingerprint(model)
    return compute_cache_key("extension", recorded, _load_into_cache(get_reference(model), recorded).recipe.front_end)


def load_cached_model(model: str, expected_fingerprint: str) -> Model:
    """Return `model`, which must have `expected_fingerprint`. Each process loads it once, however many tasks ask."""
    return _cache.get((model, expected_fingerprint)) or _load_into_cache(model, expected_fingerprint)


def _load_into_cache(model: str, expected_fingerprint: str) -> Model:
    if read_fingerprint(model) != expected_fingerprint:
        raise RuntimeError(f"{model}: changed while the job was running: start it again")
    loaded = _cache[model, expected_fingerprint] = load(model)
    for oldest in list(_cache)[:-MAX_CACHED_MODELS]:
        _cache.pop(oldest, None)
    return loaded


def save_model(
    model: Model, url: str, work_directory: str, cache_key: str = "", unreadable: Sequence[str] = ()
) -> None:
    """Write `model` to `url`, replacing any model there.

    Parameters
    ----------
    model
        The trained model.
    url
        Path or URL of the output directory.
    work_directory
        Where a local output is staged.
    cache_key
        Key of the speech and settings that it was trained with.
    unreadable
        URLs of the inputs that could not be read. The model is stale once one of them can be.
    """
    arrays = model.to_arrays()
    attributes = {
        "recipe": model.recipe,
        **model.to_attributes(),
        "origin": cache_key,
        "unreadable": unreadable,
        "fingerprint": _compute_fingerprint(model.recipe, arrays),
    }
    coordinates = schema.build_model_coordinates(model.recipe, arrays)
    with groups.create_group(url, "model", work_directory, arrays | coordinates, attributes):
        pass  # a model has no deferred rows


def load(model: paths.Location = DEFAULT_MODEL) -> Model:
    """Load a model of any kind and format, and verify its fingerprint.

    Parameters
    ----------
    model
        Path or URL of a model's directory, or a bundled model: ``"default"`` or ``"low-distortion"``.

    Returns
    -------
    Model
        The model, for `highband.extend` and the extenders. It is immutable, and may be shared between threads.

    Raises
    ------
    HighbandError
        If the model is missing, unfinished or damaged, or its front end is not installed.
    """
    url = locate_model(model)
    attributes = groups.read_validated_attributes(url, "model")
    arrays = _ArrayReader(url)
    try:
        stored = msgspec.convert(attributes, ModelAttributes)
        recipe = front_ends.convert_recipe(stored.recipe, url)
        loaded = get_model_class(recipe).from_arrays(recipe, arrays, attributes)
    except groups.CORRUPTION_ERRORS as error:
        raise groups.DamagedDatasetError(url, "model") from error
    if _compute_fingerprint(stored.recipe, arrays) != stored.fingerprint:
        raise groups.DamagedDatasetError(url, "model")
    return loaded


def _compute_fingerprint(recipe: Recipe | Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    """Return the checksum of `recipe` and `arrays`. It excludes coordinates, which format 1 did not have."""
    blocks = [np.ascontiguousarray(arrays[name]).tobytes() for name in sorted(arrays)]
    return compute_checksum([msgspec.json.encode(recipe, order="sorted"), *blocks], "sha256")[:16]
