"""The page that shows a scheduler's jobs, within Dask's dashboard."""

from collections.abc import Callable, Mapping

from tornado.web import HTTPError, RequestHandler

from highband.workflows.progress.state import JobState
lazy from highband.workflows.reporting import tables
lazy from highband.workflows.reporting.pages import render_template

MAX_DETAILED_JOBS = 4  # on the page of all jobs; each also has its own page


class JobsPageHandler(RequestHandler):
    """Serves all jobs; or with ``?job=ID`` one job; or with ``?failures=ID`` its failed files, as CSV."""

    def initialize(self, get_states: Callable[[], dict[str, JobState]], failures: Mapping[str, dict[str, str]]) -> None:
        """Receive the jobs' states, oldest first, and their error messages by file. Both are keyed by job id."""
        self._states = get_states()
        self._failures = failures

    def get(self) -> None:
        """Write the page that the query selects."""
        if job_id := self.get_query_argument("failures", ""):
            self._write_failures(self._get_state(job_id))
        elif job_id := self.get_query_argument("job", ""):
            detailed = [self._get_state(job_id)]
            self.write(render_template("jobs.html", title=f"Job {job_id}", detailed_jobs=detailed, is_single_job=True))
        else:
            jobs = list(reversed(self._states.values()))
            detailed = [job for job in jobs if not job.has_ended or job is jobs[0]][:MAX_DETAILED_JOBS]
            self.write(
                render_template("jobs.html", title="highband", detailed_jobs=detailed, jobs=jobs, is_single_job=False)
            )

    def _get_state(self, job_id: str) -> JobState:
        if job_id not in self._states:
            raise HTTPError(404, reason="This scheduler has no such job")
        return self._states[job_id]

    def _write_failures(self, job: JobState) -> None:
        self.set_header("Content-Type", "text/csv; charset=utf-8")
        self.set_header("Content-Disposition", 'attachment; filename="highband-failures.csv"')
        rows = [{"file": file, "cause": message} for file, message in self._failures.get(job.id, {}).items()]
        self.write(tables.format_csv(rows))
