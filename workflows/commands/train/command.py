"""The `train` command: resolve and validate the inputs, lock the output, run a trainer, and save the model."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

import highband
from highband.pipeline.errors import HighbandError
from highband.pipeline.memory import TreeMemory
from highband.pipeline.models.base import Model
from highband.pipeline.recipe import ModelKind, Recipe
from highband.storage import outputs, paths, recipes
from highband.storage.datasets import groups, models
from highband.storage.datasets.features import FeatureStore
from highband.storage.outputs import locks
from highband.workflows.commands.info.command import info
from highband.workflows.commands.prepare import sources
from highband.workflows.commands.train import limits, network
from highband.workflows.commands.train.adaptation import adapt_gmm
from highband.workflows.commands.train.context import TrainingContext
from highband.workflows.commands.train.gmm import train_gmm
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.execution import ClientLike, Job, run_job
from highband.workflows.options import accept_options


class Trainer[M: Model](NamedTuple):
    """How one kind of model is trained.

    Attributes
    ----------
    train : from random parameters
    adapt : from a model, whose recipe the result keeps
    continue_training : from a model's parameters, by a new recipe; None if that is unsupported
    check_dependencies : raises before any work
    check_store : ``(store, recipe, source name)``; raises if the store does not suit `train`
    """

    train: Callable[[TrainingContext], Awaitable[M]]
    adapt: Callable[[TrainingContext, M], Awaitable[M]]
    continue_training: Callable[[TrainingContext, M], Awaitable[M]] | None = None
    check_dependencies: Callable[[], None] = lambda: None
    check_store: Callable[[FeatureStore, Recipe, str], None] = lambda store, recipe, source: None


TRAINERS: dict[ModelKind, Trainer[Any]] = {
    "gmm": Trainer(train_gmm, adapt_gmm, check_store=limits.check_frame_count),
    "network": Trainer(network.train_network, network.adapt_network, network.train_network, network.check_dependencies),
}


@accept_options(TrainOptions)
def train(options: TrainOptions, client: ClientLike) -> dict[str, Any]:
    """Train a model, or adapt one. The result is the same for any number of workers.

    An interrupted call resumes, and a model that is intact and up to date is not trained again.

    Returns
    -------
    dict
        The result of `info` for the model.
    """
    return run_job(f"train {paths.make_absolute(options.model)}", run_train, options, client)


async def run_train(job: Job, options: TrainOptions) -> dict[str, Any]:
    """Run `train` with `options` within `job`, in which several trainings can overlap."""
    if options.model in models.BUNDLED_MODELS:
        raise HighbandError(f"{options.model}: names a bundled model: give another name, or ./{options.model}")
    url = paths.make_absolute(options.model)
    source = sources.resolve_source(options.source)
    held_out = None if options.held_out is None else sources.resolve_source(options.held_out)
    start = None if options.start is None else _load_start_model(options.start, url)
    start_fingerprint = None if options.start is None else models.read_fingerprint(options.start)
    recipe, run_trainer = _select_training(options.recipe, sources.read_prepared_recipe(source), start)
    trainer = TRAINERS[recipe.model_kind]
    if held_out is not None and (start or not isinstance(recipe.memory, TreeMemory)):
        # Not an error, because one sweep may contain both trees and other models.
        job.report_note(f"{held_out} is not used for {url}: held-out speech is only used to measure a tree's levels.")
        held_out = None

    is_adaptation = start is not None and options.recipe is None
    inputs = (sources.compute_source_key(source, recipe), recipe, options.seed, start_fingerprint, is_adaptation)
    cache_key = outputs.compute_cache_key("training", *inputs)
    if groups.check_output(url, "model", cache_key) is outputs.OutputStatus.CURRENT:
        job.report_note(f"{url} is up to date.")
        return info(url)
    trainer.check_dependencies()

    with locks.lock_output(url) as work_directory:
        start_time = time.monotonic()
        cache_directory = work_directory if options.cache is None else paths.make_absolute(options.cache)
        job.check_worker_access(*sources.list_source_urls(source), locks.get_lock_url(work_directory))
        store = await sources.open_or_prepare_store(job, source, recipe, cache_directory)
        try:
            limits.check_duration(store, str(source))
            if start is None:
                trainer.check_store(store, recipe, str(source))
        except HighbandError:
            outputs.remove_scratch_files(work_directory)  # a rerun would fail again, so there is nothing to resume
            raise
        held_out_store = None
        if held_out is not None:
            held_out_store = await sources.open_or_prepare_store(
                job.with_label("held-out"), held_out, recipe, cache_directory, "test"
            )

        checkpoint_directory = paths.join(work_directory, cache_key)  # other settings must not resume from these files
        context = TrainingContext(
            job, store, recipe, options.seed, checkpoint_directory, cache_directory, held_out_store
        )
        model = await run_trainer(context)
        about = _describe_training(store, options.seed, start_fingerprint, time.monotonic() - start_time)
        models.save_model(
            replace(model, about=about), url, work_directory, cache_key, store.attributes.get("unreadable", [])
        )
    return info(url)


def _load_start_model(start: paths.Location, output_url: str) -> Model:
    if paths.is_same_path(models.locate_model(start), output_url):
        raise HighbandError(f"{output_url}: is also the --from model, which would be lost: give another output path")
    return models.load(start)


def _select_training(
    requested: recipes.RecipeLike | None, store_recipe: Recipe | None, start: Model | None
) -> tuple[Recipe, Callable[[TrainingContext], Awaitable[Any]]]:
    """Return the recipe for both preparation and training, and the coroutine function that trains."""
    if start is None:
        recipe = recipes.load_recipe((store_recipe or "default") if requested is None else requested)
        limits.check_model_size(recipe)
        return recipe, TRAINERS[recipe.model_kind].train

    trainer = TRAINERS[start.recipe.model_kind]
    if requested is None:
        telephone_channel = store_recipe.channel if store_recipe else start.recipe.channel.to_adaptation_channel()
        recipe = msgspec.structs.replace(start.recipe, channel=telephone_channel)
        return recipe, lambda context: trainer.adapt(context, start)

    if (continue_training := trainer.continue_training) is None:
        raise HighbandError("adapted mixtures keep their own recipe: give --from or --recipe, not both")
    recipe = recipes.load_recipe(requested)
    network.check_same_size(recipe, start.recipe)
    return recipe, lambda context: continue_training(context, start)


def _describe_training(store: FeatureStore, seed: int, start_fingerprint: str | None, seconds: float) -> dict[str, Any]:
    """Return the model's `about`: the provenance that `info` reports."""
    attributes = store.attributes
    return {
        "files": attributes["files"] - len(attributes["left_out"]) - len(attributes["failed"]),
        "hours": attributes["hours"],
        "failed": attributes["failed"],
        "seed": seed,
        "adapted_from": start_fingerprint,
        "highband": highband.__version__,
        "seconds": round(seconds, 1),
    }
