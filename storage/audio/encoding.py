"""Writing WAV and FLAC in blocks."""

import errno
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
import soundfile

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.errors import HighbandError
from highband.pipeline.samples import quantize_pcm16
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.audio.chunks import (
    FLAC_CHANNEL_MASK_TAG,
    FLAC_COMMENT_BLOCK,
    UNKNOWN_SIZE,
    WAV_EXTENSIBLE,
    WAV_FLOAT,
    WAV_PCM,
    pack_riff_chunk,
    read_flac_blocks,
)
from highband.storage.audio.file_slice import FileSlice
from highband.storage.audio.suffixes import get_suffix
from highband.storage.audio.tags import Tags, pack_flac_comments, pack_wav_chunks

type ContainerFormat = Literal["wav", "flac"]
type BitDepth = Literal[16, 24, "float"]
type BlockWriter = Callable[[Array], object]  # takes a float32 ``(sample, channel)`` block

FORMATS_BY_SUFFIX: dict[str, ContainerFormat] = {".wav": "wav", ".flac": "flac"}
SAMPLE_BYTES: dict[BitDepth, int] = {16: 2, 24: 3, "float": 4}
PCM24_SCALE = 1 << 23
SUBFORMAT_GUID_SUFFIX = bytes.fromhex("00001000800000aa00389b71")  # follows the 32-bit format tag
DEFAULT_CHANNEL_MASKS = {1: 0x4, 2: 0x3}  # by channel count; a plain header implies these, and more programs read it
MAX_WAV_BYTES = 0xFFFFFFFF  # a larger file is written as RF64 (EBU Tech 3306)
RF64_SIZES = struct.Struct("<QQQ4x")  # file size and data size in bytes, and samples per channel
FLAC_MAX_CHANNELS = 8
FLAC_MAX_ARBITRARY_RATE = 65_535  # Hz; a higher rate must be a multiple of 10


class OutputFormat(NamedTuple):
    """The format of an output file. `rate` is in Hz, and `channel_mask` is as in `Recording`."""

    format: ContainerFormat = "wav"
    rate: int = WIDE_RATE
    channels: int = 1
    bits: BitDepth = 16
    channel_mask: int = 0


class EncodeError(HighbandError):
    """The output format cannot represent the recording."""


def validate_format(output: OutputFormat, sample_count: int | None = None) -> None:
    """Raise `EncodeError` if `output.format` cannot represent the other fields, or `sample_count` samples."""
    if output.format != "flac":
        return
    if output.bits == "float":
        raise EncodeError("FLAC cannot hold floats: write WAV, or use 24 bits")
    if output.channels > FLAC_MAX_CHANNELS:
        raise EncodeError(f"FLAC holds at most {FLAC_MAX_CHANNELS} channels, got {output.channels}: write WAV")
    if output.rate > FLAC_MAX_ARBITRARY_RATE and output.rate % 10:
        raise EncodeError(f"FLAC cannot have a rate of {output.rate} Hz: write WAV")
    if sample_count == 0:
        raise EncodeError("FLAC cannot hold a recording without samples: write WAV")


@contextmanager
def open_writer(path: str, output: OutputFormat, tags: Tags, expected_sample_count: int = 0) -> Iterator[BlockWriter]:
    """Open a local audio file for writing.

    Parameters
    ----------
    path
        The file to create.
    output
        Its format.
    tags
        Its metadata.
    expected_sample_count
        The approximate number of samples per channel, or 0 if unknown. Unless it is well below 4 GB, a WAV header
        reserves space for RF64's sizes.

    Yields
    ------
    callable
        Appends a float32 ``(sample, channel)`` block.

    Raises
    ------
    EncodeError
        If the format cannot represent the recording.
    OSError
        With `path` as its `filename`, if writing fails, as on a full disk.
    """
    validate_format(output)
    if output.channel_mask == DEFAULT_CHANNEL_MASKS.get(output.channels):
        output = output._replace(channel_mask=0)
    is_flac = output.format == "flac"
    writer = _open_flac(path, output, tags) if is_flac else _open_wav(path, output, tags, expected_sample_count)
    try:
        with writer as write_block:
            yield write_block
    except OSError as error:
        error.filename = error.filename or path  # write() and close() do not set it
        raise


def write_audio(url: str, blocks: Iterable[Array], *, rate: int = WIDE_RATE, channels: int = 1) -> None:
    """Write `blocks` atomically as 16-bit audio at `rate` Hz, in the format that the suffix of `url` selects."""
    output = OutputFormat(FORMATS_BY_SUFFIX[get_suffix(url)], rate, channels)
    with paths.write_atomically(url) as temporary_path, open_writer(temporary_path, output, {}) as write_block:
        for block in blocks:
            write_block(block)


def _quantize_16(samples: Array) -> Array:
    """Return `samples` as interleaved little-endian int16."""
    return np.ascontiguousarray(quantize_pcm16(samples), "<i2")


def _quantize_24(samples: Array) -> Array:
    """Return `samples` as interleaved little-endian int32, with 24-bit values in the upper three bytes."""
    values = np.rint(samples * np.float32(PCM24_SCALE)).clip(-PCM24_SCALE, PCM24_SCALE - 1)
    return np.ascontiguousarray(values, "<i4") << 8


