"""Running each kind of workflow step."""

import time
from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from highband.pipeline.recipe import Recipe
from highband.storage import outputs, paths
from highband.storage.corpora import SPLITS
from highband.storage.datasets import models
from highband.storage.outputs import results
from highband.workflows.commands.certainty.command import run_certainty
from highband.workflows.commands.evaluate.command import run_evaluate
from highband.workflows.commands.extend.command import run_extend
from highband.workflows.commands.prepare import sources
from highband.workflows.commands.prepare.command import run_prepare
from highband.workflows.commands.thesis.command import run_thesis
from highband.workflows.commands.train.command import run_train
from highband.workflows.execution import Job, map_concurrently
from highband.workflows.progress.events import PartFinished
from highband.workflows.runs import schema
from highband.workflows.runs.directory import STEP_RESULT_NAME
from highband.workflows.runs.plans import Plan
from highband.workflows.runs.sweeps import SweepPoint

type StepResult = dict[str, Any]

# Each concurrent training holds its frames in the workers' memory. Two keep a small cluster busy.
MIN_CONCURRENT_TRAININGS = 2
THREADS_PER_TRAINING = 8


def count_parts(plan: Plan, step: schema.WorkflowStep) -> int:
    """Return the number of parts by which the progress of `step` is counted: its models, or else 1."""
    return len(plan.trainings[step.name]) if isinstance(step, schema.TrainStep) else 1


async def run_step(job: Job, plan: Plan, step: schema.WorkflowStep) -> StepResult:
    """Run `step`, and return the result of its command."""
    match step:
        case schema.TrainStep():
            return await _run_sweep(job, step, plan.trainings[step.name])
        case schema.PrepareStep():
            return await _track_part(job, run_prepare(job, step))
        case schema.ExtendStep():
            return await _track_part(job, run_extend(job, step))
        case _:
            return await _track_part(job, _load_or_run_report_step(job, step))


async def _track_part(job: Job, part: Awaitable[StepResult], overlap: int = 1) -> StepResult:
    """Await `part`, and report its duration. One that submits no graph counts as skipped, and not towards the ETA."""
    submission_count = job.connection.submission_count
    start_time = time.monotonic()
    result = await part
    is_skipped = job.connection.submission_count == submission_count
    job.emit(PartFinished(skipped=is_skipped, seconds=time.monotonic() - start_time, overlap=overlap))
    return result


async def _run_sweep(job: Job, step: schema.TrainStep, points: list[SweepPoint]) -> StepResult:
    def get_concurrency() -> int:
        return min(max(MIN_CONCURRENT_TRAININGS, job.thread_count // THREADS_PER_TRAINING), len(points))

    async def train_point(point: SweepPoint) -> StepResult:
        point_job = job.with_label(paths.get_name(point.url)) if step.sweep else job
        options = replace(step, model=point.url, recipe=point.recipe, seed=point.seed)
        concurrency = get_concurrency()
        return await _track_part(job, run_train(point_job, options), concurrency)

    trained = await map_concurrently(train_point, points, get_concurrency)
    return {"models": trained, "failed": {url: error for model in trained for url, error in model["failed"].items()}}


async def _load_or_run_report_step(job: Job, step: schema.ReportStep) -> StepResult:
    """Return the saved result of `step` if its inputs and its report are unchanged, and otherwise run it."""
    url = paths.join(step.report, STEP_RESULT_NAME)
    cache_key = _compute_step_key(step)
    result: StepResult | None = results.load_cached_result(url, cache_key)
    if result is not None:
        job.report_note(f"{step.report} is up to date.")
        return result
    match step:
        case schema.EvaluateStep():  # the rows of single files stay out of the run's results
            result = dict(await run_evaluate(job, step)) | {"files": paths.join(step.report, "scores.csv")}
        case schema.CertaintyStep():
            result = await run_certainty(job, step)
        case schema.ThesisStep():
            result = await run_thesis(job, step)
    # A result with failed files is never reused: they may become readable without changing.
    return dict(results.save_result(url, "" if result.get("failed") else cache_key, result, with_siblings=True))


def _compute_step_key(step: schema.ReportStep) -> str:
    """Return a key that changes with the options of `step`, other than `workers`, and with the files that it reads."""
    if isinstance(step, schema.EvaluateStep):
        speech_urls = [step.corpus, *step.audio]
        model_keys = [models.compute_extension_key(model) for model in step.model]
    else:
        speech_urls = [step.source, step.test]
        model_keys = [outputs.compute_cache_key("training"), outputs.compute_cache_key("extension")]
    speech_keys = [sources.compute_source_key(url, Recipe(), split) for url in speech_urls for split in SPLITS]
    return outputs.compute_cache_key("measurement", replace(step, workers=None), speech_keys, model_keys)
