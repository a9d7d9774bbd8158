"""A run directory: the settings, library versions, event logs, results and report of a workflow."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import msgspec

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.datasets import groups
from highband.storage.outputs import OutputFile, OutputStatus, locks
from highband.workflows.cluster.builds import compute_build_id
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.progress.events import Event, JobStarted
from highband.workflows.progress.reporter import Reporter
from highband.workflows.progress.state import JobState
from highband.workflows.runs import schema
from highband.workflows.runs.plans import Plan
lazy from highband.workflows.runs.report import write_run_report

LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "dask", "distributed", "xarray", "zarr", "soundfile", "soxr")
STEP_RESULT_NAME = "result.json"  # in the report directory of a step


class RunDirectory:
    """The files that a run writes beside its steps' outputs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._step_results: dict[str, Any] = {}
        self._events_url = paths.join(plan.directory, "events")
        self.report = ReportDirectory(plan.directory, "run")

    def check_outputs(self) -> None:
        """Raise if the directory holds something other than a run, or if any step's output could not be written."""
        directory = self._plan.directory
        is_run = self.report.get_file("settings.json").get_status() in (OutputStatus.STALE, OutputStatus.MODIFIED)
        if not is_run and paths.is_directory(directory) and next(paths.walk_files(directory), None):
            raise HighbandError(f"{directory}: holds files that are not a run's: set `folder` to an empty directory")
        self.report.check_writable()
        for step in self._plan.steps:
            if isinstance(step, schema.PrepareStep):
                groups.check_output(step.store, "store")
            elif isinstance(step, schema.TrainStep):
                for training in self._plan.trainings[step.name]:
                    groups.check_output(training.url, "model")
            elif isinstance(step, schema.ReportStep):
                OutputFile(paths.join(step.report, STEP_RESULT_NAME)).check()
                ReportDirectory(step.report, schema.get_command(step)).check_writable()

    @contextmanager
    def lock(self) -> Iterator[str]:
        """Exclude other runs from the directory, and yield the URL of the lock."""
        directory = self._plan.directory
        with locks.lock_output(directory, paths.join(directory, ".highband-work")) as work_directory:
            yield locks.get_lock_url(work_directory)

    def write_settings(self) -> None:
        """Write the plan and the library versions, and clear an earlier attempt's results, which may not match them."""
        self.report.get_file("settings.json").write_json({"highband": "run"} | msgspec.to_builtins(self._plan))
        versions = {"highband": compute_build_id(), "python": platform.python_version()}
        self.report.get_file("versions.json").write_json(versions | {name: version(name) for name in LIBRARIES})
        self.write_results({})

    def write_results(self, step_results: dict[str, Any]) -> None:
        """Write the results of the finished steps, by name."""
        self._step_results = step_results
        self.report.get_file("results.json").write_json(step_results)

    @contextmanager
    def record_events(self, reporter: Reporter) -> Iterator[None]:
        """Log the events of `reporter` within the block, and write the report when it exits, even by an exception."""
        state = reporter.state
        log_url = paths.join(self._events_url, f"{state.id}.jsonl")
        with OutputFile(log_url, "run").open_log() as log:

            def write_event(event: Event) -> None:
                print(json.dumps(msgspec.to_builtins(event)), file=log, flush=paths.is_local(log_url))

            write_event(JobStarted(job=state.id, time=state.began, title=self._plan.title))
            reporter.listeners.append(write_event)
            try:
                yield
            finally:
                reporter.listeners.remove(write_event)
                self._write_report(state)

    def _write_report(self, latest: JobState) -> None:
        """Write the report with the curves of every attempt, since `latest` lacks those of skipped steps."""
        attempts = sorted([latest, *self._load_earlier_attempts(latest.id)], key=lambda state: -state.began)
        write_run_report(self.report, self._plan, self._step_results, attempts)

    def _load_earlier_attempts(self, latest_id: str) -> Iterator[JobState]:
        for entry in paths.walk_files(self._events_url):
            job_id = entry.name.removesuffix(".jsonl")
            if job_id not in (entry.name, latest_id):
                with suppress(HighbandError, ValueError, LookupError):  # a foreign file or a damaged log is skipped
                    yield JobState.from_log(job_id, paths.read_text(paths.join(self._events_url, entry.name)))
