"""The Dask graph of an evaluation: a task for each batch of files, and one that merges their scores into a table."""

from typing import NamedTuple

import xarray as xr
from dask.delayed import Delayed

from highband.storage.audio.recording import DecodeError
from highband.workflows.cluster.isolation import run_in_subprocess
from highband.workflows.commands.evaluate import scoring, table
from highband.workflows.commands.evaluate.references import ReferenceFile
from highband.workflows.commands.evaluate.scoring import FileScores
from highband.workflows.commands.evaluate.systems import EvaluationConfig
from highband.workflows.execution import Job, build_task, split_into_batches
from highband.workflows.execution.file_errors import FileErrors

MAX_BATCH_BYTES = 1_000_000  # reference bytes times systems; about one second of computation


class ScoredBatch(NamedTuple):
    """The scores of a batch's files, and the errors of those that could not be scored."""

    file_scores: list[FileScores]
    errors: list[DecodeError]


def build_scoring_graph(config: EvaluationConfig, references: list[ReferenceFile]) -> tuple[Delayed, list[Delayed]]:
    """Return the lazy score table of `references`, and the lazy `ScoredBatch` values that it merges."""
    largest_first = sorted(references, key=lambda reference: -reference.file.size)
    max_bytes = MAX_BATCH_BYTES / (1 + len(config.models))
    batches = [
        build_task("score files", _score_batch, config, batch)
        for batch in split_into_batches(largest_first, lambda reference: reference.file.size, max_bytes)
    ]
    return build_task("merge scores", _merge_batches, batches), batches


def build_excerpt_task(config: EvaluationConfig, reference: ReferenceFile, systems: list[str]) -> Delayed:
    """Return the lazy result of `scoring.extract_excerpts`."""
    return build_task(
        "excerpt", run_in_subprocess, reference.file.label, scoring.extract_excerpts, config, reference, systems
    )


async def compute_scores(
    job: Job, config: EvaluationConfig, references: list[ReferenceFile], file_errors: FileErrors, corpus_url: str
) -> xr.Dataset:
    """Compute the score table of `references`, and add the files that cannot be scored to `file_errors`.

    Raises `HighbandError`, naming `corpus_url`, if no file can be scored.
    """
    graph, batches = build_scoring_graph(config, references)
    with job.track_stage("evaluate", len(references), "files") as progress:

        def on_batch(_index: int, batch: ScoredBatch) -> None:
            file_errors.add(batch.errors)
            progress.advance(len(batch.file_scores) + len(batch.errors))

        scores: xr.Dataset | None = await job.compute(graph, batches, on_batch)
    if scores is None:
        raise file_errors.build_empty_corpus_error(corpus_url)
    return scores


def _score_batch(config: EvaluationConfig, references: list[ReferenceFile]) -> ScoredBatch:
    batch = ScoredBatch(file_scores=[], errors=[])
    for reference in references:
        try:
            batch.file_scores.append(run_in_subprocess(reference.file.label, scoring.score_file, config, reference))
        except DecodeError as error:
            batch.errors.append(error)
    return batch


def _merge_batches(batches: list[ScoredBatch]) -> xr.Dataset | None:
    file_scores = [scores for batch in batches for scores in batch.file_scores]
    return table.build_table(file_scores) if file_scores else None
