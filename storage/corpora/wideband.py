"""Reading a corpus's files as the wideband speech that training and evaluation need."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from highband.pipeline.dsp.detection import WidebandDetector
from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.typing import Array
from highband.storage.audio import joining
from highband.storage.audio.recording import DecodeError, Recording
from highband.storage.corpora import reading
from highband.storage.corpora.files import AudioSource

MAX_BUFFERED_BLOCKS = 16  # a recording with fewer stays in memory while it is measured; a longer one is read twice


class NoHighbandError(DecodeError):
    """A file is intact, but has no highband to train on or to compare with."""


def read_wideband_segments(file: AudioSource, max_length: int) -> Iterator[Array]:
    """Yield the speech of each wideband channel of a recording.

    Parameters
    ----------
    file
        The recording.
    max_length
        A longer channel is split into segments of at most so many samples.

    Yields
    ------
    Array
        float32 ``(sample,)`` at 16 kHz.

    Raises
    ------
    NoHighbandError
        If no channel is wideband.
    DecodeError
        If the recording cannot be read.
    """
    with reading.open_source(file) as recording:
        if recording.rate < WIDE_RATE:
            raise NoHighbandError(file.label, f"is sampled at {recording.rate} Hz, below 16 kHz")
        recording, is_wideband = _detect_wideband_channels(file, recording)
        if not any(is_wideband):
            raise NoHighbandError(file.label, "has no real sound above 4 kHz")
        if not all(is_wideband):
            blocks = (block[:, is_wideband] for block in recording.blocks)
            recording = recording._replace(channels=sum(is_wideband), blocks=blocks)
        buffer = np.empty((recording.channels, 0), np.float32)
        for block in joining.convert_blocks(recording, WIDE_RATE, recording.channels):
            buffer = np.hstack([buffer, block.T])
            while buffer.shape[1] > 2 * max_length:
                yield from np.ascontiguousarray(buffer[:, :max_length])
                buffer = buffer[:, max_length:]
        segment_count = 2 if buffer.shape[1] > max_length else 1  # two halves, so that no segment is very short
        for segment in np.array_split(buffer, segment_count, axis=1):
            yield from np.ascontiguousarray(segment)


def _detect_wideband_channels(file: AudioSource, recording: Recording) -> tuple[Recording, list[bool]]:
    """Return `recording`, still unread, and whether each of its channels has a highband."""
    detector = WidebandDetector(recording.rate, recording.channels)
    buffered = list(islice(recording.blocks, MAX_BUFFERED_BLOCKS))
    if len(buffered) < MAX_BUFFERED_BLOCKS:
        for block in buffered:
            detector(block)
    else:
        with reading.open_source(file) as reopened:
            for block in reopened.blocks:
                detector(block)
    return recording._replace(blocks=chain(buffered, recording.blocks)), detector.is_wideband
