"""`info`: describe a model or a feature store."""

from collections.abc import Sequence
from typing import Any

import msgspec

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.errors import HighbandError
from highband.pipeline.inference.extender import Extender
from highband.pipeline.memory import Frames
from highband.pipeline.metrics import diagnostics
from highband.pipeline.models.base import Model
from highband.pipeline.models.gmm.model import GmmModel, require_gmm
from highband.pipeline.recipe import Recipe
from highband.storage import paths
from highband.storage.datasets import groups, models
from highband.storage.datasets.features import FeatureStore
from highband.workflows.commands.info.options import InfoOptions
from highband.workflows.options import accept_options
lazy from highband.workflows.commands.info.report import write_tree_report


@accept_options(InfoOptions)
def info(options: InfoOptions) -> dict[str, Any]:
    """Describe a model or a feature store.

    Returns
    -------
    dict
        The ``recipe``, and either a store's size and its excluded and failed files, or a model's levels, cost, delay
        and training provenance.
    """
    url = models.locate_model(options.path)
    model = None if groups.get_kind(url) == "store" else models.load(options.path)
    description = _describe_store(FeatureStore.open(url)) if model is None else _describe_model(model, url)
    if options.overfitting:
        _add_overfitting_ratios(require_gmm(model, options.path), description["levels"], options.overfitting)
    if options.report:
        write_tree_report(paths.make_absolute(options.report), require_gmm(model, options.path), paths.get_name(url))
    return description


def _describe_store(store: FeatureStore) -> dict[str, Any]:
    return {
        "kind": "store",
        "path": store.url,
        "format": store.attributes["format"],
        "utterances": len(store.lengths),
        "frames": store.frame_count,
        **{key: store.attributes[key] for key in ("files", "hours", "left_out", "failed")},
        "recipe": _describe_recipe(store.recipe),
    }


def _describe_model(model: Model, url: str) -> dict[str, Any]:
    attributes = groups.read_attributes(url)
    return {
        "kind": "model",
        "path": url,
        "format": attributes["format"],
        "fingerprint": attributes["fingerprint"],
        "delay_ms": 1000 * Extender(model).delay / WIDE_RATE,
        **model.about,
        **model.describe(),
        "recipe": _describe_recipe(model.recipe),
    }


def _describe_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the sections of `recipe` that its kind of model uses."""
    return {name: fields for name, fields in msgspec.to_builtins(recipe).items() if name not in recipe.ignored_sections}


def _add_overfitting_ratios(model: GmmModel, level_rows: list[dict[str, Any]], store_urls: Sequence[str]) -> None:
    """Add the key ``overfitting`` to each of `level_rows`."""
    if len(store_urls) != 2:
        raise HighbandError(f"`overfitting` must be 2 stores, for training and test speech, got {len(store_urls)}")
    train, test = (_read_sample(paths.make_absolute(url), model.recipe) for url in store_urls)
    levels = {row["level"] for row in level_rows}
    ratios = {level: diagnostics.compute_overfitting_ratios(model.truncate(level), train, test) for level in levels}
    for row in level_rows:
        row["overfitting"] = ratios[row["level"]][row["head"]]


def _read_sample(store_url: str, recipe: Recipe) -> Frames:
    store = FeatureStore.open(store_url)
    if store.recipe.front_end != recipe.front_end:
        raise HighbandError(f"{store_url}: its front end differs from the model's: prepare it with the model's recipe")
    return store.take_sample(diagnostics.OVERFITTING_FRAME_COUNT).read()
