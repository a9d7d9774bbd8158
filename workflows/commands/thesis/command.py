"""The `thesis` workflow step: train and measure every system of the thesis, and measure certainty.

Features are prepared first; the trainings and `certainty` then run concurrently. The trainings share one cache, so a
root mixture that several of them have in common is fitted once.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from highband.pipeline.errors import HighbandError
from highband.pipeline.memory import TreeMemory
from highband.pipeline.recipe import Recipe
from highband.storage import corpora, outputs, paths
from highband.storage.datasets import models
from highband.workflows.commands.certainty import report as certainty_report
from highband.workflows.commands.certainty.command import run_certainty
from highband.workflows.commands.certainty.grid import CertaintyGrid, resolve_grid
from highband.workflows.commands.certainty.options import CertaintyOptions
from highband.workflows.commands.evaluate.graph import build_excerpt_task
from highband.workflows.commands.evaluate.references import ReferenceFile
from highband.workflows.commands.evaluate.systems import EvaluationConfig, StoredModel, select_metrics
from highband.workflows.commands.prepare import sources
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.commands.thesis import comparisons, illustrations, report
from highband.workflows.commands.thesis.experiments import EXPERIMENT_GRIDS, Experiment, iter_experiments
from highband.workflows.commands.thesis.measurement import CONDITION, EvaluationSet, StorePair, measure_system
from highband.workflows.commands.thesis.options import ThesisOptions
from highband.workflows.commands.train import limits
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.execution import Job, gather, map_concurrently
from highband.workflows.execution.file_errors import FileErrors
from highband.workflows.reporting import reports
from highband.workflows.reporting.reports import Section
from highband.workflows.reporting.tables import Row

EXAMPLE_SYSTEMS = ("mfcc", "tree")
MIN_CONCURRENT_SYSTEMS = 2  # enough to keep workers busy between rounds; each one holds its frames in memory


class TrainingRun(NamedTuple):
    """One model to train. Experiments with equal recipes share it."""

    recipe: Recipe
    seed: int

    def get_model_url(self, report_url: str) -> str:
        """Return the model's URL within the report's directory."""
        identifier = outputs.compute_identifier(outputs.encode_json(self.recipe).decode(), self.seed)
        return paths.join(report_url, "models", identifier)


async def run_thesis(job: Job, options: ThesisOptions) -> dict[str, Any]:
    """Train on ``options.source``, test on ``options.test``, and write the report. Both may be one TIMIT directory.

    Returns
    -------
    dict
        The ``report``'s URL, the systems' scores as ``tables``, and the error message of each file that ``failed``.
    """
    grid = resolve_grid(options.size, EXPERIMENT_GRIDS)
    experiments = list(iter_experiments(grid))
    directory = ReportDirectory(options.report, "thesis")
    directory.check_writable()
    references = [ReferenceFile(file, outputs={}) for file in corpora.list_utterances(options.test, "test")]
    test_set = EvaluationSet(options.test, references, select_metrics(job, None), FileErrors(job))

    stores = await _prepare_stores(job, options, [experiment.recipe for experiment in experiments])
    _validate_experiments(experiments, stores, options.source)
    rows, certainty = await gather(
        _run_experiments(job, options, experiments, grid.seeds, stores, test_set),
        _measure_certainty(job, options, grid.certainty),
    )
    example_file = next(reference for reference in references if reference.display_name == rows[0]["example"])
    example, illustration_sections = await gather(
        _build_listening_example(job, experiments, example_file, directory.url),
        job.compute(illustrations.build_illustration_tasks(example_file.file)),
    )
    certainty_sections = certainty_report.build_sections(certainty) if certainty else []
    sections = [*report.build_sections(rows), example, *certainty_sections, *illustration_sections]
    for name, value in {"systems.json": rows, "certainty.json": certainty, "size.json": grid}.items():
        directory.get_file(name).write_json(value)
    directory.write_page("The thesis on this corpus", sections)
    return {
        "report": directory.page_url,
        "tables": comparisons.compare_systems(rows),
        "failed": certainty.get("failed", {}) | test_set.file_errors.summary["failed"],
    }


async def _prepare_stores(job: Job, options: ThesisOptions, recipes: list[Recipe]) -> dict[Recipe, StorePair]:
    """Return the stores of each of `recipes`. Recipes with the same front end and telephone channel share them."""
    pairs: dict[object, StorePair] = {}
    for recipe in recipes:
        if (recipe.front_end, recipe.channel) not in pairs:
            train_job, test_job = (job.with_label(f"features {len(pairs) + 1} {split}") for split in ("train", "test"))
            train, test = await gather(
                sources.open_or_prepare_store(train_job, options.source, recipe, options.cache, "train"),
                sources.open_or_prepare_store(test_job, options.test, recipe, options.cache, "test"),
            )
            pairs[recipe.front_end, recipe.channel] = StorePair(train, test)
    return {recipe: pairs[recipe.front_end, recipe.channel] for recipe in recipes}


def _validate_experiments(experiments: list[Experiment], stores: dict[Recipe, StorePair], corpus_url: str) -> None:
    """Raise if `train` would reject any of `experiments`, which might otherwise happen hours into the run."""
    for experiment in experiments:
        try:
            limits.check_model_size(experiment.recipe)
            limits.check_frame_count(stores[experiment.recipe].train, experiment.recipe, corpus_url)
        except HighbandError as error:
            raise HighbandError(f"experiment `{experiment.study}: {experiment.value}`: {error}") from error


async def _measure_certainty(job: Job, options: ThesisOptions, grid: CertaintyGrid | None) -> dict[str, Any]:
    if grid is None:
        return {}
    size = msgspec.to_builtins(grid)
    certainty_options = CertaintyOptions(source=options.source, test=options.test, size=size, cache=options.cache)
    return await run_certainty(job, certainty_options)


async def _run_experiments(
    job: Job,
    options: ThesisOptions,
    experiments: list[Experiment],
    seed_count: int,
    stores: dict[Recipe, StorePair],
    test_set: EvaluationSet,
) -> list[Row]:
    """Train and measure each distinct model of `experiments`. Return a row for each experiment, seed and level."""
    test_strides: dict[TrainingRun, set[int]] = defaultdict(set)
    for experiment in experiments:
        for seed in range(seed_count):
            test_strides[TrainingRun(experiment.recipe, seed)].add(experiment.test_stride)
    level_rows: dict[tuple[TrainingRun, int], list[Row]] = {}

    async def train_and_measure(numbered_run: tuple[int, TrainingRun]) -> None:
        number, run = numbered_run
        labelled_job = job.with_label(f"system {number}")
        recipe: Any = run.recipe  # `TrainOptions` also accepts a `Recipe` object
        pair = stores[run.recipe]
        held_out = pair.test.url if isinstance(run.recipe.memory, TreeMemory) else None  # only a tree is validated
        model_url = run.get_model_url(options.report)
        train_options = TrainOptions(
            source=pair.train.url, model=model_url, recipe=recipe, seed=run.seed, held_out=held_out, cache=options.cache
        )
        model_info = await run_train(labelled_job, train_options)
        for stride in sorted(test_strides[run]):
            subset = test_set._replace(references=test_set.references[::stride])
            level_rows[run, stride] = await measure_system(labelled_job, model_info, pair, subset, options.cache)
        progress.advance()

    def get_concurrency() -> int:
        return max(job.thread_count // 2, MIN_CONCURRENT_SYSTEMS)

    with job.track_stage("systems", len(test_strides), "systems") as progress:
        await map_concurrently(train_and_measure, enumerate(test_strides, start=1), get_concurrency)
    return [
        {"study": experiment.study, "value": experiment.value, "seed": seed}
        | {"frames": stores[experiment.recipe].count_training_frames(experiment.recipe)}
        | row
        for experiment in experiments
        for seed in range(seed_count)
        for row in level_rows[TrainingRun(experiment.recipe, seed), experiment.test_stride]
    ]


async def _build_listening_example(
    job: Job, experiments: Iterable[Experiment], reference: ReferenceFile, report_url: str
) -> Section:
    """Return a section that plays `reference` as extended by each of `EXAMPLE_SYSTEMS`."""
    model_urls = {
        experiment.value: TrainingRun(experiment.recipe, seed=0).get_model_url(report_url)
        for experiment in experiments
        if experiment.study == "tables" and experiment.value in EXAMPLE_SYSTEMS
    }
    stored_models = {label: StoredModel(url, models.read_fingerprint(url)) for label, url in model_urls.items()}
    task = build_excerpt_task(EvaluationConfig(stored_models, CONDITION), reference, list(stored_models))
    return reports.build_listening_section(reference.display_name, await job.compute(task))
