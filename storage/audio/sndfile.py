"""Decoding with libsndfile, which imports much faster than FFmpeg: PCM, telephone codecs and FLAC."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import soundfile

from highband.pipeline.typing import Array
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import SAMPLES_PER_BLOCK, Recording, StreamError, TruncatedStreamError


def is_raw_subtype(codec: str) -> bool:
    """Return whether libsndfile decodes headerless audio in `codec`."""
    return bool(soundfile.check_format("RAW", codec))


def open_raw_recording(source: FileSlice, subtype: str, rate: int) -> AbstractContextManager[Recording]:
    """Open `source` as headerless mono audio in libsndfile's `subtype`, at `rate` Hz."""
    if not source.size:
        return nullcontext(Recording(rate, 1, 0, iter(())))
    return open_recording(source, format="RAW", subtype=subtype, samplerate=rate, channels=1)


@contextmanager
def open_recording(
    source: FileSlice, *, channel_mask: int = 0, remove_padding: Callable[[int], int] | None = None, **options: Any
) -> Iterator[Recording]:
    """Open the stream in `source`.

    Parameters
    ----------
    source
        One complete stream.
    channel_mask
        The header's channel mask, which soundfile does not expose.
    remove_padding
        Maps the number of samples per channel that libsndfile would decode to the number to keep.
    **options
        Passed to `soundfile.SoundFile`.
    """
    source.seek(0)
    descriptor = source.get_descriptor()
    try:
        file = soundfile.SoundFile(source if descriptor is None else descriptor, closefd=False, **options)
    except soundfile.LibsndfileError as error:
        raise StreamError(f"is corrupt, or uses an unsupported codec: {error.error_string.strip()}") from error
    with file:
        sample_count = remove_padding(file.frames) if remove_padding else file.frames
        yield Recording(file.samplerate, file.channels, sample_count, _read_blocks(file, sample_count), channel_mask)


def _read_blocks(file: soundfile.SoundFile, sample_count: int) -> Iterator[Array]:
    """Yield the first `sample_count` samples of `file` as ``(sample, channel)`` blocks."""
    block_length = SAMPLES_PER_BLOCK // file.channels // 2 * 2  # Dialogic ADPCM is read two samples at a time
    position = 0
    while position < sample_count:
        block = np.empty((min(block_length, sample_count - position), file.channels), np.float32)
        try:
            block = block[: file.buffer_read_into(block, "float32")]
        except soundfile.LibsndfileError as error:
            raise TruncatedStreamError(f"is truncated or corrupt: {error.error_string.strip()}") from error
        if not len(block):
            raise TruncatedStreamError(f"is truncated: it ends after {position:,} of {sample_count:,} samples")
        position += len(block)
        yield block
