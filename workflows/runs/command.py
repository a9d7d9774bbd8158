"""`run`: executing a workflow's steps in order."""

from typing import Any

from highband.workflows.execution import ClientLike, Job, open_job
from highband.workflows.options import accept_options
from highband.workflows.progress.events import StepsPlanned, StepStarted
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.runs.directory import RunDirectory
from highband.workflows.runs.options import RunOptions
from highband.workflows.runs.plans import Plan, load_plan
from highband.workflows.runs.steps import count_parts, run_step


@accept_options(RunOptions)
def run(options: RunOptions, client: ClientLike) -> dict[str, Any]:
    """Run a workflow file in the foreground. Steps whose inputs have not changed are skipped.

    Returns
    -------
    dict
        The run directory as ``folder``, the ``report``'s path, the result of each of the ``steps`` by name, and the
        error message of each file that ``failed``.
    """
    plan = load_plan(options.workflow, options.overrides)
    with open_job(plan.title, client, options) as job:
        return execute_plan(job, plan)


def execute_plan(job: Job, plan: Plan) -> dict[str, Any]:
    """Execute `plan`, and return the result of `run`. `job` ends here, so that the log and the report show how."""
    directory = RunDirectory(plan)
    directory.check_outputs()
    results: dict[str, Any] = {}
    failures: dict[str, str] = {}
    with directory.lock() as lock_url:
        job.check_worker_access(lock_url, *plan.inputs)
        directory.write_settings()
        with directory.record_events(job.reporter), job.report_outcome():
            job.emit(StepsPlanned(steps=[(step.name, count_parts(plan, step)) for step in plan.steps]))
            for index, step in enumerate(plan.steps):
                job.emit(StepStarted(index=index))
                step_job = job.with_label(step.name).with_worker_limit(step.workers)
                results[step.name] = job.run(run_step(step_job, plan, step))
                directory.write_results(results)
                for url, error_message in results[step.name].get("failed", {}).items():  # a skipped step has them too
                    failures[escape_unprintable(url)] = error_message
                    job.report_failure(url, error_message)
    return {"folder": plan.directory, "report": directory.report.page_url, "steps": results, "failed": failures}
