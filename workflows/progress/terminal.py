"""Progress on standard error: live bars on a terminal, and periodic lines in a log file."""

import sys

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskID, TextColumn

from highband.workflows.progress.state import JobState, StageState

LOG_INTERVAL_SECONDS = 15.0  # between the lines of one stage
BAR_WIDTH = 20  # characters

type StageKey = tuple[str, float]  # the name and the start time, since a name may recur


class Terminal:
    """Displays the changes in one job's state."""

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._bar_ids: dict[str, TaskID] = {}
        self._last_log_times: dict[StageKey, float] = {}
        self._closed_stages: set[StageKey] = set()
        self._current_step = ""

    def print_line(self, text: str) -> None:
        """Print `text`, above any bars."""
        print(text, file=sys.stderr)

    def update(self, state: JobState) -> None:
        """Display what has changed in `state` since the last call."""
        for stage in state.stages.values():
            key = (stage.name, stage.began)
            if key in self._closed_stages:
                continue
            if stage.ended or stage.stopped:
                self._closed_stages.add(key)
                self._close_stage(stage)
            elif sys.stderr.isatty():
                self._draw_bar(stage)
            elif stage.updated - self._last_log_times.get(key, stage.began) > LOG_INTERVAL_SECONDS:
                self._last_log_times[key] = stage.updated
                self.print_line(f"{stage.name}: {stage.summary}")
        if state.current_step != self._current_step and not state.has_ended:
            self._current_step = state.current_step
            self.print_line(f"At {state.summary}")

    def close(self) -> None:
        """Stop the live display."""
        if self._bars:
            self._bars.stop()

    def _close_stage(self, stage: StageState) -> None:
        """Replace the bar of `stage` by a final line."""
        if self._bars and stage.name in self._bar_ids:
            self._bars.remove_task(self._bar_ids.pop(stage.name))
        if stage.ended and (stage.unit or stage.detail):
            self.print_line(f"{stage.name}: {stage.summary}")

    def _draw_bar(self, stage: StageState) -> None:
        if self._bars is None:
            name = TextColumn("{task.description}", markup=False)
            summary = TextColumn("{task.fields[summary]}", markup=False)
            console = Console(stderr=True)
            self._bars = Progress(name, BarColumn(BAR_WIDTH), summary, console=console, redirect_stdout=False)
            self._bars.start()
        if stage.name not in self._bar_ids:
            self._bar_ids[stage.name] = self._bars.add_task(stage.name, total=stage.total, summary="")
        self._bars.update(self._bar_ids[stage.name], completed=stage.done, summary=stage.summary)
