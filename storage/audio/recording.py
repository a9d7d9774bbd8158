"""The decoded form of an audio file, and the exceptions that decoding raises."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from highband.pipeline.errors import HighbandError
from highband.pipeline.typing import Array

SAMPLES_PER_BLOCK = 1 << 18  # samples per block, summed over its channels
UNKNOWN_FORMAT_MESSAGE = "is corrupt, or in an unsupported format"


class Recording(NamedTuple):
    """Decoded audio that can be iterated once.

    Attributes
    ----------
    rate
        Sample rate in Hz.
    channels
        Number of channels.
    sample_count
        Samples per channel according to the header. It may be an estimate, and is 0 if unknown.
    blocks : iterator of (sample, channel)
        float32 samples with full scale at 1.
    channel_mask
        Speaker positions as in WAVE_FORMAT_EXTENSIBLE, or 0 if the file declares none.
    """

    rate: int
    channels: int
    sample_count: int
    blocks: Iterator[Array]
    channel_mask: int = 0

    def read_all(self) -> Array:
        """Return the remaining blocks as one ``(sample, channel)`` array."""
        blocks = list(self.blocks) or [np.empty((0, self.channels), np.float32)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


class EncodedStream(NamedTuple):
    """One stream of a file: the bytes that it spans, and a function that opens it for decoding from its start."""

    size: int
    open: Callable[[], AbstractContextManager[Recording]]


class DecodeError(HighbandError):
    """The file at `url` is unusable for `reason`. Other files of the same batch are unaffected."""

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(url, reason)
        self.url = url
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.url}: {self.reason}"


class TruncatedAudioError(DecodeError):
    """The file is truncated, or has damage that cannot be distinguished from truncation."""


class AudioAccessError(DecodeError):
    """The file's bytes could not be read. Unlike damage, this may be transient, so it must not be cached."""


class StreamError(Exception):
    """A failure in code that has a file's bytes but not its URL. `decoding.translate_errors` adds the URL."""


class TruncatedStreamError(StreamError):
    """A `StreamError` that becomes a `TruncatedAudioError`."""


def mark_last_block(recording: Recording) -> Iterator[tuple[Array, bool]]:
    """Yield ``(block, is_last)`` for each block of `recording`. An empty recording yields one empty block."""
    previous = next(recording.blocks, np.empty((0, recording.channels), np.float32))
    for block in recording.blocks:
        yield previous, False
        previous = block
    yield previous, True
