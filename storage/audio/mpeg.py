"""Frame headers of MP2, MP3 and AAC streams that have no container (ISO/IEC 11172-3 and 13818-7).

Each header gives its frame's size, so the frames form a chain that breaks where the stream ends or is damaged.
FFmpeg does not report that offset: it silently skips whatever lies between frames.
"""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from highband.storage.audio.file_slice import FileSlice

# A frame's first two bytes: layer III, layer II, then AAC. FF F8 is excluded, because FLAC frames start with it.
SYNC_WORD = rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb\xe4\xe5\xf4\xf5\xfc\xfd\xf0\xf1\xf9])"
HEADER_BYTES = 4
AAC_HEADER_BYTES = 7
PREFIX_BYTES = 64  # enough for a frame header and the length header that may follow it
MIN_CHAIN_FRAMES = 4  # other bytes do not form a chain this long by chance
LENGTH_HEADER = re.compile(rb"(?:Xing|Info)\0\0\0(?P<flags>.)(?P<xing>....)|VBRI\0.{9}(?P<vbri>....)", re.DOTALL)
XING_FRAME_COUNT_FLAG = 0x01

# Values of header fields.
AAC, LAYER_3, LAYER_2, LAYER_1 = range(4)
MPEG_1 = 3
MONO = 3
RATES = {MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}  # Hz, by version
MPEG_1_KBPS = {
    LAYER_2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    LAYER_3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
MPEG_2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
AAC_RATE_COUNT = 13


class MpegParameters(NamedTuple):
    """What is constant within a stream: FFmpeg's format name, and the header's rate and channel fields."""

    format: str
    rate: int
    channels: int


class MpegFrame(NamedTuple):
    """A frame's byte range, its stream's parameters, and its first `PREFIX_BYTES` bytes."""

    start: int
    end: int
    parameters: MpegParameters
    prefix: bytes

    @property
    def size(self) -> int:
        """The frame's size in bytes."""
        return self.end - self.start

    @property
    def has_length_header(self) -> bool:
        """Whether this is the silent Xing or VBRI frame that an encoder writes first."""
        return LENGTH_HEADER.search(self.prefix) is not None

    @property
    def declared_frame_count(self) -> int:
        """The number of frames in the length header, or 0 if it is absent."""
        header = LENGTH_HEADER.search(self.prefix)
        if header is None or (header["flags"] and not header["flags"][0] & XING_FRAME_COUNT_FLAG):
            return 0
        return int.from_bytes(header["xing"] or header["vbri"])

    @property
    def has_empty_reservoir(self) -> bool:
        """Whether this is an MP3 frame that uses no bits of earlier frames, as a stream's first frame must be."""
        crc_bytes = 0 if self.prefix[1] & 1 else 2
        return self.prefix[1] >> 1 & 3 == LAYER_3 and self.prefix[HEADER_BYTES + crc_bytes] == 0


def iterate_frames(source: FileSlice, offset: int = 0) -> Iterator[MpegFrame]:
    """Yield frames from `offset` until the chain breaks or another stream starts. The last may be truncated."""
    file = io.BufferedReader(source.slice())
    parameters = None
    while True:
        file.seek(offset)
        frame = _parse_frame(offset, file.read(PREFIX_BYTES))
        if frame is None or (parameters and (frame.parameters != parameters or frame.has_length_header)):
            return
        yield frame
        parameters = frame.parameters
        offset = frame.end


def is_stream_start(source: FileSlice, offset: int) -> bool:
    """Return whether a stream starts at `offset`, as opposed to bytes that only resemble a frame header."""
    frames = list(islice(iterate_frames(source, offset), MIN_CHAIN_FRAMES))
    if frames and frames[0].has_length_header:
        return True
    is_chain = len(frames) == MIN_CHAIN_FRAMES or (len(frames) > 1 and frames[-1].end == source.size)
    return is_chain and not any(_is_periodic(source, frame) for frame in frames)


def _is_periodic(source: FileSlice, frame: MpegFrame) -> bool:
    """Return whether `frame` repeats its header, as the samples of a steady tone do when they form a chain."""
    return source.read_at(frame.start, frame.size).count(frame.prefix[:HEADER_BYTES]) > 2


def _parse_frame(offset: int, prefix: bytes) -> MpegFrame | None:
    """Return the frame at `offset` that starts with `prefix`, or None if that is not a frame header."""
    if len(prefix) < AAC_HEADER_BYTES or prefix[0] != 0xFF or prefix[1] < 0xE0:
        return None
    layer = prefix[1] >> 1 & 3
    return _parse_aac_frame(offset, prefix) if layer == AAC else _parse_mpeg_frame(offset, prefix, layer)


def _parse_aac_frame(offset: int, prefix: bytes) -> MpegFrame | None:
    rate_index = prefix[2] >> 2 & 15
    channels = (prefix[2] & 1) << 2 | prefix[3] >> 6
    size = (prefix[3] & 3) << 11 | prefix[4] << 3 | prefix[5] >> 5
    if prefix[1] < 0xF0 or rate_index >= AAC_RATE_COUNT or size < AAC_HEADER_BYTES:
        return None
    return MpegFrame(offset, offset + size, MpegParameters("aac", rate_index, channels), prefix)


def _parse_mpeg_frame(offset: int, prefix: bytes, layer: int) -> MpegFrame | None:
    version = prefix[1] >> 3 & 3
    bit_rate_index = (prefix[2] >> 4) - 1
    rate_index = prefix[2] >> 2 & 3
    padding = prefix[2] >> 1 & 1
    if layer == LAYER_1 or version not in RATES or rate_index == 3 or not 0 <= bit_rate_index < len(MPEG_2_KBPS):
        return None
    rate = RATES[version][rate_index]
    kbps = (MPEG_1_KBPS[layer] if version == MPEG_1 else MPEG_2_KBPS)[bit_rate_index]
    sample_count = 576 if layer == LAYER_3 and version != MPEG_1 else 1152
    size = sample_count * kbps * 1000 // (8 * rate) + padding
    channels = 1 if prefix[3] >> 6 == MONO else 2
    return MpegFrame(offset, offset + size, MpegParameters("mp3", rate, channels), prefix)
