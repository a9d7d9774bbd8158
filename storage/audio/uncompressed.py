"""WAV, RF64, Wave64, AIFF, CAF, AU and SPHERE: formats whose header declares the size of the sample data.

Decoders trust that size without checking it. It is too large in a truncated file, which is rejected. It is too small
or a placeholder if the recorder crashed or wrote to a pipe, and is then repaired. Each ``parse_`` function takes a
slice that starts with a stream of its format, and returns that stream.
"""

import io
import re
import struct
from functools import partial
from typing import Any, NamedTuple

lazy import desphere

from highband.storage.audio import signatures, sndfile
from highband.storage.audio.chunks import (
    BIG_ENDIAN,
    CAF,
    UNKNOWN_SIZE,
    WAV_EXTENSIBLE,
    WAV_FLOAT,
    WAV_LAYOUTS,
    WAV_PCM,
    ChunkLayout,
    FileChunk,
    iterate_chunks,
    read_header_chunks,
)
from highband.storage.audio.compressed import build_ffmpeg_stream
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import EncodedStream, StreamError

# Sizes that programs declare when they write to a pipe: close to the largest signed or unsigned integer.
PLACEHOLDER_SIZES = (range(0x7EFF0000, 0x80000100), range(0xFFFF0000, 1 << 32), range(1 << 62, 1 << 64))
# XML or JSON, which some call recorders append to a finished file, and which samples do not form by chance.
TEXT_TRAILER = re.compile(rb'\0?(\xef\xbb\xbf)?\s*(<[?\w]|\{\s*")[^\0-\x08\x0e-\x1f]+[>}][\s\0]*')
MAX_TRAILER_BYTES = 1 << 20
WAV_BLOCK_CODECS = {0x0002, 0x0011, 0x0031}  # Microsoft ADPCM, IMA ADPCM and GSM, whose header gives a block's length
WAV_FIXED_BLOCK_LENGTHS = {0x0038: 160, 0x0040: 120}  # samples per block that libsndfile decodes: NMS ADPCM and G.721
WAV_SNDFILE_CODECS = {WAV_PCM, WAV_FLOAT, 0x0006, 0x0007, *WAV_BLOCK_CODECS, *WAV_FIXED_BLOCK_LENGTHS}  # 6, 7: G.711
AU_G722 = 24
CAF_SNDFILE_CODECS = {b"lpcm", b"ulaw", b"alaw"}


class SizeField(NamedTuple):
    """A header field at `offset`, in the `struct` format `struct_format`, that counts bytes from `origin`."""

    offset: int
    struct_format: str
    origin: int

    @classmethod
    def from_chunk(cls, chunk: FileChunk, layout: ChunkLayout) -> SizeField:
        """Return the size field of `chunk`."""
        origin = chunk.start - layout.header_bytes if layout.size_includes_header else chunk.start
        return cls(chunk.start - struct.calcsize(layout.size_format), layout.size_format, origin)

    def build_patch(self, end: int) -> dict[int, bytes]:
        """Return the patch that makes the field count up to offset `end`, saturating at its maximum."""
        max_value = 256 ** struct.calcsize(self.struct_format) - 1
        return {self.offset: struct.pack(self.struct_format, min(end - self.origin, max_value))}


def parse_wav(source: FileSlice) -> EncodedStream:
    """Parse WAV, RF64 or Wave64."""
    signature = source.read_at(0, 4)
    layout = WAV_LAYOUTS[signature]
    chunks = read_header_chunks(source, layout, b"data")
    if b"ds64" in chunks:  # RF64 stores both sizes in this chunk
        file_size = SizeField(chunks[b"ds64"].start, "<Q", layout.header_bytes)
        data_size = SizeField(chunks[b"ds64"].start + 8, "<Q", chunks[b"data"].start)
    else:
        file_size = SizeField.from_chunk(FileChunk(signature, layout.header_bytes, 0), layout)
        data_size = SizeField.from_chunk(chunks[b"data"], layout)
    stream = _repair_header(source, layout, data_size, file_size)
    if data_size.struct_format.endswith("I") and stream.size > UNKNOWN_SIZE:  # libsndfile would stop at 4 GB
        return build_ffmpeg_stream(stream)
    return _select_wav_decoder(stream, chunks, byte_order=layout.size_format[0])