def _pack_wav_samples(block: Array, bits: BitDepth) -> Array:
    if bits == 24:
        return np.ascontiguousarray(_quantize_24(block).reshape(-1, 1).view(np.uint8)[:, 1:])
    return _quantize_16(block) if bits == 16 else np.ascontiguousarray(block, "<f4")


@contextmanager
def _open_wav(path: str, output: OutputFormat, tags: Tags, expected_sample_count: int) -> Iterator[BlockWriter]:
    reserve_rf64 = not 0 < expected_sample_count * output.channels * SAMPLE_BYTES[output.bits] < MAX_WAV_BYTES // 4
    tag_chunks = pack_wav_chunks(tags)
    with open(path, "wb") as file:
        header_size = file.write(_pack_wav_header(output, tag_chunks, 0, reserve_rf64))
        yield lambda block: file.write(_pack_wav_samples(block, output.bits).ravel().data)
        data_size = file.tell() - header_size
        file.write(bytes(data_size % 2))
        file.seek(0)
        file.write(_pack_wav_header(output, tag_chunks, data_size, reserve_rf64))


def _pack_wav_header(output: OutputFormat, tag_chunks: bytes, data_size: int, reserve_rf64: bool) -> bytes:
    """Return everything before `data_size` bytes of samples. `reserve_rf64` leaves space for RF64's sizes."""
    sample_count = data_size // (SAMPLE_BYTES[output.bits] * output.channels)
    fact_chunk = pack_riff_chunk(b"fact", _pack_size(sample_count)) if output.bits == "float" else b""
    chunks = _pack_format_chunk(output) + fact_chunk + tag_chunks
    reserved = pack_riff_chunk(b"JUNK", bytes(RF64_SIZES.size)) if reserve_rf64 else b""
    file_size = len(b"WAVE" + reserved + chunks + b"data") + 4 + data_size + data_size % 2
    if file_size < MAX_WAV_BYTES:
        return b"RIFF" + _pack_size(file_size) + b"WAVE" + reserved + chunks + b"data" + _pack_size(data_size)
    if not reserved:
        raise EncodeError("the input is far longer than its header declares, and exceeds WAV's 4 GB limit: write FLAC")
    sizes = pack_riff_chunk(b"ds64", RF64_SIZES.pack(file_size, data_size, sample_count))
    return b"RF64" + _pack_size(file_size) + b"WAVE" + sizes + chunks + b"data" + _pack_size(file_size)


def _pack_format_chunk(output: OutputFormat) -> bytes:
    """Return the ``fmt`` chunk, which is WAVE_FORMAT_EXTENSIBLE only if `output` has a channel mask."""
    bits = 8 * SAMPLE_BYTES[output.bits]
    stride = SAMPLE_BYTES[output.bits] * output.channels
    codec = WAV_FLOAT if output.bits == "float" else WAV_PCM
    format_tag = WAV_EXTENSIBLE if output.channel_mask else codec
    fields = struct.pack("<HHIIHH", format_tag, output.channels, output.rate, output.rate * stride, stride, bits)
    extension = struct.pack("<HII", bits, output.channel_mask, codec) + SUBFORMAT_GUID_SUFFIX
    if format_tag == WAV_EXTENSIBLE:
        fields += struct.pack("<H", len(extension)) + extension
    elif format_tag == WAV_FLOAT:
        fields += struct.pack("<H", 0)
    return pack_riff_chunk(b"fmt ", fields)


def _pack_size(size: int) -> bytes:
    return struct.pack("<I", size if size < MAX_WAV_BYTES else UNKNOWN_SIZE)


class _UnsyncedSoundFile(soundfile.SoundFile):
    def flush(self) -> None:
        """Skip the fsync on closing, which takes longer than extending a short file."""


@contextmanager
def _open_flac(path: str, output: OutputFormat, tags: Tags) -> Iterator[BlockWriter]:
    """Encode with libsndfile, reserving space with a blank comment that `tags` overwrite afterwards."""
    quantize = _quantize_24 if output.bits == 24 else _quantize_16
    if output.channel_mask:
        tags = tags | {FLAC_CHANNEL_MASK_TAG: f"0x{output.channel_mask:04X}"}
    name = os.fsencode(path)
    disk_full = OSError(errno.ENOSPC, "the disk is full, or not writable")  # libsndfile does not expose errno
    try:
        with _UnsyncedSoundFile(name, "w", output.rate, output.channels, f"PCM_{output.bits}", format="FLAC") as sound:
            sound.comment = " " * len(pack_flac_comments(tags))
            yield lambda block: sound.write(quantize(block))
            sample_count = sound.frames
        validate_format(output, sample_count)
        last_sample, _ = soundfile.read(name, start=sample_count - 1)  # a failed write of the last frame is silent
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that each write is complete
        raise disk_full from error
    if not len(last_sample):
        raise disk_full
    with open(path, "r+b") as file:
        block = read_flac_blocks(FileSlice.from_file(file))[FLAC_COMMENT_BLOCK]
        file.seek(block.start)
        file.write(pack_flac_comments(tags, block.size))
