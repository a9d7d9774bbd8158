"""Finding the end of a compressed stream, and verifying that it is complete.

FFmpeg decodes a truncated file without an error, and fails where two files were concatenated. Each ``parse_``
function takes a slice that starts with a stream of its format, and returns that stream.
"""

import re
import struct
import zlib
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice

from highband.storage.audio import mpeg, signatures, sndfile
from highband.storage.audio.chunks import FLAC_CHANNEL_MASK_TAG, FLAC_COMMENT_BLOCK, UNKNOWN_SIZE, read_flac_blocks
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import EncodedStream, StreamError, TruncatedStreamError
lazy from highband.storage.audio import ffmpeg

FRAME_COUNT_TOLERANCE = 2  # encoders differ in which frames an MP3's length header counts
FRAME_SIZE_SAMPLE_COUNT = 64  # frames that are read to estimate the largest frame size of a VBR stream
HTTP_HEADER = re.compile(rb"(?:[ -~\xa0-\xfe]*\r\n)*")  # a capture of an internet radio stream may start with one
FLAC_STREAM_INFO = struct.Struct(">10xH3x3sQ")  # samples per frame, maximum frame size, 64 bits ending in the length
FLAC_LENGTH_MASK = (1 << 36) - 1
FLAC_MAX_FRAME_INDEX = 0x10FFFF  # FLAC codes the index as UTF-8, which Python supports up to here
FLAC_CHANNEL_MASK = re.compile(FLAC_CHANNEL_MASK_TAG.encode() + rb"=0x([0-9a-f]{1,8})", re.IGNORECASE)
OGG_PAGE_HEADER = struct.Struct("<4sxB8xI4x4sB")  # signature, flags, stream serial number, checksum, segment count
OGG_CHECKSUM_FIELD = slice(22, 26)
OGG_FIRST_PAGE_FLAG = 0x02
OGG_LAST_PAGE_FLAG = 0x04
BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
MP4_REQUIRED_BOXES = (b"moov", b"mdat", b"moof")
ASF_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
ASF_PROPERTIES = struct.Struct("<24xQ8xQ24xII")  # file size, packet count, flags, packet size
ASF_DATA_HEADER_BYTES = 50
ASF_BROADCAST_FLAG = 0x01
FLV_TAG_TYPES = (8, 9, 18)  # audio, video and metadata
FLV_TAG_OVERHEAD_BYTES = 15  # a header before the body, and the tag's size after it
PROGRAM_START_CODE = b"\0\0\1"  # followed by the packet's type
PROGRAM_END_TYPE = 0xB9
PROGRAM_PACK_TYPE = 0xBA
TRANSPORT_PACKET_BYTES = 188
M2TS_PREFIX_BYTES = 4  # camcorders write a timestamp before each transport packet


def build_ffmpeg_stream(source: FileSlice, format: str | None = None) -> EncodedStream:
    """Return all of `source` as a stream for FFmpeg, which detects the format unless `format` is given."""
    return EncodedStream(source.size, partial(ffmpeg.open_recording, source, format))


def parse_mpeg_frames(source: FileSlice) -> EncodedStream:
    """Parse MP2, MP3 or AAC without a container."""
    first = next(mpeg.iterate_frames(source))
    frame_count, last = deque(enumerate(mpeg.iterate_frames(source)), maxlen=1).pop()  # excludes the first frame
    declared_count = first.declared_frame_count
    if frame_count < declared_count - FRAME_COUNT_TOLERANCE:
        raise TruncatedStreamError(
            f"is truncated or corrupt: its header declares {declared_count:,} frames, but it has {frame_count:,}"
        )
    end = last.end
    if end > source.size:
        if declared_count or first.parameters.format == "aac":
            raise TruncatedStreamError("is truncated: its last frame is incomplete")
        end = last.start  # a capture of a radio stream ends within a frame
    elif not declared_count and end < source.size:
        end = _find_mpeg_end(source, last)
    return build_ffmpeg_stream(source.slice(0, end), first.parameters.format)


