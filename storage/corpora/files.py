"""References to the audio of a corpus, and descriptions of the new audio that replaces it."""

import posixpath
from typing import NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.audio.encoding import BitDepth

COMMAND = "extend"  # owns every file of a new corpus
LOG_NAME = "highband-log.jsonl"  # of `extend`; it names audio, but is no manifest
MISSING_VERSION = "missing"  # of a file that cannot be reached; opening it gives the reason
DOWNMIX = -1  # as a channel index: the mean of all channels


class Segment(NamedTuple):
    """A time range of a recording, in seconds or in samples.

    With no `end`, it runs to the end of the recording. If it `is_limit`, `end` is only a maximum duration.
    """

    start: float
    end: float | None
    in_samples: bool = False
    is_limit: bool = False

    def __str__(self) -> str:
        end = "end" if self.end is None else f"{self.end:.10g}"
        return f"{self.start:.10g}-{end}"


class Member(NamedTuple):
    """An audio file within a shard: its byte offset in a tar archive or its row index, or else its `content`."""

    name: str
    position: int = 0
    content: bytes | None = None


class AudioSource(NamedTuple):
    """One recording: a file or a shard's `member`, optionally restricted to a `segment` or a `channel`.

    Attributes
    ----------
    name
        Relative name, unique in its corpus.
    url
        Path or URL of the file or the shard.
    size, version
        Size in bytes, and text that changes when the file does. Both are empty until `stat_file` fills them in.
    speaker
        The speaker that a manifest names, or else the name of the file's directory.
    channel
        Index from 0, `DOWNMIX`, or None for all channels.
    max_rate
        The rate in Hz to which the manifest downsamples the file, if it does.
    error_message
        Why the row or the file is known to be unusable.
    """

    name: str
    url: str
    size: int = 0
    version: str = ""
    speaker: str = ""
    channel: int | None = None
    segment: Segment | None = None
    member: Member | None = None
    max_rate: int | None = None
    error_message: str = ""

    @classmethod
    def from_error(cls, label: str, error: object) -> AudioSource:
        """Return a placeholder for the unusable row `label`, which fails as an unreadable file does."""
        return cls(paths.get_name(label), label, version=MISSING_VERSION, error_message=str(error))

    @property
    def label(self) -> str:
        """The text that identifies the recording in messages and logs."""
        parts = [self.url]
        if self.member:
            parts.append(self.member.name)
        if self.channel is not None:
            parts.append("mono" if self.channel == DOWNMIX else f"channel {self.channel + 1}")
        if self.max_rate:
            parts.append(f"{self.max_rate} Hz")
        if self.segment and not self.segment.is_limit:
            parts.append(f"{self.segment} {'samples' if self.segment.in_samples else 's'}")
        return ", ".join(parts)


class NewAudio(NamedTuple):
    """The extended audio of one recording.

    Attributes
    ----------
    url
        Path or URL of the new file, or of the new shard that holds it.
    suffix
        ``.wav`` or ``.flac``.
    rate, input_rate
        Sample rates in Hz of the new and the old audio.
    sample_count
        Samples in each channel of the new audio.
    content
        The encoded file, while its shard is being written.
    """

    url: str
    suffix: str
    rate: int
    input_rate: int
    sample_count: int
    bits: BitDepth = 16
    content: bytes = b""

    def rescale_samples(self, input_samples: float) -> int:
        """Convert a sample count or index from the old rate to the new."""
        return round(input_samples * self.rate / self.input_rate)

    def replace_suffix(self, name: str) -> str:
        """Return `name` with the new audio's suffix."""
        return posixpath.splitext(name)[0] + self.suffix


class RowError(Exception):
    """One row of a manifest or a shard is unusable. The other rows are not affected."""


def stat_file(file: AudioSource) -> AudioSource:
    """Return `file` with its size and version."""
    if file.version:
        return file
    try:
        size, version = paths.get_size_and_version(file.url)
    except OSError, HighbandError:
        return file._replace(version=MISSING_VERSION)
    return file._replace(size=size, version=version)


def get_default_speaker(url: str) -> str:
    """Return the speaker of a file for which no manifest names one: the name of its directory."""
    return url.rsplit("/", 2)[-2] if url.startswith("/") else paths.get_name(paths.get_parent(url))


def add_qualifier(name: str, qualifier: object) -> str:
    """Return ``a_QUALIFIER.wav`` for the `name` ``a.wav``."""
    stem, suffix = posixpath.splitext(name)
    return f"{stem}_{qualifier}{suffix}"


def add_channel_qualifier(name: str, channel: int | None) -> str:
    """Return `name` with the number of a selected `channel`, unless it has that already."""
    if channel is None or channel == DOWNMIX:
        return name
    qualifier = f"channel-{channel + 1}"
    return name if posixpath.splitext(name)[0].endswith(f"_{qualifier}") else add_qualifier(name, qualifier)