def _select_wav_decoder(stream: FileSlice, chunks: dict[bytes, FileChunk], byte_order: str) -> EncodedStream:
    """Return `stream` with the decoder and the options that its ``fmt`` and ``fact`` chunks call for."""
    if b"fmt " not in chunks:
        raise StreamError("is corrupt: its header has no fmt chunk")
    fields = stream.read_at(chunks[b"fmt "].start, min(chunks[b"fmt "].size, 28)).ljust(28, b"\0")
    codec, block_size, bits, block_length, channel_mask, subformat = struct.unpack(f"{byte_order}H10xHH2xHII", fields)
    codec, channel_mask = (subformat, channel_mask) if codec == WAV_EXTENSIBLE else (codec, 0)
    if codec == WAV_PCM and 32 < bits < 64:
        raise StreamError(f"has {bits}-bit integer samples, but only 64 bits and up to 32 bits are supported")
    if codec not in WAV_SNDFILE_CODECS or (codec, bits) == (WAV_PCM, 64):
        return build_ffmpeg_stream(stream)
    block_length = block_length if codec in WAV_BLOCK_CODECS else WAV_FIXED_BLOCK_LENGTHS.get(codec, 0)
    if not block_length or b"fact" not in chunks:
        return _build_sndfile_stream(stream, channel_mask=channel_mask)
    fact_count = stream.read_integer(chunks[b"fact"].start, f"{byte_order}I")
    # libsndfile decodes the byte that pads an odd number of 65-byte GSM blocks as one more block.
    has_extra_block = block_size % 2 and chunks[b"data"].size // block_size % 2
    max_padding = block_length * (2 if has_extra_block else 1) - 1

    def remove_padding(decoded_count: int) -> int:
        """Return `fact_count` if it only removes the padding of the last block. Any other value is stale."""
        return fact_count if fact_count and 0 <= decoded_count - fact_count <= max_padding else decoded_count

    return _build_sndfile_stream(stream, channel_mask=channel_mask, remove_padding=remove_padding)


def parse_aiff(source: FileSlice) -> EncodedStream:
    """Parse AIFF or AIFF-C."""
    data_size = SizeField.from_chunk(read_header_chunks(source, BIG_ENDIAN, b"SSND")[b"SSND"], BIG_ENDIAN)
    stream = _repair_header(source, BIG_ENDIAN, data_size, SizeField(4, ">I", 8), preamble_bytes=8)
    if stream.size > UNKNOWN_SIZE:
        raise StreamError(f"is corrupt: it has {stream.size:,} bytes, but AIFF is limited to 4 GB")
    return _build_sndfile_stream(stream)


def parse_caf(source: FileSlice) -> EncodedStream:
    """Parse Core Audio Format."""
    data_size = SizeField.from_chunk(read_header_chunks(source, CAF, b"data")[b"data"], CAF)
    stream = _repair_header(source, CAF, data_size, preamble_bytes=4)
    codec = source.read_at(CAF.first_offset + CAF.header_bytes + 8, 4)  # follows the rate in the first chunk
    return _build_sndfile_stream(stream) if codec in CAF_SNDFILE_CODECS else build_ffmpeg_stream(stream)


def parse_au(source: FileSlice) -> EncodedStream:
    """Parse Sun audio."""
    integer_format = ">I" if source.read_at(0, 4) == b".snd" else "<I"
    data_size = SizeField(8, integer_format, origin=source.read_integer(4, integer_format))
    is_g722 = source.read_integer(12, integer_format) == AU_G722
    stream = _repair_header(source, ChunkLayout(0, integer_format, 1), data_size)
    return build_ffmpeg_stream(stream) if is_g722 else _build_sndfile_stream(stream)