def _find_mpeg_end(source: FileSlice, last: mpeg.MpegFrame) -> int:
    """Return the end of a stream without a length header. Frames that resume after `last` indicate damage."""
    if signatures.skip_tags(source, last.end) > last.end:
        return last.end
    next_start = signatures.find_next_stream(source, last.start + 1)
    next_frame = next(mpeg.iterate_frames(source, next_start), None)
    if next_frame and not next_frame.has_length_header:
        is_padding = signatures.skip_padding(source, last.end) == next_start
        if not is_padding or next_start - last.end >= last.size:
            raise StreamError(f"is corrupt: no valid frame at byte {source.start + last.end:,}")
    return last.start if next_start < last.end else last.end


def validate_mpeg_start(source: FileSlice, gap_start: int, frame_start: int) -> None:
    """Raise `StreamError` if the bytes from `gap_start` to the first valid frame may have been frames themselves.

    Skipping damaged frames would shift all later audio. Harmless gaps precede a length header, are zeros before a
    frame that can start a stream, or are shorter than a frame, as when an untagged capture starts within one.
    """
    frames = list(islice(mpeg.iterate_frames(source, frame_start), FRAME_SIZE_SAMPLE_COUNT))
    is_padding = signatures.skip_padding(source, gap_start) == frame_start
    if frames[0].has_length_header or (is_padding and frames[0].has_empty_reservoir):
        return
    gap = HTTP_HEADER.sub(b"", source.read_at(gap_start, min(frame_start - gap_start, signatures.SCAN_BYTES)), count=1)
    frame_sizes = [frame.size for frame in frames]
    may_be_partial_frame = not gap_start and len(set(gap)) > 1
    if len(gap) >= (max(frame_sizes) if may_be_partial_frame else min(frame_sizes)) - 1:  # sizes vary by a padding byte
        raise StreamError(f"is corrupt: no valid frame from byte {source.start + gap_start:,} to {frame_start:,}")


def parse_flac(source: FileSlice) -> EncodedStream:
    """Parse FLAC.

    libsndfile stops at the header's length, which is absent after a pipe and too small after a recorder's crash.
    FFmpeg decodes those files.
    """
    blocks = read_flac_blocks(source)
    first_frame = max(block.end for block in blocks.values())
    frame_length, max_frame_bytes, packed_fields = FLAC_STREAM_INFO.unpack(source.read_at(0, FLAC_STREAM_INFO.size))
    last_index = ((packed_fields & FLAC_LENGTH_MASK) - 1) // max(frame_length, 1)
    # Searching for every signature costs more than decoding. Skip it if the file ends with this stream's last frame.
    tail = source.read_at(max(source.size - int.from_bytes(max_frame_bytes), 0), source.size)
    if not _has_flac_frame(tail, last_index, first_header=source.read_at(first_frame, 3)):
        return parse_unsized_stream(source, first_frame)
    stream = source.slice(0, signatures.find_first(source, signatures.SIGNATURES["flac"], first_frame))
    comments = blocks.get(FLAC_COMMENT_BLOCK)
    mask_tag = comments and FLAC_CHANNEL_MASK.search(source.read_at(comments.start, comments.size))
    channel_mask = int(mask_tag[1], 16) if mask_tag else 0
    return EncodedStream(stream.size, partial(sndfile.open_recording, stream, channel_mask=channel_mask))


def _has_flac_frame(content: bytes, frame_index: int, first_header: bytes) -> bool:
    """Return whether `content` has the header of frame `frame_index`, with the rate of `first_header` (RFC 9639)."""
    if not 0 <= frame_index <= FLAC_MAX_FRAME_INDEX:
        return False
    coded_index = chr(frame_index).encode("utf-8", "surrogatepass")
    return any(
        content.startswith(coded_index, sync.end() + 2) and (content[sync.end()] ^ first_header[-1]) & 0xF == 0
        for sync in re.finditer(rb"\xff\xf8", content)
    )


