"""A run's report: each evaluation's scores, a sweep's scores against its settings, and each attempt's progress."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from highband.workflows.commands.evaluate import sweeps
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.progress.state import JobState
from highband.workflows.runs import schema
from highband.workflows.runs.plans import Plan


def write_run_report(
    directory: ReportDirectory, plan: Plan, step_results: Mapping[str, Any], attempts: Sequence[JobState]
) -> None:
    """Write the report in `directory`, given the results of the finished steps and the `attempts`, newest first."""
    settings = {point.url: point.settings for points in plan.trainings.values() for point in points if point.settings}
    sections = []
    report_links = {}
    for step in plan.steps:
        if step.name in step_results and isinstance(step, schema.ReportStep):
            link = ReportDirectory(step.report, schema.get_command(step)).page_url.removeprefix(f"{plan.directory}/")
            report_links[step.name] = quote(os.fsencode(link), safe="/:")
            if isinstance(step, schema.EvaluateStep):
                sections += sweeps.build_sections(step.name, step_results[step.name], settings)
    directory.write_page(f"Run {plan.directory}", sections, "run.html", report_links=report_links, attempts=attempts)
