"""Decoding with FFmpeg, through PyAV: all compressed codecs, and the audio tracks of video."""

import logging
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from typing import cast

import av
from av.container import InputContainer

from highband.pipeline.typing import Array
from highband.storage.audio import joining, timeline
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.recording import UNKNOWN_FORMAT_MESSAGE, Recording, StreamError, TruncatedStreamError

# Self-contained formats only. Playlists and scripts, which refer to other files or URLs, are excluded.
ALLOWED_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,eac3,flac,flv,g722,g729,ilbc,ircam,loas,matroska,"
    "mov,mp3,mpeg,mpegts,mxf,ogg,qcp,rm,sox,tta,voc,w64,wav,wv"
)
CONTAINER_OPTIONS = {"format_whitelist": ALLOWED_FORMATS, "protocol_whitelist": "none"}
OPUS_HEADER = struct.Struct("<10xHI")  # samples to skip at 48 kHz, and the input's original rate (RFC 7845)
OPUS_CLOCK_HZ = 48000
OPUS_RATES = (8000, 12000, 16000, 24000)  # original rates that are restored; FFmpeg always decodes at 48 kHz
MP3_DELAY = 576 + 529  # samples, of the encoder and the decoder
# Codec delays in samples that no header declares, by container and codec.
CODEC_DELAYS = {("mp3", "mp3"): MP3_DELAY, ("wav", "mp3"): MP3_DELAY, ("aac", "aac"): 1024}
SPEEX_DELAYS = {8000: 80, 16000: 223, 32000: 509}  # by rate
AMR_CODECS = {"amr_nb", "amr_wb"}
AMR_PADDING_BITS = 0x03  # of a frame's first byte, always zero (RFC 4867)
AMR_MAX_SILENCE_BYTES = 6  # of a comfort-noise or no-data frame
# The fraction of the reported duration that must decode. VOC's is estimated from the file's size, headers included.
MIN_DURATION_FRACTIONS = {"flac": 1, "wv": 1, "tta": 1, "ape": 1, "voc": 0.95}
DURATION_TOLERANCE_SECONDS = 0.25  # the most that a codec's delay and padding add to a declared duration
RESYNCHRONIZING_FORMATS = {"matroska,webm", "flv", "asf"}  # their demuxers skip damage, and only log an error
BYTE_STREAM_CODECS = {"mp2", "mp3", "ac3", "eac3"}  # a capture or an editor may cut these within a frame
ZERO_TOLERANT_CODECS = {"mp2", "mp3", "ac3", "eac3", "aac_latm", "opus", "speex", "amr_nb", "amr_wb"}
ZEROED_PREFIX = bytes(12)  # starts no valid packet of those codecs, but FFmpeg skips it or decodes a wrong length
CHECKSUMMED_CODECS = {"flac", "wavpack", "tta", "ape", "ac3", "eac3"}
PACKETS_PER_BATCH = 256
RESYNC_PACKETS = 64  # within which FFmpeg finds the frames of a capture that starts within one
# In the order of the bits of WAVE_FORMAT_EXTENSIBLE's channel mask.
SPEAKER_NAMES = ("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR")

logging.getLogger("libav").addHandler(logging.NullHandler())  # keeps FFmpeg's errors off the terminal


@contextmanager
def open_container(source: FileSlice, format: str | None = None) -> Iterator[InputContainer]:
    """Open `source` in a demuxer that can open nothing else. The content determines the format by default."""
    file = source.slice(patches=source.patches)  # each demuxer needs its own position
    with ExitStack() as stack:
        with _raise_logged_errors(RESYNCHRONIZING_FORMATS - {"asf"}):  # ASF logs errors about cover art here
            try:
                container = stack.enter_context(av.open(file, "r", format=format, container_options=CONTAINER_OPTIONS))
            except av.FFmpegError as error:
                raise StreamError(UNKNOWN_FORMAT_MESSAGE) from error
        if not container.streams.audio:
            raise StreamError("has no audio track")
        yield container