def parse_ogg(source: FileSlice) -> EncodedStream:
    """Parse the first link of an Ogg chain: the pages before the next stream starts (RFC 3533)."""
    offset = 0
    open_serials: set[int] = set()
    is_after_first_pages = False
    header_size = OGG_PAGE_HEADER.size
    while (header := source.read_at(offset, header_size)).startswith(b"OggS") and len(header) == header_size:
        _, flags, serial, checksum, segment_count = OGG_PAGE_HEADER.unpack(header)
        if flags & OGG_FIRST_PAGE_FLAG and is_after_first_pages:
            open_serials.clear()  # a radio stream starts each title without ending the previous one
            break
        is_after_first_pages = not flags & OGG_FIRST_PAGE_FLAG
        page_size = header_size + segment_count + sum(source.read_at(offset + header_size, segment_count))
        if offset + page_size > source.size:
            raise TruncatedStreamError("is truncated: its last Ogg page is incomplete")
        if _compute_ogg_crc(source.read_at(offset, page_size)) != checksum:
            raise StreamError(f"is corrupt: its Ogg page at byte {source.start + offset:,} fails its checksum")
        open_serials.add(serial)
        if flags & OGG_LAST_PAGE_FLAG:
            open_serials.remove(serial)
        offset += page_size
    if not offset or (open_serials and source.size - offset < header_size):
        raise TruncatedStreamError("is truncated: its last Ogg page is missing")
    if open_serials:
        raise StreamError(f"is corrupt: no valid Ogg page at byte {source.start + offset:,}")
    return build_ffmpeg_stream(source.slice(0, offset))