def parse_sphere(source: FileSlice) -> EncodedStream:
    """Parse NIST SPHERE. Shorten compression is undone in memory."""
    header_size = int(source.read_at(8, 8))
    lines = [line.split(maxsplit=2) for line in source.read_at(0, header_size).splitlines()]
    fields = {words[0]: words[2] for words in lines if len(words) == 3}  # name, type, value
    if b"shorten" in fields.get(b"sample_coding", b""):
        end = signatures.find_stream_end(source, header_size, may_contain_mpeg=False)
        decompressed = io.BytesIO(desphere.transcode_bytes(source.read_at(0, end)))
        return EncodedStream(end, partial(sndfile.open_recording, FileSlice.from_file(decompressed)))
    channel_size = int(fields.get(b"sample_count", 0)) * int(fields.get(b"sample_n_bytes", 1))
    declared_size = header_size + channel_size * int(fields.get(b"channel_count", 1))
    if source.size != header_size + channel_size:  # some writers sum sample_count over the channels
        source.require_size(declared_size)
    return _build_sndfile_stream(source.slice(0, signatures.find_stream_end(source, declared_size)))


def _build_sndfile_stream(source: FileSlice, **options: Any) -> EncodedStream:
    return EncodedStream(source.size, partial(sndfile.open_recording, source, **options))


def _repair_header(
    source: FileSlice,
    layout: ChunkLayout,
    data_size: SizeField,
    file_size: SizeField | None = None,
    preamble_bytes: int = 0,
) -> FileSlice:
    """Return `source` up to the end of its first stream, with sizes patched to cover all of that stream's samples.

    `data_size` counts the samples and the `preamble_bytes` before them. `file_size` counts the whole stream.
    """
    declared_size = source.read_integer(data_size.offset, data_size.struct_format)
    data_end = data_size.origin + max(declared_size, preamble_bytes)
    if data_end == source.size:
        return source
    if not any(declared_size in sizes for sizes in PLACEHOLDER_SIZES):
        source.require_size(data_end - 1)  # some writers count a padding byte that they omit
    if data_end < source.size and (end := _find_metadata_end(source, layout, data_end)):
        return source.slice(0, end)
    end = signatures.find_stream_end(source, data_size.origin + preamble_bytes if data_end > source.size else data_end)
    return source.slice(0, end, data_size.build_patch(end) | (file_size.build_patch(end) if file_size else {}))


def _find_metadata_end(source: FileSlice, layout: ChunkLayout, data_end: int) -> int | None:
    """Return the stream's end if metadata, padding or another stream follows `data_end`, or None if samples do."""
    start = layout.align(data_end)
    if start >= source.size or signatures.skip_padding(source, data_end) >= source.size:
        return data_end
    trailer_size = source.size - data_end
    if trailer_size < MAX_TRAILER_BYTES and TEXT_TRAILER.fullmatch(source.read_at(data_end, trailer_size)):
        return data_end
    if signatures.has_stream_at(source, data_end) or signatures.skip_tags(source, data_end) > data_end:
        return data_end
    unaligned_chunk = next(iterate_chunks(source, layout, data_end), None)
    if unaligned_chunk and _is_plausible_chunk(source, unaligned_chunk):
        start = data_end  # some writers omit the padding
    end = None
    for chunk in iterate_chunks(source, layout, start):
        if signatures.has_stream_at(source, chunk.start - layout.header_bytes):
            return chunk.start - layout.header_bytes
        if not _is_plausible_chunk(source, chunk):
            break
        end = chunk.end
    return start if end is None and signatures.skip_tags(source, start) > start else end


def _is_plausible_chunk(source: FileSlice, chunk: FileChunk) -> bool:
    """Return whether `chunk` has an alphanumeric name and fits in `source`, which samples rarely mimic."""
    if not chunk.name.rstrip().replace(b"_", b"").isalnum():
        return False
    return chunk.end <= source.size + 1 or chunk.name in (b"LIST", b"id3 ", b"ID3 ")
