"""Reading audio files of any length in blocks. Damage raises an error, and never shortens the recording."""

import io
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import IO

from highband.pipeline.errors import HighbandError
from highband.pipeline.samples import validate_scale
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.audio import containers, joining, signatures
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import (
    AudioAccessError,
    DecodeError,
    Recording,
    StreamError,
    TruncatedAudioError,
    TruncatedStreamError,
)
from highband.storage.audio.suffixes import RAW_FORMATS_BY_SUFFIX, get_suffix
lazy from highband.storage.audio import ffmpeg

SUPPORTED_RATES = range(1000, 384_001)  # Hz
AUDIO_ONLY_FORMATS = {"wav", "sphere", "aiff", "au", "caf", "flac", "amr", "mpeg"}


@contextmanager
def open_recording(url: str, content: bytes | None = None, *, input_rate: int | None = None) -> Iterator[Recording]:
    """Open an audio file for decoding.

    Parameters
    ----------
    url
        The file's location. Its suffix determines the codec only if the file has no header.
    content
        The file's bytes, as for a member of a shard. `url` then only names the file.
    input_rate
        The sample rate in Hz of a headerless file; 8000 by default. A file with a header ignores it.

    Yields
    ------
    Recording
        Valid until the context exits.

    Raises
    ------
    DecodeError
        On opening or while iterating the blocks, if the file is unreadable or damaged, or if its suffix specifies
        a rate other than `input_rate`.
    """
    with (
        open_file(url) if content is None else io.BytesIO(content) as file,
        decode_file(url, file, input_rate=input_rate) as recording,
    ):
        yield recording


@contextmanager
def decode_file(url: str, file: IO[bytes], *, input_rate: int | None = None) -> Iterator[Recording]:
    """Decode the open, seekable `file`, which nothing else may read in the meantime. See `open_recording`."""
    with ExitStack() as stack:
        with translate_errors(url):
            raw_format = RAW_FORMATS_BY_SUFFIX.get(get_suffix(url))
            streams = list(containers.split_streams(FileSlice.from_file(file), raw_format, input_rate))
            context = streams[0].open() if len(streams) == 1 else nullcontext(joining.concatenate_streams(streams))
            recording = stack.enter_context(context)
        if recording.rate not in SUPPORTED_RATES:
            raise DecodeError(url, f"has a rate of {recording.rate} Hz, but only 1 to 384 kHz is supported")
        yield recording._replace(blocks=_validate_blocks(url, recording.blocks))


def has_video_stream(content: bytes | IO[bytes]) -> bool:
    """Return whether `content` is a container with a video stream. Cover art and unreadable bytes are not video."""
    source = FileSlice.from_file(io.BytesIO(content) if isinstance(content, bytes) else content)
    return signatures.detect_format(source) not in AUDIO_ONLY_FORMATS and ffmpeg.has_video_stream(source)


def open_file(url: str) -> IO[bytes]:
    """Open `url` for binary reading. Raise `DecodeError` for a pipe or device, which could block forever."""
    with translate_errors(url):
        if not paths.is_local(url):
            return paths.open_binary(url)
        try:
            mode = os.stat(url).st_mode
        except FileNotFoundError:
            reason = "is a dangling symbolic link" if os.path.islink(url) else "does not exist"
            raise AudioAccessError(url, f"cannot be read: it {reason}") from None
        if stat.S_ISDIR(mode):
            os.listdir(url)  # for an unreadable directory, report the permission error instead
            raise StreamError("is a directory")
        if not stat.S_ISREG(mode):
            raise StreamError("is a pipe, a socket or a device, not a file")
        return open(url, "rb", buffering=0)


@contextmanager
def translate_errors(url: str) -> Iterator[None]:
    """Convert any exception raised in the context to a `DecodeError` that names `url`."""
    try:
        yield
    except DecodeError:
        raise
    except TruncatedStreamError as error:
        raise TruncatedAudioError(url, str(error)) from error
    except (StreamError, HighbandError) as error:
        raise DecodeError(url, str(error)) from error
    except struct.error as error:
        raise TruncatedAudioError(url, "is truncated: it ends within its header") from error
    except OSError as error:
        raise AudioAccessError(url, f"cannot be read: {error.strerror or type(error).__name__}") from error
    except Exception as error:  # each decoder defines its own exceptions
        raise TruncatedAudioError(url, f"is truncated or corrupt: {getattr(error, 'strerror', error)}") from error


def _validate_blocks(url: str, blocks: Iterator[Array]) -> Iterator[Array]:
    """Yield the non-empty `blocks`, raising `DecodeError` for a decoder's failure or for invalid sample values."""
    with translate_errors(url):
        for block in filter(len, blocks):
            validate_scale(block)
            yield block
