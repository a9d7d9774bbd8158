"""The state that a job's events add up to."""

import math
from itertools import pairwise

import msgspec
import pytest

from highband.workflows.progress import events
from highband.workflows.progress.state import MAX_CURVE_POINTS, JobState

SWEEP_START = [
    events.StepsPlanned(time=1, steps=[("features", 1), ("trees", 4), ("scores", 1)]),
    events.StepStarted(time=1, index=0),
    events.PartFinished(time=2, skipped=True, seconds=1, overlap=1),
    events.StepStarted(time=2, index=1),
]

# One event of each kind, as version 0.2.0 logs them.
EVENT_LOG = """\
{"job": "a", "kind": "began", "time": 1.0, "title": "run x"}
{"job": "a", "kind": "planned", "time": 2.0, "steps": [["trees", 2]]}
{"job": "a", "kind": "step", "time": 3.0, "index": 0}
{"job": "a", "kind": "stage", "time": 4.0, "name": "EM", "total": null, "unit": "steps", "done": 1, "resumed_at": 1}
{"job": "a", "kind": "curve", "time": 5.0, "name": "EM: loss", "points": [[2, -1.5]]}
{"job": "a", "kind": "progress", "time": 6.0, "name": "EM", "done": 2, "detail": "d", "outcome": "o", "ended": true}
{"job": "a", "kind": "level", "time": 7.0, "tree": "gain", "level": 1, "states": 3, "done": 3, "split": 2, "small": 1}
{"job": "a", "kind": "level", "time": 7.0, "tree": "gain", "level": 1, "error": 0.5, "error_on": "training"}
{"job": "a", "kind": "note", "time": 8.0, "text": "hello"}
{"job": "a", "kind": "failure", "time": 8.0, "file": "b.wav", "cause": "is empty"}
{"job": "a", "kind": "part", "time": 9.0, "skipped": false, "seconds": 6.0, "overlap": 2}
{"job": "a", "kind": "ended", "time": 10.0, "status": "failed", "message": "m"}
"""


def apply_events(*job_events):
    state = JobState("job")
    for event in [events.JobStarted(time=1, title="run"), *job_events]:
        state.apply(event)
    return state


def start_stage(time, name, total, done=0):
    return events.StageStarted(time=time, name=name, unit="files", total=total, done=done, resumed_at=done)


def advance_stage(time, name, done):
    return events.StageAdvanced(time=time, name=name, done=done)


def finish_part(time, seconds, overlap=1):
    return events.PartFinished(time=time, skipped=not seconds, seconds=seconds, overlap=overlap)


def test_event_json_round_trips():
    decoded = msgspec.json.Decoder(events.Event).decode_lines(EVENT_LOG)
    assert msgspec.json.decode(msgspec.json.encode(decoded)) == msgspec.json.Decoder().decode_lines(EVENT_LOG)


def test_status_json_keys_and_values():
    stage = {"name": "EM", "unit": "steps", "total": None, "began": 4, "updated": 6, "done": 2, "resumed_at": 1}
    level = {"tree": "gain", "level": 1, "states": 3, "done": 3, "split": 2, "small": 1}
    assert msgspec.json.decode(msgspec.json.encode(JobState.from_log("a", EVENT_LOG))) == {
        "id": "a",
        "title": "run x",
        "status": "failed",
        "message": "m",
        "waiting": False,
        "began": 1,
        "updated": 10,
        "steps": [{"name": "trees", "parts": 2, "done": 1, "skipped": 0, "began": 3, "seconds": 3, "overlap": 2}],
        "stages": {"EM": stage | {"detail": "d", "outcome": "o", "ended": True, "stopped": False}},
        "curves": {"EM: loss": [[2, -1.5]]},
        "levels": {"gain 1": level | {"error": 0.5, "error_on": "training"}},
        "notes": ["hello"],
        "failed_files": 1,
        "failures": {"b.wav": "is empty"},
    }


def test_truncated_log_reads_as_lost():
    state = JobState.from_log("a", EVENT_LOG[:-20].replace("-1.5", "NaN"))
    assert (state.title, state.status) == ("run x", "lost")
    assert math.isnan(state.curves["EM: loss"][0][1])


def test_resumed_stage_eta_uses_current_attempt():
    state = apply_events(start_stage(10, "extend", 100, done=50), advance_stage(20, "extend", 60))
    assert state.stages["extend"].summary == "60/100 files, 0:00:40 left"


def test_no_eta_before_first_computed_part():
    assert apply_events(*SWEEP_START).summary == "step 2 of 3 (trees, 0 of 4 models done)"
    assert apply_events(*SWEEP_START, finish_part(2.5, 0)).remaining_seconds is None


def test_eta_covers_all_steps():
    one_trained = [*SWEEP_START, finish_part(102, 100)]
    assert apply_events(*one_trained).summary == "step 2 of 3 (trees, 1 of 4 models done), about 0:06:40 left in all"
    assert apply_events(*one_trained, events.NoteAdded(time=132, text="")).remaining_seconds == pytest.approx(370)


@pytest.mark.parametrize(("overlap", "expected"), [(2, 100 + 50), (4, 12.5 + 25)])
def test_concurrent_parts_share_time(overlap, expected):
    """With an overlap of 2, a pair takes 100 s. The second pair remains, and the last step as one part."""
    assert apply_events(*SWEEP_START, finish_part(102, 100, overlap)).remaining_seconds == pytest.approx(expected)


def test_last_step_eta_uses_its_stage():
    step_events = events.StepsPlanned(time=1, steps=[("extend", 1)]), events.StepStarted(time=1, index=0)
    state = apply_events(*step_events, start_stage(10, "extend", 100), advance_stage(20, "extend", 25))
    assert state.remaining_seconds == pytest.approx(30)


@pytest.mark.parametrize("status", ["cancelled", "failed", "lost"])
def test_ended_job_has_no_eta(status):
    running = [*SWEEP_START, finish_part(9, 7), start_stage(10, "EM", 100), advance_stage(20, "EM", 25)]
    state = apply_events(*running, events.JobEnded(time=21, status=status), advance_stage(22, "EM", 30))
    assert state.stages["EM"].summary == "25/100 files, stopped"
    assert "left" not in state.summary


def test_long_curve_is_downsampled_evenly():
    state = apply_events(*(events.CurveExtended(name="EM", points=[(x, -x)]) for x in range(5000)))
    x_values = [x for x, _ in state.curves["EM"]]
    assert len(x_values) <= MAX_CURVE_POINTS
    assert (x_values[0], x_values[-1]) == (0, 4999)
    assert max(later - earlier for earlier, later in pairwise(x_values)) < 60
