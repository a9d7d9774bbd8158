"""The named byte ranges that make up WAV, Wave64, AIFF and CAF files, and FLAC's metadata."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import TruncatedStreamError


class ChunkLayout(NamedTuple):
    """How a format stores a chunk: a name, a size in the `struct` format `size_format`, a body, and padding."""

    first_offset: int
    size_format: str
    alignment: int
    name_bytes: int = 4
    size_includes_header: bool = False

    @property
    def header_bytes(self) -> int:
        """The combined size of a chunk's name and size fields."""
        return self.name_bytes + struct.calcsize(self.size_format)

    def align(self, offset: int) -> int:
        """Round `offset` up to a multiple of `alignment`."""
        return offset + -offset % self.alignment


LITTLE_ENDIAN = ChunkLayout(12, "<I", 2)
BIG_ENDIAN = ChunkLayout(12, ">I", 2)
WAVE64 = ChunkLayout(40, "<Q", 8, name_bytes=16, size_includes_header=True)
CAF = ChunkLayout(8, ">Q", 1)
WAV_LAYOUTS = {**dict.fromkeys([b"RIFF", b"RF64", b"BW64"], LITTLE_ENDIAN), b"RIFX": BIG_ENDIAN, b"riff": WAVE64}
WAV_PCM = 0x0001  # format tags
WAV_FLOAT = 0x0003
WAV_EXTENSIBLE = 0xFFFE
UNKNOWN_SIZE = 0xFFFFFFFF  # in a 32-bit size field
FLAC_LAST_BLOCK_FLAG = 0x80
FLAC_COMMENT_BLOCK = b"\4"
FLAC_CHANNEL_MASK_TAG = "WAVEFORMATEXTENSIBLE_CHANNEL_MASK"  # RFC 9639


class FileChunk(NamedTuple):
    """A chunk's name, the offset of its body, and the body's declared size in bytes."""

    name: bytes
    start: int
    size: int

    @property
    def end(self) -> int:
        """The offset after the body, before any padding."""
        return self.start + self.size


def iterate_chunks(source: FileSlice, layout: ChunkLayout, offset: int) -> Iterator[FileChunk]:
    """Yield the chunks from `offset` to the end of `source`."""
    header_bytes = layout.header_bytes
    while len(header := source.read_at(offset, header_bytes)) == header_bytes:
        (size,) = struct.unpack_from(layout.size_format, header, layout.name_bytes)
        size -= header_bytes if layout.size_includes_header else 0
        chunk = FileChunk(header[:4], offset + header_bytes, max(size, 0))
        yield chunk
        offset = chunk.end
        aligned = layout.align(offset)
        if aligned > offset and (layout is WAVE64 or source.read_at(offset, 1) == b"\0"):  # some writers do not pad
            offset = aligned


def read_header_chunks(source: FileSlice, layout: ChunkLayout, last_name: bytes) -> dict[bytes, FileChunk]:
    """Return the chunks by name, up to and including the required chunk `last_name`."""
    chunks = {}
    for chunk in iterate_chunks(source, layout, layout.first_offset):
        chunks[chunk.name] = chunk
        if chunk.name == last_name:
            return chunks
        if not any(chunk.name):
            break
    raise TruncatedStreamError("is truncated: it ends within its header, or the header is corrupt")


def read_flac_blocks(source: FileSlice) -> dict[bytes, FileChunk]:
    """Return the last FLAC metadata block of each type, keyed by its one-byte type (RFC 9639)."""
    blocks = {}
    offset = len(b"fLaC")
    type_byte = 0
    while not type_byte & FLAC_LAST_BLOCK_FLAG:
        type_byte, size = divmod(source.read_integer(offset, ">I"), 1 << 24)
        block = FileChunk(bytes([type_byte & ~FLAC_LAST_BLOCK_FLAG]), offset + 4, size)
        blocks[block.name] = block
        offset = block.end
    return blocks


def pack_riff_chunk(name: bytes, body: bytes) -> bytes:
    """Return a little-endian RIFF chunk, padded to an even size."""
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)
