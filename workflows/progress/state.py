"""The state that a job's events add up to, which the terminal, the dashboard, reports and ``status --json`` show.

The field names are the keys of that JSON. Times are seconds since the epoch.
"""

import json
import time
from typing import Any, Literal

import msgspec

from highband.workflows.progress import events
from highband.workflows.progress.formatting import format_duration

# Only the latest finished items are kept, so that a long job's state stays small.
MAX_STAGES = 200
MAX_CURVES = 200
MAX_CURVE_POINTS = 500  # beyond which a curve is downsampled
MAX_NOTES = 50
MAX_FAILURES = 20

type Curve = list[tuple[float, float]]


class StageState(msgspec.Struct):
    """One stage of a job, counted in `unit`. `total` is None for a stage that ends on convergence."""

    name: str
    unit: str
    total: float | None
    began: float
    updated: float
    done: float = 0
    resumed_at: float = 0  # the value of `done` that an earlier attempt reached
    detail: str = ""
    outcome: str = ""  # such as whether EM converged
    ended: bool = False
    stopped: bool = False  # the job ended before the stage did

    @property
    def remaining_seconds(self) -> float | None:
        """The time to the stage's end at this attempt's mean rate, or None if that is unknown."""
        if self.ended or self.stopped or self.total is None or self.done <= self.resumed_at:
            return None
        return (self.total - self.done) * (self.updated - self.began) / (self.done - self.resumed_at)

    @property
    def summary(self) -> str:
        """The stage's progress as one line of text."""
        denominator = f"/{self.total:,.0f}" if self.total else ""
        unit = self.unit.removesuffix("s") if (self.total or self.done) == 1 else self.unit
        phrases = [f"{self.done:,.0f}{denominator} {unit}" if unit else "", self.detail, self.outcome]
        if self.ended:
            phrases.append(f"took {format_duration(self.updated - self.began)}")
        elif self.stopped:
            phrases.append("stopped")
        elif self.remaining_seconds is not None:
            phrases.append(f"{format_duration(self.remaining_seconds)} left")
        return ", ".join(filter(None, phrases))


class StepState(msgspec.Struct):
    """One step of a workflow. `parts` is the number of models that it trains, or else 1."""

    name: str
    parts: int
    done: int = 0
    skipped: int = 0  # of the parts that are done, those that were up to date
    began: float | None = None
    seconds: float = 0  # spent on the computed parts; concurrent parts share their time
    overlap: int = 1  # the number of concurrent parts

    @property
    def computed_count(self) -> int:
        """The number of parts that are done and were not skipped."""
        return self.done - self.skipped

    def estimate_remaining_seconds(self, now: float, default_seconds_per_part: float) -> float:
        """Return the time to the step's end. `default_seconds_per_part` applies until it has computed a part."""
        seconds_per_part = self.seconds / self.computed_count if self.computed_count else default_seconds_per_part
        remaining_count = self.parts - self.done
        if self.began is None or not remaining_count:
            return seconds_per_part * remaining_count
        # Subtract the time already spent on the running parts, but always leave half a part.
        elapsed_seconds = now - self.began - self.seconds
        running_count = min(self.overlap, remaining_count)
        return seconds_per_part * remaining_count - min(elapsed_seconds, seconds_per_part * (running_count - 0.5))


