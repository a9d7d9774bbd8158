"""Converting FFmpeg's frames to blocks of samples, preserving the recording's timing."""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby

import av
import numpy as np

from highband.pipeline.typing import Array
from highband.storage.audio import joining
from highband.storage.audio.recording import Recording, StreamError

JITTER_SECONDS = 0.015  # a frame that is later than this follows a gap; most packets last 0.02 s
OVERLAP_JITTER_SECONDS = 0.3  # the same for `VARIABLE_OVERLAP_CODECS`, whose timestamps are imprecise
VARIABLE_OVERLAP_CODECS = ("vorbis", "wma", "cook")
CLOCK_RESET_SECONDS = 1.0  # a timestamp that goes back by more than this starts a new timeline
MAX_GAP_SECONDS = 6 * 3600
FRAMES_PER_BLOCK = 256


def create_silence(sample_count: int, rate: int, layout: av.AudioLayout) -> av.AudioFrame:
    """Return a frame of `sample_count` zeros per channel of `layout`, at `rate` Hz."""
    frame = av.AudioFrame.from_ndarray(np.zeros((1, sample_count * layout.nb_channels), np.float32), "flt", layout)
    frame.sample_rate = rate
    return frame


def fill_gaps(frames: Iterable[av.AudioFrame], codec: str, start_delay: float) -> Iterator[av.AudioFrame]:
    """Yield `frames` after `start_delay` seconds of silence, with silence wherever their timestamps jump forward.

    Conferencing servers and browsers send nothing while a speaker is silent or packets are lost.
    """
    jitter = OVERLAP_JITTER_SECONDS if codec.startswith(VARIABLE_OVERLAP_CODECS) else JITTER_SECONDS
    expected_time = None  # in seconds, of a frame that follows without a gap
    for frame in frames:
        if (time := frame.time) is not None:
            if expected_time is None:
                expected_time = time - start_delay
            if time - expected_time > jitter:
                yield from _generate_gap(time - expected_time, frame.sample_rate, frame.layout)
            if not -CLOCK_RESET_SECONDS < time - expected_time <= jitter:
                expected_time = time
        if expected_time is not None:
            expected_time += frame.samples / frame.sample_rate
        yield frame


def _generate_gap(seconds: float, rate: int, layout: av.AudioLayout) -> Iterator[av.AudioFrame]:
    if seconds > MAX_GAP_SECONDS:
        raise StreamError(f"is corrupt: its timestamps jump by more than {MAX_GAP_SECONDS // 3600} hours")
    sample_count = round(seconds * rate)
    frame_length = rate // 10
    for start in range(0, sample_count, frame_length):
        yield create_silence(min(frame_length, sample_count - start), rate, layout)


def convert_frames(frames: Iterable[av.AudioFrame], rate: int, channels: int, skip_count: int) -> Iterator[Array]:
    """Yield `frames` as ``(sample, channels)`` blocks at `rate` Hz, without the first `skip_count` samples.

    The rate and channel count of the frames may change within a stream.
    """
    for parameters, group in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.nb_channels)):
        for block in joining.convert_blocks(Recording(*parameters, 0, _batch_frames(group)), rate, channels):
            if skip_count < len(block):
                yield block[skip_count:]
            skip_count = max(skip_count - len(block), 0)


def _batch_frames(frames: Iterable[av.AudioFrame]) -> Iterator[Array]:
    """Concatenate `frames` in C and convert them in batches, because one NumPy call per frame would dominate."""
    for _, group in groupby(frames, lambda frame: frame.format.name):
        for batch in batched(group, FRAMES_PER_BLOCK, strict=False):
            fifo = av.AudioFifo()
            for frame in batch:
                frame.pts = None
                frame.time_base = batch[0].time_base
                fifo.write(frame)
            if concatenated := fifo.read():
                yield _convert_to_float(concatenated)


def _convert_to_float(frame: av.AudioFrame) -> Array:
    """Return the samples of `frame` as float32 ``(sample, channel)``."""
    if frame.format.name == "fltp":  # most decoders' format, and the extender's memory layout
        return frame.to_ndarray().T
    (interleaved,) = av.AudioResampler("flt").resample(frame)
    return interleaved.to_ndarray().reshape(interleaved.samples, -1)
