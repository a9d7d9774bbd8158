"""Metadata tags, under FFmpeg's names, which are also the names of FLAC's comments.

WAV and FLAC tags are parsed and serialized here, because soundfile supports only ten tags and no Broadcast WAV.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from highband.storage.audio import signatures
from highband.storage.audio.chunks import (
    FLAC_COMMENT_BLOCK,
    LITTLE_ENDIAN,
    WAV_LAYOUTS,
    iterate_chunks,
    pack_riff_chunk,
    read_flac_blocks,
)
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.suffixes import RAW_FORMATS_BY_SUFFIX, get_suffix
lazy from highband.storage.audio import ffmpeg

MAX_TAG_BYTES = 1 << 16  # a longer value is a picture
MAX_TAG_COUNT = 200
INFO_NAMES = {
    "INAM": "title",
    "IART": "artist",
    "IPRD": "album",
    "ICMT": "comment",
    "ICOP": "copyright",
    "ICRD": "date",
    "IGNR": "genre",
    "ILNG": "language",
    "ITCH": "encoded_by",
    "ISMP": "timecode",
    "ISFT": "software",
    "IPRT": "tracknumber",
    "ITRK": "tracknumber",
}
INFO_CODES = {name: code for code, name in INFO_NAMES.items()}
ID3_NAMES = ("title", "artist", "album", "comment", "copyright", "date", "genre", "track")
NAME_ALIASES = {"track": "tracknumber", "encoder": "software"}
# Tags that describe the file's encoding rather than the recording, and are not copied.
EXCLUDED_PREFIXES = ("software", "major_brand", "minor_version", "compatible_brands", "handler_name", "vendor_id",
    "duration", "itunsmpb", "itunnorm", "replaygain_", "r128_", "id3v2_priv", "waveformatextensible")  # fmt: skip
# Broadcast WAV's chunk (EBU Tech 3285): five strings, the time reference, then fields that describe the samples.
BEXT = struct.Struct("<256s32s32s10s8sQ256x")
BEXT_STRING_NAMES = ("description", "originator", "originator_reference", "origination_date", "origination_time")
TIME_REFERENCE = "time_reference"  # samples from midnight to the first sample
UNTAGGED_SIGNATURES = (b"NIST", b".snd", b"dns.")

type Tags = dict[str, str]


def read_tags(url: str, file: IO[bytes]) -> Tags:
    """Return the tags that describe the recording in `file`, up to any malformed one. `url` supplies the suffix."""
    tags: Tags = {}
    with suppress(Exception):  # the decoder reports any damage that affects the audio
        for name, value in _iterate_tags(url, FileSlice.from_file(file)):
            name = NAME_ALIASES.get(name.lower(), name.lower())
            if 0 < len(value) < MAX_TAG_BYTES and len(tags) < MAX_TAG_COUNT and not name.startswith(EXCLUDED_PREFIXES):
                existing = tags.get(name, value)
                tags[name] = existing if value in existing else f"{existing}; {value}"
    if "description" in tags and TIME_REFERENCE not in tags:  # FFmpeg's name for a FLAC file's comment
        tags.setdefault("comment", tags["description"])
    return tags


def rescale_time_reference(tags: Tags, rate: int, new_rate: int) -> Tags:
    """Return `tags` with Broadcast WAV's time reference converted from samples at `rate` to samples at `new_rate`."""
    if not tags.get(TIME_REFERENCE, "").isdecimal():
        return tags
    return tags | {TIME_REFERENCE: str((int(tags[TIME_REFERENCE]) * new_rate + rate // 2) // rate)}


def _iterate_tags(url: str, source: FileSlice) -> Iterator[tuple[str, str]]:
    signature = source.read_at(0, 4)
    if WAV_LAYOUTS.get(signature) is LITTLE_ENDIAN:
        yield from _iterate_wav_tags(source)
    elif signature == b"fLaC":
        yield from _iterate_flac_tags(source)
    elif signature not in UNTAGGED_SIGNATURES and (
        get_suffix(url) not in RAW_FORMATS_BY_SUFFIX or signatures.has_stream_at(source)
    ):
        yield from _iterate_ffmpeg_tags(source)


def _iterate_wav_tags(source: FileSlice) -> Iterator[tuple[str, str]]:
    chunks = iterate_chunks(source, LITTLE_ENDIAN, LITTLE_ENDIAN.first_offset)
    while (chunk := next(chunks, None)) and any(chunk.name):
        if chunk.name == b"data" and source.read_at(12, 4) == b"ds64":  # RF64 stores this size in its first chunk
            data_end = chunk.start + source.read_integer(28, "<Q")
            chunks = iterate_chunks(source, LITTLE_ENDIAN, LITTLE_ENDIAN.align(data_end))
        elif chunk.name == b"LIST" and source.read_at(chunk.start, 4) == b"INFO":
            yield from _iterate_info_tags(source.slice(chunk.start + 4, chunk.end))
        elif chunk.name == b"bext":
            *strings, time_reference = BEXT.unpack(source.read_at(chunk.start, BEXT.size))
            yield from zip(BEXT_STRING_NAMES, map(_decode_text, strings), strict=True)
            yield TIME_REFERENCE, str(time_reference)
        elif chunk.name.lower() == b"id3 ":  # FFmpeg also reports the chunks above, under other names
            yield from (tag for tag in _iterate_ffmpeg_tags(source) if tag[0] in ID3_NAMES)


def _iterate_info_tags(source: FileSlice) -> Iterator[tuple[str, str]]:
    for chunk in iterate_chunks(source, LITTLE_ENDIAN, 0):
        code = _decode_text(chunk.name)
        yield INFO_NAMES.get(code, code), _decode_text(source.read_at(chunk.start, chunk.size))


def _iterate_flac_tags(source: FileSlice) -> Iterator[tuple[str, str]]:
    """Parse Vorbis comments: a vendor string, a count, and that many strings. Each string follows its length."""
    block = read_flac_blocks(source)[FLAC_COMMENT_BLOCK]
    comments = source.slice(block.start, block.end)
    offset = 4 + comments.read_integer(0, "<I")
    comment_count = comments.read_integer(offset, "<I")
    offset += 4
    for _ in range(comment_count):
        size = comments.read_integer(offset, "<I")
        name, _, value = _decode_text(comments.read_at(offset + 4, size)).partition("=")
        yield name, value
        offset += 4 + size


def _iterate_ffmpeg_tags(source: FileSlice) -> Iterator[tuple[str, str]]:
    with ffmpeg.open_container(source) as container:
        tags = container.streams.audio[0].metadata | container.metadata
    yield from (tag for tag in tags.items() if tag != ("language", "und"))  # MP4's code for an undetermined language


def _decode_text(content: bytes) -> str:
    """Decode a NUL-terminated string. WAV declares no text encoding, so bytes that are not UTF-8 are preserved."""
    return content.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def pack_wav_chunks(tags: Tags) -> bytes:
    """Return the ``LIST`` and ``bext`` chunks for `tags`, omitting tags for which WAV has no name."""
    info = b""
    for name, value in tags.items():
        code = INFO_CODES.get(name, name.upper())
        if len(code) == 4 and code.isascii() and code.startswith("I"):
            info += pack_riff_chunk(code.encode(), _encode_text(value) + b"\0")
    chunks = pack_riff_chunk(b"LIST", b"INFO" + info) if info else b""
    if tags.get(TIME_REFERENCE, "").isdecimal():
        strings = [_encode_text(tags.get(name, "")) for name in BEXT_STRING_NAMES]
        chunks += pack_riff_chunk(b"bext", BEXT.pack(*strings, int(tags[TIME_REFERENCE]) % 2**64))
    return chunks


def pack_flac_comments(tags: Tags, min_size: int = 0) -> bytes:
    """Return the body of FLAC's comment block for `tags`, padded to `min_size` bytes by a blank vendor string."""
    strings = [f"{name.upper()}={value}".encode("utf-8", "replace") for name, value in tags.items() if name.isascii()]
    comments = struct.pack("<I", len(strings)) + b"".join(map(_prefix_length, strings))
    return _prefix_length(b" " * (min_size - 4 - len(comments))) + comments


def _prefix_length(string: bytes) -> bytes:
    return struct.pack("<I", len(string)) + string
