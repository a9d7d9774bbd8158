"""Detecting a file's format from its content, and splitting the file into streams that a decoder can read."""

from collections.abc import Callable, Iterator
from functools import partial

from highband.storage.audio import compressed, signatures, sndfile, uncompressed
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import UNKNOWN_FORMAT_MESSAGE, EncodedStream, StreamError, TruncatedStreamError
from highband.storage.audio.suffixes import RawFormat
lazy from highband.storage.audio import ffmpeg, matroska

# By the result of `signatures.detect_format`.
PARSERS: dict[str | None, Callable[[FileSlice], EncodedStream]] = {
    "wav": uncompressed.parse_wav,
    "sphere": uncompressed.parse_sphere,
    "aiff": uncompressed.parse_aiff,
    "au": uncompressed.parse_au,
    "caf": uncompressed.parse_caf,
    "mpeg": compressed.parse_mpeg_frames,
    "flac": compressed.parse_flac,
    "ogg": compressed.parse_ogg,
    "mp4": compressed.parse_mp4,
    "matroska": lambda source: matroska.parse_documents(source),  # defers the import of FFmpeg
    "asf": compressed.parse_asf,
    "avi": compressed.parse_avi,
    "flv": compressed.parse_flv,
    "wavpack": compressed.parse_wavpack,
    "mpegps": compressed.parse_program_stream,
    "mpegts": compressed.parse_transport_stream,
    "amr": compressed.parse_unsized_stream,
}
MPEG_FRAME_FORMATS = ("mp3", "aac")  # FFmpeg detects these even after unrelated bytes
PLAYLIST_SIGNATURES = (b"#EXTM3U", b"ffconcat", b"[playlist]")
DEFAULT_RAW_RATE = 8000  # Hz
GSM_FRAME_BYTES = 33
GSM_SIGNATURE = 0xD  # the first four bits of each frame
RAW_FRAME_BYTES = {"GSM610": GSM_FRAME_BYTES, "PCM_16": 2, "g729": 10}


def split_streams(source: FileSlice, raw_format: RawFormat | None, input_rate: int | None) -> Iterator[EncodedStream]:
    """Yield the streams of a file in order. `raw_format` and `input_rate` apply only if it has no header."""
    if raw_format and not signatures.has_stream_at(source):
        yield _parse_raw(source, raw_format, input_rate)
        return
    if not source.size:
        raise StreamError("is empty: it has no header")
    if source.read_at(0, signatures.MAX_SIGNATURE_BYTES).startswith(PLAYLIST_SIGNATURES):
        raise StreamError("is a playlist, which is not supported: pass the files that it lists")
    remainder = _skip_to_stream(source, is_after_stream=False)
    if not remainder.size:
        raise StreamError(UNKNOWN_FORMAT_MESSAGE)
    while remainder.size:
        stream = PARSERS.get(signatures.detect_format(remainder), compressed.parse_other)(remainder)
        yield stream
        remainder = _skip_to_stream(remainder.slice(stream.size), is_after_stream=True)


def _skip_to_stream(source: FileSlice, is_after_stream: bool) -> FileSlice:
    """Return `source` from its first stream on, or an empty slice if it has none.

    Unknown bytes are skipped only after a stream or before MPEG frames, so that a damaged header stays an error.
    """
    if not source.size or signatures.detect_format(source):
        return source
    gap_start = signatures.skip_tags(source)
    start = signatures.skip_padding(source)
    if start < source.size and not signatures.detect_format(source, start):
        format = ffmpeg.probe_format(source.slice(gap_start))
        if format not in MPEG_FRAME_FORMATS and (format or not is_after_stream):
            return source.slice(gap_start)
    while start < source.size and not signatures.detect_format(source, start):
        candidate = signatures.find_next_stream(source, start + 1)
        if (tags_end := signatures.skip_tags(source, candidate)) > candidate:
            gap_start = tags_end
        start = signatures.skip_padding(source, candidate)
    if signatures.detect_format(source, start) == "mpeg":
        compressed.validate_mpeg_start(source, gap_start, start)
    return source.slice(start)


def _parse_raw(source: FileSlice, raw_format: RawFormat, input_rate: int | None) -> EncodedStream:
    """Return all of `source` as one headerless stream."""
    codec, suffix_rate = raw_format
    if suffix_rate and input_rate and suffix_rate != input_rate:
        raise StreamError(f"has a suffix that specifies {suffix_rate} Hz, but --input-rate is {input_rate}")
    frame_size = RAW_FRAME_BYTES.get(codec, 1)
    if source.size % frame_size:
        raise TruncatedStreamError(
            f"is truncated: its size, {source.size:,} bytes, is not a multiple of the frame size, {frame_size}"
        )
    if codec == "GSM610":
        first_bytes = source.read_at(0, 32 * GSM_FRAME_BYTES)[::GSM_FRAME_BYTES]
        if any(byte >> 4 != GSM_SIGNATURE for byte in first_bytes):
            raise StreamError("is corrupt: it is not a sequence of GSM frames")
    if not sndfile.is_raw_subtype(codec):
        return compressed.build_ffmpeg_stream(source, codec)
    rate = suffix_rate or input_rate or DEFAULT_RAW_RATE
    return EncodedStream(source.size, partial(sndfile.open_raw_recording, source, codec, rate))
