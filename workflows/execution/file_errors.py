"""The input files that training or evaluation could not use. Each is reported once, and none stops the job."""

from collections.abc import Iterable

from highband.pipeline.errors import HighbandError
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import NoHighbandError
from highband.workflows.execution.job import Job
from highband.workflows.progress.formatting import escape_unprintable

MAX_REPORTED_EXCLUSIONS = 20


class FileErrors:
    """The decoding errors of one command's input files."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._errors: dict[str, DecodeError] = {}

    def add(self, errors: Iterable[DecodeError]) -> None:
        """Report those of `errors` that are new. A file without a highband is excluded; any other has failed."""
        for error in errors:
            if self._errors.setdefault(error.url, error) is not error:
                continue
            if not isinstance(error, NoHighbandError):
                self._job.report_failure(error.url, error.reason)
            elif len(self._errors) <= MAX_REPORTED_EXCLUSIONS:
                self._job.report_note(f"Excluded: {error}")

    @property
    def summary(self) -> dict[str, dict[str, str]]:
        """Error messages by URL, under ``left_out`` for files without a highband and ``failed`` for the others."""
        messages: dict[str, dict[str, str]] = {"left_out": {}, "failed": {}}
        for url, error in sorted(self._errors.items()):
            category = "left_out" if isinstance(error, NoHighbandError) else "failed"
            messages[category][escape_unprintable(url)] = escape_unprintable(error.reason)
        return messages

    def build_empty_corpus_error(self, corpus: str) -> HighbandError:
        """Return the error for a `corpus` in which no file could be used."""
        return HighbandError(
            f"{corpus}: none of its files is readable wideband speech: give recordings made at 16 kHz or more"
        )