def probe_format(source: FileSlice) -> str | None:
    """Return FFmpeg's name for the format of `source`, or None if it finds no audio."""
    with suppress(StreamError), open_container(source) as container:
        return container.format.name
    return None


def has_video_stream(source: FileSlice) -> bool:
    """Return whether FFmpeg finds a video stream other than cover art in `source`."""
    with suppress(av.FFmpegError), av.open(source, "r", container_options=CONTAINER_OPTIONS) as container:
        return any(av.stream.Disposition.attached_pic not in stream.disposition for stream in container.streams.video)
    return False


@contextmanager
def _raise_logged_errors(formats: set[str]) -> Iterator[None]:
    """Raise, on exit, any error that a demuxer of one of `formats` logged within the context."""
    av.logging.set_level(max(av.logging.get_level() or 0, av.logging.ERROR))
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as records:
        yield
    for level, logger_name, message in records:
        if level <= av.logging.ERROR and logger_name in formats:
            raise TruncatedStreamError(f"is truncated or corrupt: {message.strip()}")


@contextmanager
def open_recording(source: FileSlice, format: str | None = None) -> Iterator[Recording]:
    """Open the stream in `source`, with the channels of all its audio tracks."""
    with ExitStack() as stack:
        containers = [stack.enter_context(open_container(source, format))]
        containers += [stack.enter_context(open_container(source, format)) for _ in containers[0].streams.audio[1:]]
        streams = [container.streams.audio[index] for index, container in enumerate(containers)]
        origin = get_start_time(containers[0]) if len(streams) > 1 else None
        yield joining.stack_tracks([decode_track(stream, read_packets(stream), origin) for stream in streams])


def get_start_time(container: InputContainer) -> float | None:
    """Return the timestamp in seconds at which the earliest audio track of `container` starts, if it is known."""
    streams = [stream for stream in container.streams.audio if stream.start_time is not None]
    return min((_convert_to_seconds(stream.start_time, stream) for stream in streams), default=None)


def _convert_to_seconds(ticks: int | None, stream: av.AudioStream) -> float:
    return ticks * float(stream.time_base) if ticks and stream.time_base else 0.0


def read_packets(stream: av.AudioStream) -> Iterator[av.Packet]:
    """Yield the non-empty packets of `stream`, raising `StreamError` where the demuxer skips damage."""
    container = cast(InputContainer, stream.container)
    if container.format.name == "asf":
        container.seek(0)  # read the probed packets again, so that their errors are logged here
    demuxed = container.demux(stream)
    while True:
        with _raise_logged_errors(RESYNCHRONIZING_FORMATS):
            packets = list(islice(demuxed, PACKETS_PER_BATCH))
        if not packets:
            return
        yield from (packet for packet in packets if packet.size)


