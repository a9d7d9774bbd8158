"""`evaluate`: score systems, and the upsampling baseline, against the recordings of a wideband corpus."""

import datetime
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import xarray as xr

from highband.storage import corpora, paths
from highband.storage.datasets import models
from highband.storage.outputs import locks
from highband.workflows.commands.evaluate import graph, report, table
from highband.workflows.commands.evaluate.comparisons import compare_systems
from highband.workflows.commands.evaluate.options import EvaluateOptions, Locations
from highband.workflows.commands.evaluate.references import ReferenceFile, pair_outputs
from highband.workflows.commands.evaluate.report import DEFAULT_LAYOUT, ReportLayout
from highband.workflows.commands.evaluate.systems import (
    ORIGINAL,
    EvaluationConfig,
    StoredModel,
    assign_labels,
    select_metrics,
)
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.execution import ClientLike, Job, run_job
from highband.workflows.execution.file_errors import FileErrors
from highband.workflows.options import accept_options
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.reporting import reports, tables
from highband.workflows.reporting.reports import Section


class Evaluation(dict[str, Any]):
    """The result of `evaluate`: the content of ``scores.json``, with the per-file scores as the attribute `table`."""

    table: xr.Dataset


@accept_options(EvaluateOptions)
def evaluate(options: EvaluateOptions, client: ClientLike) -> Evaluation:
    """Pass wideband speech through a telephone channel, extend it with each model, and score the results.

    Returns
    -------
    dict
        ``systems`` has each system's means and confidence intervals, ``files`` the per-file scores, and ``verdicts``
        a paired comparison for each score. With the metric ``mos``, ``original`` has the originals' mean. The attribute
        ``table`` is an xarray Dataset along ``system`` and ``file``.
    """
    return run_job(f"evaluate {paths.make_absolute(options.corpus)}", run_evaluate, options, client)


async def run_evaluate(job: Job, options: EvaluateOptions, layout: ReportLayout = DEFAULT_LAYOUT) -> Evaluation:
    """Run `evaluate` within `job`. `layout` customizes its report."""
    corpus_url = paths.make_absolute(options.corpus)
    audio_urls = _resolve_unique(options.audio, paths.make_absolute)
    model_urls = _resolve_unique(options.model, models.get_reference)
    if not model_urls and not audio_urls:
        model_urls = [models.DEFAULT_MODEL]
    labels = assign_labels([*model_urls, *audio_urls])
    stored_models = {labels[url]: StoredModel(url, models.read_fingerprint(url)) for url in model_urls}
    config = EvaluationConfig(stored_models, options.condition, select_metrics(job, options.metrics), options.strength)
    references = pair_outputs(corpora.list_utterances(corpus_url, "test"), {labels[url]: url for url in audio_urls})
    directory = ReportDirectory(paths.make_absolute(options.report), "evaluate") if options.report else None

    with ExitStack() as stack:
        if directory:
            directory.check_writable()
            stack.enter_context(locks.lock_output(directory.page_url))
        job.check_worker_access(references[0].file.url, *audio_urls, *set(model_urls) - {*models.BUNDLED_MODELS})
        file_errors = FileErrors(job)
        scores = await graph.compute_scores(job, config, references, file_errors, corpus_url)
        result = Evaluation(
            corpus=escape_unprintable(corpus_url),
            condition=options.condition,
            strength=float(options.strength),
            date=datetime.date.today().isoformat(),
            seconds=float(scores.seconds.sum()),
            models={label: escape_unprintable(model.url) for label, model in stored_models.items()},
            verdicts=compare_systems(scores),
            systems=table.build_system_rows(scores),
            files=table.build_file_rows(scores),
            **file_errors.summary,
        )
        if original_row := table.build_original_row(scores):
            result[ORIGINAL] = original_row
        result.table = scores
        if directory:
            await _write_report(job, directory, result, config, references, layout)
    return result


def _resolve_unique(locations: Locations, resolve_url: Callable[[str], str]) -> list[str]:
    return list(dict.fromkeys(map(resolve_url, [locations] if isinstance(locations, str) else locations)))


async def _write_report(
    job: Job,
    directory: ReportDirectory,
    result: Evaluation,
    config: EvaluationConfig,
    references: list[ReferenceFile],
    layout: ReportLayout,
) -> None:
    examples = await _build_listening_examples(job, result.table, config, references, layout.player_captions)
    sections = report.build_sections(result, result.table, examples, layout)
    directory.get_file("scores.csv").write(tables.format_csv(result["files"]).encode())
    directory.get_file("scores.json").write_json(dict(result))
    directory.write_page(layout.title, sections)


async def _build_listening_examples(
    job: Job,
    scores: xr.Dataset,
    config: EvaluationConfig,
    references: list[ReferenceFile],
    player_captions: Mapping[str, str],
) -> list[Section]:
    """Return a section of audio players for each example file that `scores` selects from `references`."""
    systems = [label for label in player_captions if label in config.models] or report.select_top_systems(scores)
    file_captions = report.select_examples(scores, systems)
    references_by_name = {reference.display_name: reference for reference in references}
    tasks = [graph.build_excerpt_task(config, references_by_name[name], systems) for name in file_captions]
    sections = []
    for (name, caption), excerpts in zip(file_captions.items(), await job.compute(tasks), strict=True):
        signals = {player_captions.get(label, label): excerpt for label, excerpt in excerpts.items()}
        sections.append(reports.build_listening_section(name, signals, caption))
    return sections
