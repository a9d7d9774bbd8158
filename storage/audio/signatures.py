"""Locating the start of each stream. Most files hold one; concatenated files hold several, with tags in between."""

import re
from collections.abc import Iterator

from highband.storage.audio import mpeg
from highband.storage.audio.file_slice import FileSlice

# Each is too long to occur in samples by chance. `find_matches` is fast only if every branch starts with a literal.
SIGNATURES = {
    "wav": rb"RIF[FX]....WAVE|RF64....WAVE|BW64....WAVE|riff\x2e\x91\xcf\x11",
    "sphere": rb"NIST_1A",
    "aiff": rb"FORM....AIF[FC]",
    "au": rb"\.snd\0.......\0\0\0|dns\....\0.....\0\0\0",
    "caf": rb"caff\0\x01\0\0",
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "ogg": rb"OggS\0[\0-\7].....\0\0\0",
    "mp4": rb"\0\0\0.ftyp|\0...moof\0\0\0\x10mfhd",
    "matroska": rb"\x1a\x45\xdf\xa3.{1,160}?\x42\x82.{1,8}(?:webm|matroska)",  # every size may take 8 bytes
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "avi": rb"RIFF....AVI ",
    "amr": rb"#!AMR\n|#!AMR-WB\n|#!iLBC[23]0\n",
    "mpegts": rb"G@[\0\x11][\x10-\x1f]\0[\0B].{182}G.{187}G",
    "mpegps": rb"\0\0\x01\xba.{8,10}\0\0\x01\xbb",
    "flv": rb"FLV\x01.\0\0\0\x09",
    "wavpack": rb"wvpk...\0.\x04\0\0",
    "voc": rb"Creative Voice File",
}
ID3V2_SIGNATURE = rb"ID3[\2-\4]\0.[\0-\x7f]{4}[A-Z]{3}"
ANY_HEADER = b"|".join([*SIGNATURES.values(), ID3V2_SIGNATURE])
MAX_SIGNATURE_BYTES = 384
SCAN_BYTES = 1 << 20

PADDING_CHARACTERS = b"\0\r\n"
MAX_PADDING_BYTES = 1 << 16  # enough to fill a disk block; a longer run of zeros may be silence
ZERO_PREFIXED_SIGNATURE = re.compile(rb"\0\0\0.ftyp|\0...moof|\0\0\x01\xba", re.DOTALL)  # MP4 and MPEG
CRLF = b"\r\n"
ID3V1_BYTES = 128
ID3V2_HEADER_BYTES = 10
ID3V2_FOOTER_FLAG = 0x10
APE_HEADER_BYTES = 32
APE_HEADER_FLAG = 1 << 29
LYRICS_END = rb"LYRICS(?:200|END)"
LYRICS_END_BYTES = 9


def detect_format(source: FileSlice, offset: int = 0) -> str | None:
    """Return the format of the stream that starts at `offset`: a key of `SIGNATURES`, ``"mpeg"``, or None."""
    header = source.read_at(offset, MAX_SIGNATURE_BYTES)
    for format, signature in SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return format
    return "mpeg" if mpeg.is_stream_start(source, offset) else None


def has_stream_at(source: FileSlice, offset: int = 0) -> bool:
    """Return whether a stream starts at `offset`, optionally after tags and padding."""
    has_id3v2 = re.match(ID3V2_SIGNATURE, source.read_at(offset, MAX_SIGNATURE_BYTES), re.DOTALL) is not None
    return has_id3v2 or detect_format(source, skip_padding(source, offset)) is not None


def skip_padding(source: FileSlice, offset: int = 0) -> int:
    """Return the first offset at or after `offset` that is outside tags, line breaks and zero padding."""
    while True:
        offset = skip_tags(source, offset)
        content = source.read_at(offset, MAX_PADDING_BYTES)
        padding_size = len(content) - len(content.lstrip(PADDING_CHARACTERS))
        if signature := ZERO_PREFIXED_SIGNATURE.search(content, max(padding_size - 3, 0), padding_size + 7):
            return offset + signature.start()
        if padding_size in (0, MAX_PADDING_BYTES):
            return offset
        offset += padding_size


def skip_tags(source: FileSlice, offset: int = 0) -> int:
    """Return the first offset at or after `offset` that is outside ID3, APE and Lyrics3 tags."""
    while tag_size := _read_tag_size(source, offset):
        offset += tag_size
    return offset


def _read_tag_size(source: FileSlice, offset: int) -> int:
    """Return the size in bytes of the tag at `offset`, or 0 if there is none."""
    header = source.read_at(offset, APE_HEADER_BYTES).ljust(APE_HEADER_BYTES, b"\0")
    if header.startswith((b"ID3\2", b"ID3\3", b"ID3\4")):
        body_size = sum(digit << 7 * index for index, digit in enumerate(reversed(header[6:10])))  # base 128
        footer_size = ID3V2_HEADER_BYTES if header[5] & ID3V2_FOOTER_FLAG else 0
        return ID3V2_HEADER_BYTES + body_size + footer_size
    if header.startswith(b"TAG"):
        return ID3V1_BYTES
    if header.startswith(b"APETAGEX"):
        is_header = int.from_bytes(header[20:24], "little") & APE_HEADER_FLAG
        return APE_HEADER_BYTES + (int.from_bytes(header[12:16], "little") if is_header else 0)
    if header.startswith(b"LYRICSBEGIN"):
        return find_first(source, LYRICS_END, offset) + LYRICS_END_BYTES - offset
    return 0


def find_next_stream(source: FileSlice, offset: int) -> int:
    """Return the offset of the next header, ID3v2 tag or run of MPEG frames from `offset`, or else `source.size`."""
    before_header = source.slice(0, find_first(source, ANY_HEADER, offset))
    candidates = find_matches(before_header, mpeg.SYNC_WORD, offset)
    return next((start for start in candidates if mpeg.is_stream_start(before_header, start)), before_header.size)


def find_stream_end(source: FileSlice, min_end: int, *, may_contain_mpeg: bool = True) -> int:
    """Return the end of a stream of undeclared size that reaches at least `min_end`: where the next one starts.

    If the stream `may_contain_mpeg` frames itself, such frames count as another stream only exactly at `min_end`.
    """
    if min_end >= source.size or has_stream_at(source, min_end):
        return min_end
    end = find_first(source, ANY_HEADER, min_end) if may_contain_mpeg else find_next_stream(source, min_end)
    has_separator = end < source.size and source.read_at(end - len(CRLF), len(CRLF)) == CRLF
    return end - len(CRLF) if has_separator else end


def find_first(source: FileSlice, pattern: bytes, offset: int = 0) -> int:
    """Return the offset of the first match of `pattern` from `offset`, or else `source.size`."""
    return next(find_matches(source, pattern, offset), source.size)


def find_matches(source: FileSlice, pattern: bytes, offset: int) -> Iterator[int]:
    """Yield the offset of each match of `pattern` from `offset`. A match spans at most `MAX_SIGNATURE_BYTES`."""
    for start in range(offset, source.size, SCAN_BYTES):
        matches = re.finditer(pattern, source.read_at(start, SCAN_BYTES + MAX_SIGNATURE_BYTES), re.DOTALL)
        yield from (start + match.start() for match in matches if match.start() < SCAN_BYTES)
