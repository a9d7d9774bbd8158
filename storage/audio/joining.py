"""Combining recordings: consecutive streams in time, and parallel tracks as channels."""

from collections.abc import Iterator, Sequence

import numpy as np

from highband.pipeline.dsp.resampling import Resampler
from highband.pipeline.typing import Array
from highband.storage.audio.recording import EncodedStream, Recording, mark_last_block


def concatenate_streams(streams: Sequence[EncodedStream]) -> Recording:
    """Return `streams` in sequence, at the highest rate and channel count among them."""
    headers = []
    for stream in streams:
        with stream.open() as recording:
            headers.append(recording)
    rate = max(header.rate for header in headers)
    widest = max(headers, key=lambda header: header.channels)
    sample_count = sum(header.sample_count * rate // header.rate for header in headers)

    def read_blocks() -> Iterator[Array]:
        for stream in streams:
            with stream.open() as recording:
                yield from convert_blocks(recording, rate, widest.channels)

    return Recording(rate, widest.channels, sample_count, read_blocks(), widest.channel_mask)


def stack_tracks(tracks: Sequence[Recording]) -> Recording:
    """Return the channels of all `tracks` at the highest rate among them, zero-padded to the longest."""
    if len(tracks) == 1:
        return tracks[0]
    rate = max(track.rate for track in tracks)
    sample_count = max(track.sample_count * rate // track.rate for track in tracks)
    return Recording(rate, sum(track.channels for track in tracks), sample_count, _stack_blocks(tracks, rate))


def _stack_blocks(tracks: Sequence[Recording], rate: int) -> Iterator[Array]:
    sources = [filter(len, convert_blocks(track, rate, track.channels)) for track in tracks]
    buffers = [np.empty((0, track.channels), np.float32) for track in tracks]
    while True:
        buffers = [block if len(block) else next(source, block) for block, source in zip(buffers, sources, strict=True)]
        length = min((len(block) for block in buffers if len(block)), default=0)
        if not length:
            return
        yield np.hstack([block[:length] if len(block) else np.pad(block, ((0, length), (0, 0))) for block in buffers])
        buffers = [block[length:] for block in buffers]


def convert_blocks(recording: Recording, rate: int, channels: int) -> Iterator[Array]:
    """Yield the ``(sample, channel)`` blocks of `recording`, resampled to `rate` Hz and remixed to `channels`."""
    if recording.channels != channels:
        remixed = (_remix_block(block, channels) for block in recording.blocks)
        recording = recording._replace(channels=channels, blocks=remixed)
    if recording.rate == rate:
        yield from recording.blocks
        return
    resamplers = [Resampler(recording.rate, rate) for _ in range(channels)]
    for block, last in mark_last_block(recording):
        yield np.stack([resample(row, last=last) for resample, row in zip(resamplers, block.T, strict=True)], axis=1)


def _remix_block(block: Array, channels: int) -> Array:
    """Add silent channels to a multichannel `block` that has too few. Otherwise copy its mean to every channel."""
    if 1 < block.shape[1] < channels:
        return np.pad(block, ((0, 0), (0, channels - block.shape[1])))
    return np.repeat(block.mean(axis=1, keepdims=True), channels, axis=1)
