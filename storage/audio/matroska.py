"""Matroska and WebM, including the concatenated documents that streaming services deliver (RFC 8794 and 9559).

Amazon Kinesis sends a call as one document per fragment, with timestamps that continue from one to the next. Such
documents are decoded as one stream, so that each track keeps its timing and its decoder state across them.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import av

from highband.storage.audio import ffmpeg, joining, signatures, timeline
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import EncodedStream, Recording

CLUSTER_ID = rb"\x1f\x43\xb6\x75"
MP3_CODEC_PREFIX = b"A_MPEG/L"
# Amazon Connect declares its tracks as A_AAC, but sends little-endian PCM, and says so only in this tag. FFmpeg does
# not report tags that follow the audio.
PCM_TAG = re.compile(rb"MimeType\x44\x87.{1,8}audio/[Ll]16; ?rate=(?P<rate>\d+)(?:; ?channels=(?P<channels>\d))?", re.S)
TAG_SEARCH_BYTES = 1 << 16  # at each end of a document

type TrackKey = tuple[str, int]  # a track's title, and its index among the tracks with that title


class MatroskaDocument(NamedTuple):
    """A document's bytes, its first timestamp in seconds unless it is empty, and its audio tracks' codec parameters."""

    source: FileSlice
    start_time: float | None
    tracks: dict[TrackKey, Hashable]


def parse_documents(source: FileSlice) -> EncodedStream:
    """Return the document at the start of `source`, together with the documents that continue its timeline."""
    first = _slice_document(source)
    if first.size == source.size and not _find_pcm_tag(first):
        return EncodedStream(first.size, partial(ffmpeg.open_recording, first))
    documents = [_probe_document(first)]
    end = first.size
    while signatures.detect_format(source, start := signatures.skip_padding(source, end)) == "matroska":
        document = _probe_document(_slice_document(source.slice(start)))
        if documents[-1].start_time is None:
            documents = [document]
        elif _is_continuation(documents[-1], document):
            documents.append(document)
        elif document.start_time is not None:
            break
        end = start + document.source.size
    return EncodedStream(end, partial(_open_documents, documents))


def _slice_document(source: FileSlice) -> FileSlice:
    """Return the first document of `source`: a header element and a segment element."""
    header_end = _find_element_end(source, 0)
    end = header_end and _find_element_end(source, header_end)
    if end is None:
        first_cluster = signatures.find_first(source, CLUSTER_ID)
        has_mp3 = MP3_CODEC_PREFIX in source.read_at(0, first_cluster)
        end = signatures.find_stream_end(source, first_cluster, may_contain_mpeg=has_mp3)
    source.require_size(end)
    return source.slice(0, end)


def _find_element_end(source: FileSlice, offset: int) -> int | None:
    """Return the end of the element with a four-byte ID at `offset`, or None if a live recorder left it unsized."""
    offset += 4
    width = 9 - source.read_integer(offset, "B").bit_length()
    unknown_size = (1 << 7 * width) - 1
    size = int.from_bytes(source.read_at(offset, width)) & unknown_size
    return None if size in (0, unknown_size) else offset + width + size


def _find_pcm_tag(source: FileSlice) -> re.Match[bytes] | None:
    """Return the match of `PCM_TAG` before or after the audio of the document `source`."""
    offsets = {0, max(source.size - TAG_SEARCH_BYTES, 0)}
    return PCM_TAG.search(b"".join(source.read_at(offset, TAG_SEARCH_BYTES) for offset in offsets))


def _probe_document(source: FileSlice) -> MatroskaDocument:
    tracks: dict[TrackKey, Hashable] = {}
    with ffmpeg.open_container(source, "matroska") as container:
        for stream in container.streams.audio:
            title = stream.metadata.get("title", "")
            key = (title, sum(other_title == title for other_title, _ in tracks))
            decoder = stream.codec_context
            tracks[key] = decoder and (decoder.name, decoder.extradata or (decoder.sample_rate, decoder.layout.name))
        return MatroskaDocument(source, ffmpeg.get_start_time(container), tracks)


def _is_continuation(previous: MatroskaDocument, document: MatroskaDocument) -> bool:
    """Return whether `document` starts later than `previous` and uses the same codec parameters."""
    if previous.start_time is None or document.start_time is None:
        return False
    is_later = 0 < document.start_time - previous.start_time < timeline.MAX_GAP_SECONDS
    return is_later and set(document.tracks.values()) <= set(previous.tracks.values())


@contextmanager
def _open_documents(documents: Sequence[MatroskaDocument]) -> Iterator[Recording]:
    """Open `documents` as one recording, with the channels of every track that any of them has."""
    pcm_tag = next(filter(None, (_find_pcm_tag(document.source) for document in documents)), None)
    tracks = []
    with ExitStack() as stack:
        for key in dict.fromkeys(key for document in documents for key in document.tracks):
            locations = [(source, list(codecs).index(key)) for source, _, codecs in documents if key in codecs]
            source, index = locations[0]
            stream = stack.enter_context(ffmpeg.open_container(source, "matroska")).streams.audio[index]
            is_labelled_aac = stream.codec_context and stream.codec_context.name == "aac"
            decoder = _create_pcm_decoder(pcm_tag) if pcm_tag and is_labelled_aac else None
            packets = _chain_packets(stream, locations[1:])
            tracks.append(ffmpeg.decode_track(stream, packets, documents[0].start_time, decoder))
        yield joining.stack_tracks(tracks)._replace(sample_count=0)  # a track declares only its first document's


def _chain_packets(first: av.AudioStream, locations: Sequence[tuple[FileSlice, int]]) -> Iterator[av.Packet]:
    """Yield the packets of `first`, then of each ``(document, audio track index)`` in `locations`."""
    yield from ffmpeg.read_packets(first)
    for source, index in locations:
        with ffmpeg.open_container(source, "matroska") as container:
            yield from ffmpeg.read_packets(container.streams.audio[index])


def _create_pcm_decoder(pcm_tag: re.Match[bytes]) -> av.AudioCodecContext:
    decoder = av.CodecContext.create("pcm_s16le", "r")
    decoder.sample_rate = int(pcm_tag["rate"])
    decoder.layout = f"{int(pcm_tag['channels'] or 1)}c"
    return decoder
