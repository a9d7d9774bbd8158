"""The one decision about an output: may it be skipped, replaced, or neither?"""

import errno
import os
from contextlib import suppress
from enum import Enum

import msgspec

from highband.pipeline.errors import HighbandError
from highband.storage import paths

MAX_NAME_BYTES = 255  # of one path component, on the usual file systems


class OverwriteError(HighbandError):
    """An output's name is taken by something that highband may not replace."""


class Provenance(msgspec.Struct, frozen=True, array_like=True):
    """What an output is made from. A field that does not apply is empty.

    Attributes
    ----------
    location
        Identifier of the input's path or URL.
    content
        Identifier of the input's bytes.
    cache_key
        Key of everything else that determines the output. An output without one is never current.
    command
        The command that owns the output, such as ``evaluate``.
    """

    location: str = ""
    content: str = ""
    cache_key: str = ""
    command: str = ""

    def has_same_input(self, other: Provenance) -> bool:
        """Return whether `other` names the same input, which may since have been edited or moved, but not both."""
        return self.location == other.location or bool(self.content and self.content == other.content)


class OutputStatus(Enum):
    """The state of an output's path. Each value is a predicate for error messages."""

    MISSING = "does not exist"
    CURRENT = "is up to date"
    STALE = "is out of date"
    MODIFIED = "has been edited or damaged since highband wrote it"
    OTHER_INPUT = "was made from another input"
    OTHER_COMMAND = "was written by another highband command"
    FOREIGN = "exists and highband did not write it"

    @classmethod
    def from_provenance(cls, expected: Provenance, recorded: Provenance | None, is_intact: bool = True) -> OutputStatus:
        """Return the status of an output that exists.

        Parameters
        ----------
        expected
            The provenance of the output that is about to be written.
        recorded
            The provenance in the existing output's record, or None if it has no record.
        is_intact
            Whether the existing output matches the checksum in its record.
        """
        if recorded is None:
            return cls.FOREIGN
        if recorded.command and recorded.command != expected.command:
            return cls.OTHER_COMMAND
        if not recorded.has_same_input(expected):
            return cls.OTHER_INPUT
        if not is_intact:
            return cls.MODIFIED
        is_current = recorded.content == expected.content and recorded.cache_key == expected.cache_key != ""
        return cls.CURRENT if is_current else cls.STALE

    @property
    def is_protected(self) -> bool:
        """Whether replacing the output would lose something that this run cannot recompute."""
        return self not in (OutputStatus.MISSING, OutputStatus.CURRENT, OutputStatus.STALE)


def check_output(url: str, status: OutputStatus, overwrite: bool | None = None) -> None:
    """Raise unless the output at `url` may be skipped or written.

    Parameters
    ----------
    url
        Path or URL of the output.
    status
        Its status.
    overwrite
        The command's ``--overwrite`` option, or None if the command has none.

    Raises
    ------
    OverwriteError
        If `status` is protected and `overwrite` is not true.
    WriteError
        If the output is not current and cannot be written.
    """
    if status.is_protected and not overwrite:
        remedy = "choose another output" if overwrite is None else "use --overwrite"
        raise OverwriteError(f"{url}: {status.value}: move it, or {remedy}")
    if status is not OutputStatus.CURRENT:
        check_writable(url)


def check_writable(url: str) -> None:
    """Raise `WriteError` if a file cannot be created at `url`, so that a run fails before its work and not after."""
    paths.reject_read_only_protocol(url)
    if not paths.is_local(url):
        return
    directory = os.path.dirname(url)
    while directory and not os.path.lexists(directory):
        directory = os.path.dirname(directory)
    if any(len(name) > MAX_NAME_BYTES for name in os.fsencode(url).split(b"/")):
        raise paths.WriteError(url, os.strerror(errno.ENAMETOOLONG))
    if not os.path.isdir(directory or "."):
        raise paths.WriteError(url, f"{directory} is not a directory")
    if not os.access(directory or ".", os.W_OK | os.X_OK):
        raise paths.WriteError(url, f"{directory} is read-only")


def is_occupied(url: str, input_url: str | None = None) -> bool:
    """Return whether a file exists at `url`.

    Raises
    ------
    OverwriteError
        If not even ``--overwrite`` may replace it: it is not a regular file, or it is the file `input_url`.
    """
    if not (os.path.lexists(url) if paths.is_local(url) else paths.exists(url)):
        return False
    if paths.is_local(url) and not os.path.isfile(url):
        raise OverwriteError(f"{url}: exists and is not a file: move it")
    if input_url is not None and paths.is_same_path(input_url, url):
        raise OverwriteError(f"{url}: is the input itself, which is never overwritten: choose another name")
    return True


def get_file_state(url: str) -> tuple[int, str, int] | None:
    """Return values that change whenever the file at `url` is written, without opening it, or None if it is missing."""
    with suppress(OSError, HighbandError):
        return *paths.get_size_and_version(url), paths.get_change_time(url)
    return None