def decode_track(
    stream: av.AudioStream,
    packets: Iterator[av.Packet],
    origin: float | None,
    decoder: av.AudioCodecContext | None = None,
) -> Recording:
    """Decode one audio track.

    Parameters
    ----------
    stream
        The track, whose container must stay open.
    packets
        Its packets, which may continue in other containers.
    origin
        The timestamp in seconds of the recording's first sample, or None if this track defines it.
    decoder
        Replaces the decoder that the container declares.

    Returns
    -------
    Recording
        The track without its codec delay, with silence before a late start and in timestamp gaps.
    """
    decoder = decoder or stream.codec_context
    if decoder is None or not decoder.sample_rate or not decoder.layout.nb_channels:
        raise StreamError("is corrupt, or has an audio track with an unsupported codec")
    container = cast(InputContainer, stream.container)
    format = container.format.name
    codec = decoder.codec.canonical_name
    rate = decoder.sample_rate
    channels = decoder.layout.nb_channels
    duration = _convert_to_seconds(stream.duration, stream) or (container.duration or 0) / av.time_base
    start_delay = 0.0
    if origin is not None and (first := next(packets, None)):
        # FFmpeg reports the container's start for a track whose first packet lies beyond the data that it probes.
        start_delay = max(_convert_to_seconds(ticks, stream) for ticks in (stream.start_time, first.pts)) - origin
        packets = chain([first], packets)
    if format == "avi":
        packets = _validate_avi_packets(packets, sum(entry.size for entry in stream.index_entries))
    if codec in BYTE_STREAM_CODECS:
        packets = _drop_partial_frame(packets, codec)
    if codec in CHECKSUMMED_CODECS:
        decoder.options = {"err_detect": "crccheck+explode"}
    if (format, codec) == ("caf", "alac"):  # the last packet has no padding, but FFmpeg would remove some
        decoder.options = {"flags2": "skip_manual"}
    if codec == "opus" and decoder.extradata:
        pre_skip, original_rate = OPUS_HEADER.unpack_from(decoder.extradata)
        rate = original_rate if original_rate in OPUS_RATES else rate
        if format == "ogg":
            # The duration counts from timestamp 0, even if the stream starts later, as a capture of a broadcast does.
            end_pts = min(stream.start_time or 0, 0) + (stream.duration or 0) - pre_skip
            packets = _correct_ogg_timestamps(packets, end_pts)
        else:
            packets = _remove_container_skip(packets, pre_skip / OPUS_CLOCK_HZ)
    codec_delay = SPEEX_DELAYS.get(rate, 0) if codec == "speex" else CODEC_DELAYS.get((format, codec), 0)
    if codec == "mp3" and stream.start_time:  # a header declares the delay, and FFmpeg removes it
        codec_delay = 0
    frames = timeline.fill_gaps(_decode_packets(decoder, packets), codec, start_delay)
    blocks = timeline.convert_frames(frames, rate, channels, codec_delay)
    if codec in AMR_CODECS:  # bit errors make FFmpeg overshoot many times over, where a phone's decoder saturates
        blocks = (block.clip(-1, 1) for block in blocks)
    if format in MIN_DURATION_FRACTIONS:
        blocks = _validate_duration(blocks, duration * MIN_DURATION_FRACTIONS[format], rate)
    return Recording(rate, channels, round(duration * rate), blocks, _compute_channel_mask(decoder.layout))


def _compute_channel_mask(layout: av.AudioLayout) -> int:
    """Return the channel mask of `layout`, or 0 unless it names a speaker for every channel, in WAV's order."""
    names = [channel.name for channel in layout.channels]
    if names != [name for name in SPEAKER_NAMES if name in names]:
        return 0
    return sum(1 << SPEAKER_NAMES.index(name) for name in names)


def _validate_avi_packets(packets: Iterator[av.Packet], indexed_bytes: int) -> Iterator[av.Packet]:
    """Yield `packets` without timestamps, and raise if they total fewer than `indexed_bytes`.

    The AVI demuxer skips damage silently. AVI has no timestamps, and those that FFmpeg derives from packet sizes
    would show false gaps.
    """
    byte_count = 0
    for packet in packets:
        byte_count += packet.size
        packet.pts = None
        yield packet
    if byte_count < indexed_bytes:
        raise StreamError(f"is corrupt: its index lists {indexed_bytes:,} bytes of audio, but it has {byte_count:,}")


def _remove_container_skip(packets: Iterator[av.Packet], pre_skip_seconds: float) -> Iterator[av.Packet]:
    """Remove the container's count of Opus samples to skip, which many muxers compute at the wrong rate.

    That count is side data of the first packet. Without it, the decoder uses the Opus header's `pre_skip_seconds`.
    """
    first = next(packets, None)
    if first is None:
        return
    start_time = float((first.pts or 0) * (first.time_base or 0))
    if -start_time > pre_skip_seconds + timeline.JITTER_SECONDS:
        yield first  # an editor has trimmed the start, which the same side data declares
    else:
        copy = av.Packet(bytes(first))
        copy.pts = first.pts
        copy.time_base = first.time_base
        yield copy
    yield from packets


def _correct_ogg_timestamps(packets: Iterator[av.Packet], end_pts: int) -> Iterator[av.Packet]:
    """Delay each packet so that it ends where the next starts, and the last so that it ends at `end_pts`.

    An Ogg page stores the end time of its last packet. FFmpeg uses that as the next packet's start, which would
    place the first packet after a gap before that gap.
    """
    previous = next(packets, None)
    if previous is None:
        return
    for packet in chain(packets, [None]):
        next_pts = end_pts if packet is None else packet.pts
        if next_pts is not None and previous.pts is not None:
            previous.pts = max(previous.pts, next_pts - (previous.duration or 0))
        yield previous
        previous = packet or previous


