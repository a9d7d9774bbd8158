"""Conversion to and from the pipeline's sample format: float32 with full scale at 1."""

import io
from collections.abc import Buffer, Sequence
from functools import cache
from pathlib import PurePath
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
lazy import soundfile

from highband.pipeline.dsp.fast_ops import compute_peak_magnitude
from highband.pipeline.errors import HighbandError
from highband.pipeline.typing import Array

type Encoding = Literal["pcm", "ulaw", "alaw"]  # 16-bit little-endian, and the two laws of G.711

PCM16_SCALE = 32768
MAX_PEAK = 4.0  # 12 dB above full scale, far more than a decoder or a resampler overshoots
MIN_DITHER_FRACTION = 0.1  # of unit steps between samples, above which 0 and ±1 are dither rather than a test signal

_NON_ARRAY_TYPES = (bytes, bytearray, str, PurePath)


def convert_to_array(samples: ArrayLike) -> Array:
    """Return the user's `samples` as an array of unchanged dtype, rejecting bytes, paths and ragged rows."""
    if isinstance(samples, _NON_ARRAY_TYPES):
        raise HighbandError(
            f"samples must be an array, got {type(samples).__name__}; "
            "Stream.push_bytes takes bytes, and highband.workflows.extend takes files"
        )
    try:
        return np.asarray(samples)
    except ValueError as error:
        raise HighbandError("the rows of samples differ in length, but all channels must be equally long") from error


def convert_to_float(samples: ArrayLike) -> Array:
    """Return validated `samples` as float32 of the same shape. int16 and int32 are scaled to a full scale of 1."""
    array = convert_to_array(samples)
    if array.dtype.kind == "f":
        validate_scale(array)
        return array.astype(np.float32, copy=False)
    if array.dtype.kind == "i" and array.dtype.itemsize in (2, 4):
        full_scale = -np.iinfo(array.dtype).min
        return array.astype(np.float32) / full_scale
    raise HighbandError(f"samples must be floats from -1 to 1, int16 or int32, got {array.dtype}")


def validate_scale(block: Array) -> None:
    """Raise `HighbandError` if the floats in `block` are not finite, or are on an integer scale."""
    peak = compute_peak_magnitude(block)
    if peak < 1:
        return
    if not np.isfinite(peak):
        raise HighbandError("some samples are not finite (NaN or infinity)")
    if peak > MAX_PEAK or _is_quiet_pcm(block, peak):
        raise HighbandError(
            f"float samples reach {peak:g}, but full scale is 1: if they are on the int16 scale, "
            "divide them by 32768 or convert them to int16; otherwise attenuate them"
        )


def validate_int32_scale(recording: Array) -> None:
    """Raise `HighbandError` if a complete `recording` is int16 values cast to int32. One block may be that quiet."""
    if recording.dtype == np.int32 and 0 < compute_peak_magnitude(recording) <= PCM16_SCALE:
        raise HighbandError("int32 samples have full scale at 2**31, but these are on the int16 scale: use int16")


def _is_quiet_pcm(block: Array, peak: float) -> bool:
    """Return whether `block` holds the small integers of a pause on the int16 scale, and not a full-scale click."""
    if not np.array_equal(block, np.round(block)):
        return False
    time_axis = int(np.argmax(block.shape))
    unit_step_count = np.count_nonzero(np.abs(np.diff(block, axis=time_axis)) == 1)
    return bool(peak > 1 or unit_step_count > max(MIN_DITHER_FRACTION * block.size, 4))


def stack_packets(packets: Sequence[Buffer]) -> Array:
    """Return `packets`, which must be of equal size, as uint8 ``(packet, byte)``."""
    try:
        content = b"".join(packets)
    except TypeError as error:
        raise HighbandError(f"each packet must be bytes: {error}") from error
    sizes = {memoryview(packet).nbytes for packet in packets}
    if len(sizes) > 1:
        raise HighbandError(f"packets must be of equal size, got from {min(sizes)} to {max(sizes)} bytes")
    return np.frombuffer(content, np.uint8).reshape(len(packets), *sizes)


def decode_bytes(codes: Array, encoding: Encoding) -> Array:
    """Decode uint8 ``(..., byte)`` `codes` to float32 ``(..., sample)``. PCM needs an even number of bytes."""
    if encoding not in get_args(Encoding.__value__):
        raise HighbandError(f"encoding must be 'pcm', 'ulaw' or 'alaw', got {encoding!r}")
    return convert_to_float(codes.view("<i2")) if encoding == "pcm" else _build_g711_table(encoding).take(codes)


def decode_packets(packets: Sequence[Buffer], encoding: Encoding) -> Array:
    """Decode `packets` of equal size to float32 ``(packet, sample)``."""
    return decode_bytes(stack_packets(packets), encoding)


def quantize_pcm16(samples: Array) -> Array:
    """Return float `samples` as int16, rounded, and clipped at full scale."""
    scaled = samples * np.float32(PCM16_SCALE)
    np.rint(scaled, out=scaled)
    return scaled.clip(-PCM16_SCALE, PCM16_SCALE - 1, out=scaled).astype(np.int16)


@cache
def _build_g711_table(law: str) -> Array:
    """Return the ``(256,)`` sample value of each byte under `law`."""
    all_codes = io.BytesIO(bytes(range(256)))
    with soundfile.SoundFile(all_codes, format="RAW", subtype=law.upper(), samplerate=8000, channels=1) as file:
        return file.read(dtype="float32")
