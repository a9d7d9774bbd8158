"""Sending a job's events to the terminal, to the scheduler's registry, and to any event log."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import msgspec
lazy from distributed import Client

from highband.workflows.progress import events
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.progress.state import Curve, JobState
from highband.workflows.progress.terminal import Terminal

REPORT_INTERVAL_SECONDS = 0.3  # the shortest time between two events of one stage


class Reporter:
    """Maintains one job's `state`, and forwards its events. Each of `listeners` is called with every event."""

    def __init__(self, job_id: str) -> None:
        self.state = JobState(job_id)
        self.listeners: list[Callable[[events.Event], None]] = []
        self._terminal = Terminal()
        self._client: Client | None = None
        self._unsent_events: list[events.Event] = []
        self._failed_files: set[str] = set()
        self._lock = threading.RLock()

    def publish_through(self, client: Client) -> None:
        """Send all past and future events to the scheduler of `client`."""
        with self._lock:
            self._client = client
            self._publish_events()

    def emit(self, event: events.Event) -> None:
        """Report `event`, with the job's id and the current time."""
        with self._lock:
            self._record_event(event)
            self._terminal.update(self.state)
            self._publish_events()

    def print_line(self, text: str) -> None:
        """Print `text` on the terminal, without an event."""
        self._terminal.print_line(escape_unprintable(text))

    def report_failure(self, url: str, error_message: str) -> None:
        """Report the failure of the file `url`, once. There may be many, so it is published with the next event."""
        file = escape_unprintable(url)
        if file not in self._failed_files:
            self._failed_files.add(file)
            self.print_line(f"Failed: {file}: {error_message}")
            with self._lock:
                self._record_event(events.FileFailed(file=file, error_message=escape_unprintable(error_message)))

    def end_job(self, status: events.FinalStatus, message: str = "") -> None:
        """Report the job's final `status`, unless it already has one."""
        if not self.state.has_ended:
            self.emit(events.JobEnded(status=status, message=escape_unprintable(message)))
        self._terminal.close()

    def _record_event(self, event: events.Event) -> None:
        event = msgspec.structs.replace(event, job=self.state.id, time=time.time())
        self.state.apply(event)
        for listener in self.listeners:
            listener(event)
        self._unsent_events.append(event)

    def _publish_events(self) -> None:
        if self._client and self._client.status == "running" and self._unsent_events:
            message = {"client": self._client.id, "events": msgspec.to_builtins(self._unsent_events)}
            with suppress(OSError):  # the job's next graph reports a lost scheduler
                self._client.log_event(events.TOPIC, message)
            self._unsent_events = []


class StageProgress:
    """Counts one stage's progress and collects its curves, and reports them at most every `REPORT_INTERVAL_SECONDS`."""

    def __init__(self, reporter: Reporter, name: str, done: float, raise_if_stopped: Callable[[], None]) -> None:
        self.name = name
        self.outcome = ""  # such as whether EM converged; set it before the stage ends
        self._reporter = reporter
        self._raise_if_stopped = raise_if_stopped
        self._done = done
        self._detail = ""
        self._unsent_curves: defaultdict[str, Curve] = defaultdict(list)
        self._last_report_time = time.monotonic()

    def advance(self, amount: float = 1, detail: str = "", **curve_values: float) -> bool:
        """Count `amount` as done, and return whether it was reported. Each keyword adds a point to its own curve."""
        self._raise_if_stopped()
        self._done += amount
        self._detail = detail
        for name, value in curve_values.items():
            self._unsent_curves[f"{self.name}: {name.replace('_', '-')}"].append((self._done, float(value)))
        is_due = time.monotonic() - self._last_report_time > REPORT_INTERVAL_SECONDS
        if is_due:
            self.flush()
        return is_due

    def flush(self, ended: bool = False) -> None:
        """Report the progress so far."""
        for name, points in self._unsent_curves.items():
            self._reporter.emit(events.CurveExtended(name=name, points=points))
        detail = escape_unprintable(self._detail)
        self._reporter.emit(
            events.StageAdvanced(name=self.name, done=self._done, detail=detail, outcome=self.outcome, ended=ended)
        )
        self._unsent_curves.clear()
        self._last_report_time = time.monotonic()