def _drop_partial_frame(packets: Iterator[av.Packet], codec: str) -> Iterator[av.Packet]:
    """Yield `packets` from the first complete frame on, if less than a frame precedes it: the tail of a cut frame.

    False sync words in that tail make FFmpeg split the following frames wrongly too, so they are parsed again.
    """
    leading = list(islice(packets, RESYNC_PACKETS))
    if leading and not bytes(leading[0]).startswith(sync_word := bytes(leading[-1])[:2]):
        content = b"".join(map(bytes, leading))
        size = leading[-1].size  # of every frame, apart from two bytes of padding
        two_frames = b"%s.{%d,%d}%s" % (re.escape(sync_word), max(size - 4, 0), size, re.escape(sync_word))
        if (match := re.search(two_frames, content, re.DOTALL)) and match.start() < size - 2:
            parser = av.CodecContext.create(codec, "r")
            last = leading[-1]
            leading = parser.parse(content[match.start() :]) + parser.parse(None)
            if last.pts is not None:  # only the timestamps after resynchronization are right
                leading[0].pts = last.pts - (len(leading) - 1) * (last.duration or 0)
                leading[0].time_base = last.time_base
    yield from chain(leading, packets)


def _decode_packets(decoder: av.AudioCodecContext, packets: Iterable[av.Packet]) -> Iterator[av.AudioFrame]:
    """Yield the decoded frames of `packets`. Raise `StreamError` for a damaged packet, unless it trails an MP3."""
    codec = decoder.codec.canonical_name
    has_output = False
    damaged_index = None
    for index, packet in enumerate(packets):
        if packet.is_corrupt:
            raise TruncatedStreamError(f"is truncated or corrupt: packet {index:,} is incomplete")
        frames = _decode_packet(decoder, packet, codec)
        if frames is None:
            damaged_index = index if damaged_index is None else damaged_index
        elif frames:
            if damaged_index is not None:
                raise StreamError(f"is corrupt: packet {damaged_index:,} cannot be decoded")
            has_output = True
            yield from frames
    if damaged_index is not None and not (has_output and codec == "mp3"):
        raise TruncatedStreamError(f"is truncated or corrupt: it cannot be decoded from packet {damaged_index:,} on")
    yield from decoder.decode(None)


def _decode_packet(decoder: av.AudioCodecContext, packet: av.Packet, codec: str) -> list[av.AudioFrame] | None:
    """Return the frames of `packet`, or None if it is damaged, including where FFmpeg would silently shift time."""
    if codec in ZERO_TOLERANT_CODECS and bytes(packet).startswith(ZEROED_PREFIX):
        return None
    if codec in AMR_CODECS:
        if bytes(packet)[0] & AMR_PADDING_BITS:
            return None
        if packet.size <= AMR_MAX_SILENCE_BYTES:  # FFmpeg does not decode comfort noise
            rate = decoder.sample_rate
            return [timeline.create_silence(decoder.frame_size or rate // 50, rate, decoder.layout)]
    try:
        frames = decoder.decode(packet)
    except av.FFmpegError:
        return None
    is_skipped = not frames and codec == "alac" and not packet.is_discard  # noise often parses as an empty packet
    return None if is_skipped else frames


def _validate_duration(blocks: Iterator[Array], declared_seconds: float, rate: int) -> Iterator[Array]:
    """Yield `blocks`, and raise `TruncatedStreamError` if they end before `declared_seconds`."""
    sample_count = 0
    for block in blocks:
        sample_count += len(block)
        yield block
    seconds = sample_count / rate
    if seconds < declared_seconds - DURATION_TOLERANCE_SECONDS:
        raise TruncatedStreamError(f"is truncated: it ends after {seconds:.2f} of {declared_seconds:.2f} seconds")