def _compute_ogg_crc(page: bytes) -> bytes:
    """Return the checksum of `page`: zlib's CRC-32 with the bits of each byte reversed, and no inversions."""
    zeroed = page[: OGG_CHECKSUM_FIELD.start] + bytes(4) + page[OGG_CHECKSUM_FIELD.stop :]
    reversed_crc = zlib.crc32(zeroed.translate(BIT_REVERSAL_TABLE), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return reversed_crc.to_bytes(4).translate(BIT_REVERSAL_TABLE)


def parse_mp4(source: FileSlice) -> EncodedStream:
    """Parse MP4, QuickTime or 3GP: a sequence of boxes, each of which starts with its size and name."""
    offset = 0
    box_names: set[bytes] = set()
    while re.fullmatch(rb"[\w ]{4}", name := source.read_at(offset + 4, 4)):
        if box_names and name != b"moof" and signatures.detect_format(source, offset):
            break
        size = source.read_integer(offset, ">I") or source.size - offset  # 0 means the rest of the file
        if size == 1:  # a 64-bit size follows the name
            size = max(source.read_integer(offset + 8, ">Q"), size)
        if name in MP4_REQUIRED_BOXES:
            source.require_size(offset + size)
        elif offset + size > source.size:
            break
        box_names.add(name)
        offset += size
    if b"moov" not in box_names:
        raise TruncatedStreamError("is truncated or corrupt: it has no index (moov box), which a recorder writes last")
    if b"moof" in box_names:  # no index counts the fragments, so look for the remains of one after the last box
        trailer = source.slice(offset, signatures.find_first(source, signatures.ANY_HEADER, offset))
        if signatures.find_first(trailer, b"mdat|mfra") < trailer.size:
            raise StreamError(f"is corrupt: no valid MP4 box at byte {source.start + offset:,}")
    return build_ffmpeg_stream(source.slice(0, offset))


def parse_asf(source: FileSlice) -> EncodedStream:
    """Parse Windows Media, whose header declares its size unless it was broadcast."""
    offset = signatures.find_first(source, re.escape(ASF_PROPERTIES_GUID)) + len(ASF_PROPERTIES_GUID)
    file_size, packet_count, flags, packet_size = ASF_PROPERTIES.unpack(source.read_at(offset, ASF_PROPERTIES.size))
    if flags & ASF_BROADCAST_FLAG:
        return build_ffmpeg_stream(source)
    source.require_size(file_size)
    data_start = source.read_integer(16, "<Q") + ASF_DATA_HEADER_BYTES
    packets = source.slice(data_start, data_start + packet_count * packet_size)
    first_byte = packets.read_at(0, 1)  # the same in every packet
    _find_packets_end(packets, 0, lambda header: packet_size if header.startswith(first_byte) else 0)
    return build_ffmpeg_stream(source.slice(0, file_size or None))


def parse_flv(source: FileSlice) -> EncodedStream:
    """Parse Flash video, which must extend to the end of the file."""
    first_tag = source.read_integer(5, ">I") + 4
    return build_ffmpeg_stream(source.slice(0, _find_packets_end(source, first_tag, _parse_flv_tag_size)))


def parse_wavpack(source: FileSlice) -> EncodedStream:
    """Parse WavPack, which must extend to the end of the file. FFmpeg fails at an ID3v1 tag after the last block."""
    return build_ffmpeg_stream(source.slice(0, _find_packets_end(source, 0, _parse_wavpack_block_size)))


def parse_program_stream(source: FileSlice) -> EncodedStream:
    """Parse an MPEG program stream, which must extend to the end of the file (ISO/IEC 11172-1 and 13818-1)."""
    return build_ffmpeg_stream(source.slice(0, _find_packets_end(source, 0, _parse_program_packet_size)))


def parse_transport_stream(source: FileSlice, prefix_bytes: int = 0) -> EncodedStream:
    """Parse an MPEG transport stream, which must extend to the end of the file. Packets follow `prefix_bytes`."""
    size = prefix_bytes + TRANSPORT_PACKET_BYTES
    end = _find_packets_end(source, 0, lambda header: size if header.startswith(b"G", prefix_bytes) else 0)
    return build_ffmpeg_stream(source.slice(0, end))


def parse_other(source: FileSlice) -> EncodedStream:
    """Parse a stream that extends to the end of the file, in a format without a parser of its own."""
    is_m2ts = source.read_at(M2TS_PREFIX_BYTES, 400)[:: M2TS_PREFIX_BYTES + TRANSPORT_PACKET_BYTES] == b"GGG"
    return parse_transport_stream(source, M2TS_PREFIX_BYTES) if is_m2ts else build_ffmpeg_stream(source)


def _find_packets_end(source: FileSlice, offset: int, parse_size: Callable[[bytes], int]) -> int:
    """Return the end of the packets from `offset`. Raise unless only padding follows, since FFmpeg skips damage.

    `parse_size` maps the first 16 bytes of a packet to its size, or to 0 if they are invalid.
    """
    while (header := source.read_at(offset, 16)) and (size := parse_size(header)):
        offset += size
    source.require_size(offset)
    if signatures.skip_padding(source, offset) < source.size:
        raise StreamError(
            f"is corrupt, or has another file appended: no valid packet at byte {source.start + offset:,}"
        )
    return offset


def _parse_flv_tag_size(header: bytes) -> int:
    return FLV_TAG_OVERHEAD_BYTES + int.from_bytes(header[1:4]) if header[0] in FLV_TAG_TYPES else 0


def _parse_wavpack_block_size(header: bytes) -> int:
    return 8 + int.from_bytes(header[4:8], "little") if header.startswith(b"wvpk") else 0


def _parse_program_packet_size(header: bytes) -> int:
    if header.startswith((bytes(4), b"\0" + PROGRAM_START_CODE)):  # a Video CD has zeros between packets
        return 1
    packet_type = int.from_bytes(header[3:4])
    if not header.startswith(PROGRAM_START_CODE) or packet_type < PROGRAM_END_TYPE:
        return 0
    if packet_type == PROGRAM_PACK_TYPE:
        is_mpeg_2 = int.from_bytes(header[4:5]) >> 6 == 1
        stuffing_size = int.from_bytes(header[13:14]) & 7
        return 14 + stuffing_size if is_mpeg_2 else 12
    return 4 if packet_type == PROGRAM_END_TYPE else 6 + int.from_bytes(header[4:6])


def parse_avi(source: FileSlice) -> EncodedStream:
    """Parse AVI, which continues beyond the size in its header once it exceeds 1 GB."""
    riff_size = source.read_integer(4, "<I")
    min_end = 8 if riff_size == UNKNOWN_SIZE else 8 + riff_size
    source.require_size(min_end)
    return build_ffmpeg_stream(source.slice(0, signatures.find_stream_end(source, min_end)))


def parse_unsized_stream(source: FileSlice, min_end: int = 1) -> EncodedStream:
    """Parse AMR, iLBC or FLAC of unknown size: it reaches `min_end`, and continues up to the next stream."""
    return build_ffmpeg_stream(source.slice(0, signatures.find_stream_end(source, min_end, may_contain_mpeg=False)))
