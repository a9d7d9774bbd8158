"""Opening one recording of a corpus: a file, a member of a shard, or a channel or a segment of either.

Compressed audio and gzipped archives can only be read from their start. So each thread caches the last recording that
it cut a segment from, and the last shard that it read, and a file with many parts is decoded once.
"""

import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import IO, Any

import numpy as np

from highband.pipeline.typing import Array
from highband.storage.audio import decoding, joining
from highband.storage.audio.recording import SAMPLES_PER_BLOCK, AudioAccessError, DecodeError, Recording
from highband.storage.corpora import formats
from highband.storage.corpora.files import DOWNMIX, AudioSource, Segment

MAX_OVERSHOOT_SECONDS = 0.5  # of a segment past its recording's end, as in Kaldi: manifests round their times
LIMIT_TOLERANCE_SECONDS = 0.05  # a duration this close to the file's own is only rounded, and cuts nothing
MAX_BUFFER_BYTES = 1 << 26  # of a decoded recording in memory; a longer one goes to a temporary file
SAMPLE_DTYPE = np.dtype(np.float32)


@contextmanager
def open_source(file: AudioSource) -> Iterator[Recording]:
    """Yield the recording that `file` refers to. Opening it, or reading its blocks, raises `DecodeError`."""
    if file.error_message:
        raise DecodeError(file.label, file.error_message)
    with ExitStack() as stack:
        if file.segment and not file.segment.is_limit:
            recording = _recording_cache.get(file, file.member, _DecodedRecording).cut_segment(file, file.segment)
        else:
            recording = stack.enter_context(_open_whole(file))
        if file.segment and file.segment.is_limit and file.segment.end:
            recording = _limit_duration(recording, file.segment.end)
        yield select_signal(recording, file)


def select_signal(recording: Recording, file: AudioSource) -> Recording:
    """Return `recording` with the channel selection and the downsampling that the manifest of `file` applies."""
    if file.channel is not None and file.channel >= recording.channels:
        raise DecodeError(file.label, f"does not exist: the file has only {recording.channels}")
    if file.channel is not None and recording.channels > 1:
        selection = slice(None) if file.channel == DOWNMIX else [file.channel]
        blocks = (block[:, selection].mean(axis=1, keepdims=True) for block in recording.blocks)
        recording = recording._replace(channels=1, blocks=blocks, channel_mask=0)
    if file.max_rate and file.max_rate < recording.rate:
        length = recording.sample_count * file.max_rate // recording.rate
        resampled = joining.convert_blocks(recording, file.max_rate, recording.channels)
        recording = recording._replace(rate=file.max_rate, sample_count=length, blocks=resampled)
    return recording


def _open_whole(file: AudioSource) -> AbstractContextManager[Recording]:
    if not file.member:
        return decoding.open_recording(file.url)
    shard = _shard_cache.get(file, None, lambda file, stack: stack.enter_context(closing(formats.open_shard(file.url))))
    return decoding.open_recording(f"{file.url}, {file.member.name}", shard.read_member(file))


def _limit_duration(recording: Recording, seconds: float) -> Recording:
    """Return the first `seconds` of `recording`, or all of it if it is no longer than that."""
    if 0 < recording.sample_count <= (seconds + LIMIT_TOLERANCE_SECONDS) * recording.rate:
        return recording
    length = round(seconds * recording.rate)

    def iter_blocks() -> Iterator[Array]:
        remaining = length
        for block in recording.blocks:
            yield block[:remaining]
            if (remaining := remaining - len(block)) <= 0:
                return

    return recording._replace(sample_count=length, blocks=iter_blocks())


class _DecodedRecording:
    """All samples of one file or member."""

    def __init__(self, file: AudioSource, resources: ExitStack) -> None:
        self._buffer: IO[bytes] = resources.enter_context(tempfile.SpooledTemporaryFile(MAX_BUFFER_BYTES))  # noqa: SIM115
        self._length = 0
        with _open_whole(file) as recording:
            self._rate = recording.rate
            self._channel_count = recording.channels
            for block in recording.blocks:
                self._buffer.write(block.astype(SAMPLE_DTYPE, copy=False).tobytes())
                self._length += len(block)

    def cut_segment(self, file: AudioSource, segment: Segment) -> Recording:
        """Return `segment`, whose times are rounded to the nearest sample."""
        scale = 1 if segment.in_samples else self._rate
        start = segment.start * scale
        stop = self._length if segment.end is None else segment.end * scale
        if start >= self._length or stop > self._length + MAX_OVERSHOOT_SECONDS * self._rate:
            raise DecodeError(file.label, f"runs past the end of its recording, at {self._length / self._rate:.3f} s")
        indices = range(round(start), min(round(stop), self._length))
        return Recording(self._rate, self._channel_count, len(indices), self._read_blocks(indices))

    def _read_blocks(self, indices: range) -> Iterator[Array]:
        block_length = SAMPLES_PER_BLOCK // self._channel_count
        for start in indices[::block_length]:
            block = np.empty((min(block_length, indices.stop - start), self._channel_count), SAMPLE_DTYPE)
            self._buffer.seek(start * self._channel_count * SAMPLE_DTYPE.itemsize)
            self._buffer.readinto(block.data)  # type: ignore[attr-defined]
            yield block


class _LastFileCache(threading.local):
    """The result or the error of opening the file that a thread used last."""

    def __init__(self) -> None:
        self._key: Hashable = None
        self._result: Any = None
        self._resources = ExitStack()

    def get[T](self, file: AudioSource, part: Hashable, open_file: Callable[[AudioSource, ExitStack], T]) -> T:
        """Return the result of `open_file` for this `part` and version of `file`. Its resources close at the next."""
        if self._key != (key := (file.url, file.version, part)):
            self._key = None
            self._resources.close()
            try:
                self._result = open_file(file, self._resources)
            except AudioAccessError as error:  # may be transient, so it is not cached
                raise AudioAccessError(file.label, error.reason) from error
            except DecodeError as error:
                self._result = error
            self._key = key
        if isinstance(self._result, DecodeError):
            raise DecodeError(file.label, self._result.reason)
        result: T = self._result
        return result


_recording_cache = _LastFileCache()
_shard_cache = _LastFileCache()
