"""The result of each file, the log that records it, and the summary of a run."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, Literal

import msgspec

from highband.pipeline.dsp.frames import rescale_length
from highband.storage import paths
from highband.storage.corpora.files import NewAudio
from highband.workflows.progress.formatting import escape_unprintable, format_duration
lazy from highband.storage.corpora.discovery import format_suffix_counts
lazy from highband.workflows.execution import Job

SECONDS_DIGITS = 6
SECONDS_PER_HOUR = 3600

type FileStatus = Literal["extended", "wideband", "up to date", "would extend", "passed over", "failed"]


class ChannelMeasurements(msgspec.Struct, gc=False):
    """For how many seconds a channel was extended, and the bandwidth of its input in Hz."""

    extended_seconds: float
    bandwidth: int


class RecordingMeasurements(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What is known of a recording once it has been read. `rate` is the input's, and `samples` the output's.

    `extended_seconds` and `bandwidth` are the largest of any channel. `wideband_channels` were at most resampled.
    """

    seconds: float | None = None
    rate: int | None = None
    channels: int | None = None
    samples: int | None = None
    extended_seconds: float | None = None
    bandwidth: int | None = None
    by_channel: tuple[ChannelMeasurements, ...] = ()
    wideband_channels: tuple[int, ...] = ()

    @classmethod
    def from_channels(
        cls, length: int, rate: int, output_rate: int, extended_seconds: Sequence[float], bandwidths: Sequence[int]
    ) -> RecordingMeasurements:
        """Return the measurements of a recording of `length` samples at `rate`, from those of each channel."""
        seconds = [round(value, SECONDS_DIGITS) for value in extended_seconds]
        return cls(
            seconds=round(length / rate, SECONDS_DIGITS),
            rate=rate,
            channels=len(seconds),
            samples=rescale_length(length, rate, output_rate),
            extended_seconds=max(seconds),
            bandwidth=max(bandwidths),
            by_channel=tuple(map(ChannelMeasurements, seconds, bandwidths, strict=True)) if len(seconds) > 1 else (),
            wideband_channels=tuple(index for index, value in enumerate(seconds) if length and not value),
        )

    def get_status(self, dry_run: bool = False) -> FileStatus:
        """Return the status of a recording that has just been converted, or would be."""
        if len(self.wideband_channels) == self.channels:
            return "wideband"
        return "would extend" if dry_run else "extended"


class FileRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of the log.

    Attributes
    ----------
    outputs
        The files, if channels are split. `output` is then the pattern of their names.
    state
        A key of the settings, and of the sizes and times of the input and the outputs. While it is unchanged, a later
        run opens none of them.
    new_audio
        What a manifest may refer to. A failed recording has any only if an earlier run's output is still there.
        It is not logged.
    """

    input: str
    output: str | None
    status: FileStatus
    measurements: RecordingMeasurements | None = None
    error_message: str = msgspec.field(default="", name="cause")
    outputs: tuple[str, ...] = ()
    elapsed_seconds: float | None = msgspec.field(default=None, name="took")
    state: str = ""
    new_audio: NewAudio | None = None

    def format_line(self) -> str:
        """Return the record as one flat JSON object. Unlike msgspec, `json` can write a name that is not UTF-8."""
        fields = msgspec.to_builtins(msgspec.structs.replace(self, new_audio=None))
        measurements = fields.pop("measurements", {})
        return json.dumps(fields | measurements, ensure_ascii=False) + "\n"


class PreviousRecord(RecordingMeasurements, kw_only=True, gc=False):
    """A line of an earlier run's log, for an output that was then up to date."""

    output: str
    state: str

    def to_measurements(self) -> RecordingMeasurements:
        """Return the measurements alone."""
        return RecordingMeasurements(**{name: getattr(self, name) for name in RecordingMeasurements.__struct_fields__})


def read_previous_records(log_url: str) -> dict[str, PreviousRecord]:
    """Return the records of finished outputs by their URLs, from the log at `log_url` if there is one."""
    records = {}
    decoder = msgspec.json.Decoder(PreviousRecord)
    if paths.exists(log_url):
        with paths.open_binary(log_url) as lines:
            for line in lines:
                with suppress(ValueError):  # a failure, or the partial line that a killed run leaves
                    record = decoder.decode(line)
                    records[record.output] = record
    return records


class ExtensionReport:
    """Logs and counts records as they arrive, and reports to `job` those that the user must see."""

    def __init__(self, job: Job, log: IO[str] | None = None, dry_run: bool = False) -> None:
        self._job = job
        self._dry_run = dry_run
        self._log = log
        self._start_time = time.monotonic()
        self._status_counts = Counter[str]()
        self._audio_seconds = 0.0
        self.failed: dict[str, str] = {}
        """The error message by the label of each input that failed."""

    def add(self, records: Sequence[FileRecord]) -> None:
        """Log and count `records`."""
        self.write_log(records)
        for record in records:
            self._status_counts[record.status] += 1
            if record.measurements and record.status != "up to date":
                self._audio_seconds += record.measurements.seconds or 0
            if record.status == "failed":
                self.failed[record.input] = record.error_message
                self._job.report_failure(record.input, record.error_message)
            elif self._dry_run and record.status != "up to date":
                remark = " (wideband)" if record.status == "wideband" else ""
                self._job.report_note(f"{record.input} -> {', '.join(record.outputs) or record.output}{remark}")

    def write_log(self, records: Iterable[FileRecord]) -> None:
        """Append `records` to the log, if there is one."""
        if self._log:
            self._log.writelines(record.format_line() for record in records)
            self._log.flush()

    def format_progress(self) -> str:
        """Return the counts so far, as a line for a progress bar."""
        count = self._status_counts.total()
        return (
            f"{count:,} {'file' if count == 1 else 'files'}, {self._audio_seconds / SECONDS_PER_HOUR:.2f} h of audio, "
            f"{self._compute_speed():,.0f}x real time, {len(self.failed):,} failed"
        )

    def to_result(self) -> dict[str, Any]:
        """Return the fields that every result of `extend` has."""
        return {
            "files": dict(self._status_counts),
            "hours": self._audio_seconds / SECONDS_PER_HOUR,
            "speed": self._compute_speed(),
            "failed": self.failed,
        }

    def _compute_speed(self) -> float:
        return self._audio_seconds / (time.monotonic() - self._start_time)


def format_result(result: dict[str, Any]) -> str:
    """Return the `result` of `extend` as the command line prints it."""
    parts = [
        ", ".join(f"{count:,} {status}" for status, count in result["files"].items()),
        f"{format_duration(result['hours'] * SECONDS_PER_HOUR)} of audio",
    ]
    if counts := result.get("passed_over"):
        parts.append(f"{sum(counts.values()):,} passed over ({format_suffix_counts(counts)})")
    if "log" in result:
        parts.append(f"log in {result['log']}")
    return escape_unprintable("; ".join(parts))
