"""The speech that `train` and `certainty` accept: a corpus, a feature store, or an xarray selection from a store."""

import os

lazy import xarray

from highband.pipeline.errors import HighbandError
from highband.pipeline.recipe import Recipe
from highband.storage import corpora, outputs, paths
from highband.storage.corpora import Split
from highband.storage.datasets import groups
from highband.storage.datasets.features import FeatureStore
from highband.storage.datasets.selections import Selection
from highband.storage.outputs import OutputStatus, locks
from highband.workflows.commands.prepare.command import compute_store_key, prepare_store
from highband.workflows.execution import Job

type ResolvedSource = str | Selection


def resolve_source(source: paths.Location | xarray.Dataset | Selection) -> ResolvedSource:
    """Return the absolute URL of a corpus or store, or the validated `Selection` of a Dataset."""
    if isinstance(source, Selection):
        return source
    # Paths are tested first, so that they do not import xarray.
    if isinstance(source, str | os.PathLike) or not isinstance(source, xarray.Dataset | xarray.DataArray):
        return paths.make_absolute(source)
    if isinstance(source, xarray.DataArray):
        raise HighbandError(f"`source` must be a store's Dataset, got its variable `{source.name}`")
    return Selection.from_dataset(source)


def list_source_urls(*sources: ResolvedSource) -> list[str]:
    """Return the URLs of `sources` that workers must access. A selection has none, because it is copied."""
    return [source for source in sources if isinstance(source, str)]


def read_prepared_recipe(source: ResolvedSource) -> Recipe | None:
    """Return the recipe that `source` was prepared with, or None for a corpus."""
    if isinstance(source, Selection):
        return source.recipe
    return FeatureStore.open(source).recipe if groups.get_kind(source) else None


def compute_source_key(source: ResolvedSource, recipe: Recipe, split: Split = "train") -> str:
    """Return the cache key of the store that `open_or_prepare_store` would return, without preparing it."""
    if isinstance(source, Selection):
        return source.cache_key
    if groups.get_kind(source):
        return str(FeatureStore.open(source).attributes["origin"])
    corpus = corpora.read_speech(source, split)
    return compute_store_key(list(corpus.files), recipe, corpus.split)


async def open_or_prepare_store(
    job: Job, source: ResolvedSource, recipe: Recipe, cache_directory: str, split: Split = "train"
) -> FeatureStore:
    """Open `source` as a feature store, after preparing it if it is a corpus or a selection.

    Parameters
    ----------
    recipe : Recipe
        Determines the front end and the telephone channel.
    cache_directory : str
        Holds the prepared store, which all recipes with that front end and telephone channel share.
    split : {"train", "test"}
        The part of a TIMIT directory to read.

    Raises
    ------
    HighbandError
        If `source` was prepared with a different front end or telephone channel.
    """
    feature_settings = recipe.front_end, recipe.channel
    prepared_recipe = read_prepared_recipe(source)
    if prepared_recipe is not None and (prepared_recipe.front_end, prepared_recipe.channel) != feature_settings:
        raise HighbandError(f"{source}: was prepared with another front end or telephone channel: use its corpus")
    if isinstance(source, Selection):
        store_url = paths.join(cache_directory, f"selection-{source.cache_key}.zarr")
        if groups.check_output(store_url, "store", source.cache_key) is not OutputStatus.CURRENT:
            with locks.lock_output(store_url) as work_directory:
                source.save(store_url, work_directory)
    elif prepared_recipe is None:
        identifier = outputs.compute_identifier(source, outputs.encode_json(feature_settings).decode())
        store_url = paths.join(cache_directory, f"{split}-{identifier}.zarr")
        async with job.get_lock(store_url):
            await prepare_store(job, source, store_url, recipe, split)
    else:
        store_url = source
    return FeatureStore.open(store_url)
