"""The events that a job reports. Their JSON form is the format of a run's event logs."""

from typing import Literal

import msgspec

TOPIC = "highband"  # of Dask's event log, from jobs to the scheduler
STOP_TOPIC = "highband-stop"  # from the scheduler to jobs: a cancellation, or an incompatible worker

type FinalStatus = Literal["finished", "failed", "cancelled", "lost"]


class BaseEvent(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """The fields that `Reporter.emit` fills in: the `job`'s id, and the `time` in seconds since the epoch."""

    job: str = ""
    time: float = 0


class JobStarted(BaseEvent, frozen=True, kw_only=True, tag="began"):
    """The job has started."""

    title: str


class StepsPlanned(BaseEvent, frozen=True, kw_only=True, tag="planned"):
    """The name and the part count of each step of a workflow, before the first starts."""

    steps: list[tuple[str, int]]


class StepStarted(BaseEvent, frozen=True, kw_only=True, tag="step"):
    """The planned step at `index` has started."""

    index: int


class PartFinished(BaseEvent, frozen=True, kw_only=True, tag="part"):
    """A part of the current step is done. It was `skipped` as up to date, or ran as one of `overlap` parts."""

    skipped: bool
    seconds: float
    overlap: int


class StageStarted(BaseEvent, frozen=True, kw_only=True, tag="stage"):
    """A stage has started. The fields are those of `StageState`."""

    name: str
    total: float | None
    unit: str
    done: float = 0
    resumed_at: float = 0


class StageAdvanced(BaseEvent, frozen=True, kw_only=True, tag="progress"):
    """A stage has advanced. The fields are those of `StageState`."""

    name: str
    done: float
    detail: str = ""
    outcome: str = ""
    ended: bool = False


class CurveExtended(BaseEvent, frozen=True, kw_only=True, tag="curve"):
    """New ``(x, y)`` points of a training curve."""

    name: str
    points: list[tuple[float, float]]


class LevelUpdated(BaseEvent, frozen=True, kw_only=True, omit_defaults=True, tag="level"):
    """New statistics of one `level` of a `tree`. A field that is None keeps its earlier value.

    Of the level's parent `states`, `done` have been processed: `split`, or pruned as too `peaked` or too `small`.
    `error` is the mean distance from the targets, on the speech that `error_on` names.
    """

    tree: str
    level: int
    states: int | None = None
    done: int | None = None
    split: int | None = None
    peaked: int | None = None
    small: int | None = None
    gaussians: int | None = None
    error: float | None = None
    error_on: str | None = None


class NoteAdded(BaseEvent, frozen=True, kw_only=True, tag="note"):
    """One line of text for the user."""

    text: str


class FileFailed(BaseEvent, frozen=True, kw_only=True, tag="failure"):
    """An input file could not be used."""

    file: str
    error_message: str = msgspec.field(name="cause")


class JobEnded(BaseEvent, frozen=True, kw_only=True, tag="ended"):
    """The job has ended."""

    status: FinalStatus
    message: str = ""


type Event = (
    JobStarted
    | StepsPlanned
    | StepStarted
    | PartFinished
    | StageStarted
    | StageAdvanced
    | CurveExtended
    | LevelUpdated
    | NoteAdded
    | FileFailed
    | JobEnded
)