class JobState(msgspec.Struct):
    """Everything that a job has reported."""

    id: str
    title: str = ""
    status: Literal["starting", "running"] | events.FinalStatus = "starting"
    message: str = ""
    waiting: bool = False  # the scheduler has no workers
    began: float = msgspec.field(default_factory=time.time)
    updated: float = 0
    steps: list[StepState] = []
    stages: dict[str, StageState] = {}
    curves: dict[str, Curve] = {}
    levels: dict[str, dict[str, Any]] = {}
    notes: list[str] = []
    failed_files: int = 0
    failures: dict[str, str] = {}  # the first `MAX_FAILURES` error messages, by file

    @classmethod
    def from_log(cls, job_id: str, log: str) -> JobState:
        """Return the state after the JSON Lines `log`. A killed job's has no last event, and may end within a line."""
        state = cls(job_id)
        *complete_lines, _ = log.split("\n")
        for line in complete_lines:
            state.apply(msgspec.convert(json.loads(line), events.Event))  # `json` reads NaN, which a curve may hold
        state._end_job("lost")
        return state

    @property
    def has_ended(self) -> bool:
        """Whether `status` is final."""
        return self.status not in ("starting", "running")

    @property
    def display_status(self) -> str:
        """The `status`, or ``waiting for workers``."""
        return "waiting for workers" if self.waiting and not self.has_ended else self.status

    @property
    def current_step(self) -> str:
        """The step that a workflow has reached, as text. Empty for a finished job, or one without steps."""
        started_steps = [step for step in self.steps if step.began]
        if not started_steps or self.status == "finished":
            return ""
        step = started_steps[-1]
        models = f", {step.done:,} of {step.parts:,} models done" if step.parts > 1 else ""
        return f"step {len(started_steps)} of {len(self.steps)} ({step.name}{models})"

    @property
    def remaining_seconds(self) -> float | None:
        """An estimate of the time to a workflow's end, which assumes that future parts take as long as past ones."""
        if self.has_ended or self.waiting or not self.steps:
            return None
        stage_seconds = max((stage.remaining_seconds or 0 for stage in self.stages.values()), default=0)
        if stage_seconds and sum(step.parts - step.done for step in self.steps) == 1:
            return stage_seconds
        computed_count = sum(step.computed_count for step in self.steps)
        if not computed_count:
            return None
        seconds_per_part = sum(step.seconds for step in self.steps) / computed_count
        step_seconds = sum(step.estimate_remaining_seconds(self.updated, seconds_per_part) for step in self.steps)
        return max(step_seconds, stage_seconds)

    @property
    def summary(self) -> str:
        """The `current_step`, followed by the remaining time if that is known."""
        seconds = self.remaining_seconds
        return self.current_step + ("" if seconds is None else f", about {format_duration(seconds)} left in all")

    def apply(self, event: events.Event) -> None:
        """Update the state with `event`. Events that arrive after the end, as they can after `cancel`, are ignored."""
        if self.has_ended:
            return
        self.updated = event.time
        match event:
            case events.JobStarted():
                self.title, self.began, self.status = event.title, event.time, "running"
            case events.StepsPlanned():
                self.steps = [StepState(name, part_count) for name, part_count in event.steps]
            case events.StepStarted():
                self.steps[event.index].began = event.time
            case events.PartFinished():
                step = [step for step in self.steps if step.began][-1]
                step.done += 1
                step.skipped += event.skipped
                step.overlap = event.overlap
                step.seconds += 0 if event.skipped else event.seconds / event.overlap
            case events.StageStarted():
                self.stages[event.name] = StageState(began=event.time, updated=event.time, **_get_payload(event))
                for name in [name for name, stage in self.stages.items() if stage.ended][:-MAX_STAGES]:
                    del self.stages[name]
            case events.StageAdvanced() if stage := self.stages.get(event.name):
                self.stages[event.name] = msgspec.structs.replace(stage, updated=event.time, **_get_payload(event))
            case events.CurveExtended():
                self._extend_curve(event.name, event.points)
            case events.LevelUpdated():
                self.levels.setdefault(f"{event.tree} {event.level}", {}).update(_get_payload(event))
            case events.NoteAdded():
                self.notes = [*self.notes, event.text][-MAX_NOTES:]
            case events.FileFailed():
                self.failed_files += 1
                if len(self.failures) < MAX_FAILURES:
                    self.failures[event.file] = event.error_message
            case events.JobEnded():
                self._end_job(event.status, event.message)

    def _end_job(self, status: events.FinalStatus, message: str = "") -> None:
        """Set the final `status`, unless there is one, and mark the unfinished stages as stopped."""
        if self.has_ended:
            return
        self.status = status
        self.message = message
        self.waiting = False
        for stage in self.stages.values():
            stage.stopped = not stage.ended

    def _extend_curve(self, name: str, points: Curve) -> None:
        curve = [*self.curves.get(name, []), *points]
        self.curves[name] = curve if len(curve) <= MAX_CURVE_POINTS else _downsample_curve(curve, MAX_CURVE_POINTS // 2)
        for old_name in list(self.curves)[:-MAX_CURVES]:
            del self.curves[old_name]


def _get_payload(event: events.Event) -> dict[str, Any]:
    """Return the fields of `event`, without those that every event has."""
    return {key: value for key, value in msgspec.to_builtins(event).items() if key not in ("kind", "job", "time")}


def _downsample_curve(curve: Curve, bin_count: int) -> Curve:
    """Return the first point of `curve`, and its last point in each of `bin_count` equal intervals of x."""
    start = curve[0][0]
    bin_width = (curve[-1][0] - start) / bin_count or 1
    return [curve[0], *{(x - start) // bin_width: (x, y) for x, y in curve[1:]}.values()]
