"""`prepare`: extract a corpus's features and targets into a feature store.

A file's frame count is unknown until it is analysed, and two writers cannot share a zarr chunk. So batches of files are
first written to part files (`analysis`), whose utterances are then shuffled into the store (`regions`).
"""

from functools import partial
from typing import Any

from highband.pipeline.recipe import Recipe
from highband.storage import corpora, outputs, paths, recipes
from highband.storage.corpora import AudioSource, Split
from highband.storage.datasets import features, groups
from highband.storage.outputs import OutputStatus, locks
from highband.workflows.commands.info.command import info
from highband.workflows.commands.prepare import analysis, regions
from highband.workflows.commands.prepare.analysis import AnalysisBatch, PartIndex
from highband.workflows.commands.prepare.options import PrepareOptions
from highband.workflows.execution import ClientLike, Job, run_job
from highband.workflows.execution.file_errors import FileErrors
from highband.workflows.options import accept_options


@accept_options(PrepareOptions)
def prepare(options: PrepareOptions, client: ClientLike) -> dict[str, Any]:
    """Pass wideband speech through a recipe's telephone channel, and store its features and targets.

    An interrupted call resumes, and a store that is intact and up to date is not rebuilt.

    Returns
    -------
    dict
        The result of `info` for the store. ``failed`` has the error message of each file that could not be read.
    """
    return run_job(f"prepare {paths.make_absolute(options.store)}", run_prepare, options, client)


async def run_prepare(job: Job, options: PrepareOptions) -> dict[str, Any]:
    """Run `prepare` within `job`."""
    corpus_url, store_url = paths.make_absolute(options.corpus), paths.make_absolute(options.store)
    await prepare_store(job, corpus_url, store_url, recipes.load_recipe(options.recipe), options.split)
    return info(store_url)


async def prepare_store(job: Job, corpus_url: str, store_url: str, recipe: Recipe, split: Split) -> None:
    """Build the store at `store_url` from `split` of the corpus at `corpus_url`, unless it is up to date.

    The utterances are labelled with the split that was read, which differs from `split` for one half of TIMIT.
    """
    corpus = corpora.read_speech(corpus_url, split)
    files = list(corpus.files)
    for skipped_url, reason in corpus.skipped:
        job.report_note(f"Skipped: {skipped_url}: {reason}")
    cache_key = compute_store_key(files, recipe, corpus.split)
    if groups.check_output(store_url, "store", cache_key) is OutputStatus.CURRENT:
        return

    with locks.lock_output(store_url) as work_directory:
        existing_urls = [file.url for file in files if file.size]  # a list may name files that do not exist
        job.check_worker_access(*existing_urls[:1], locks.get_lock_url(work_directory))
        batches = analysis.plan_batches(files, recipe.channel.copy_count, paths.join(work_directory, cache_key))
        file_errors = FileErrors(job)
        indexes = await _analyse_batches(job, recipe, batches, file_errors)
        locations = regions.shuffle_utterances(batches, indexes, recipe.channel.copy_count)
        if not locations:
            outputs.remove_scratch_files(work_directory)
            raise file_errors.build_empty_corpus_error(corpus_url)

        utterances = [
            features.Utterance(file.name, length, file.speaker, corpus.split) for file, *_, length in locations
        ]
        unreadable_urls = set().union(*map(PartIndex.list_unreadable_urls, indexes, batches, strict=True))
        hours = features.compute_hours(utterances, recipe)
        metadata = features.StoreMetadata(
            recipe, cache_key, len(files), hours, unreadable=sorted(unreadable_urls), **file_errors.summary
        )
        with features.create_store(store_url, work_directory, utterances, metadata) as staging_url:
            tasks = regions.build_copy_tasks(staging_url, recipe, locations)
            with job.track_stage("store", len(tasks), "regions") as progress:
                await job.compute(tasks, tasks, lambda _index, _value: progress.advance())


def compute_store_key(files: list[AudioSource], recipe: Recipe, split: Split) -> str:
    """Return the cache key of a store of `files`. It changes when a file's content or permissions do."""
    file_states = [(file._replace(url=""), paths.get_change_time(file.url)) for file in files]
    return outputs.compute_cache_key("features", file_states, recipe.front_end, recipe.channel, split)


async def _analyse_batches(
    job: Job, recipe: Recipe, batches: list[AnalysisBatch], file_errors: FileErrors
) -> list[PartIndex]:
    """Write the part file of each of `batches`, add their errors to `file_errors`, and return their indexes."""
    indexes_by_url = {}
    with job.track_stage("analyse", sum(len(batch.files) for batch in batches), "files") as progress:

        def on_result(batch: AnalysisBatch, index: PartIndex) -> None:
            indexes_by_url[batch.part_url] = index
            file_errors.add(index.build_errors(batch))
            progress.advance(len(batch.files))

        await job.compute_each("analyse", partial(analysis.analyse_batch, recipe), batches, on_result)
    return [indexes_by_url[batch.part_url] for batch in batches]
