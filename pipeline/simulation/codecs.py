"""Encoding and decoding of 8 kHz speech by telephone codecs, in memory."""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
lazy import av
lazy import soundfile

from highband.pipeline.dsp.frames import NARROW_RATE
from highband.pipeline.samples import PCM16_SCALE
from highband.pipeline.typing import Array

MAX_AMPLITUDE = 0.999  # libsndfile's companding codecs wrap around above full scale
G711_SCALES = {"ulaw": 32767 / 4, "alaw": 32767 / 16}  # libsndfile rounds sample * scale before it compands
WAV_SUBTYPES = {"ulaw": "ULAW", "alaw": "ALAW", "gsm": "GSM610", "adpcm": "IMA_ADPCM"}


class FfmpegCodec(NamedTuple):
    """An FFmpeg encoder, a container format that accepts it, its bit rate in bit/s, and its delay after decoding."""

    encoder_name: str
    container_format: str
    bit_rate: int
    delay_samples: int = 0


FFMPEG_CODECS = {
    "g726-16": FfmpegCodec("g726", "wav", 16_000),
    "g726-24": FfmpegCodec("g726", "wav", 24_000),
    "g726-32": FfmpegCodec("g726", "wav", 32_000),
    "g723.1": FfmpegCodec("g723_1", "g723_1", 6_300, delay_samples=60),  # CELP, like AMR, which PyAV cannot encode
    "opus-6": FfmpegCodec("libopus", "ogg", 6_000),
    "opus-8": FfmpegCodec("libopus", "ogg", 8_000),
    "opus-12": FfmpegCodec("libopus", "ogg", 12_000),
}


def apply_codec(narrowband: Array, codec: str) -> Array:
    """Encode and decode a signal.

    Parameters
    ----------
    narrowband : (sample,)
        At 8 kHz. It is clipped to `MAX_AMPLITUDE`.
    codec
        A key of `WAV_SUBTYPES` or `FFMPEG_CODECS`, or ``"none"`` for 16-bit PCM.

    Returns
    -------
    (sample,) float32
        Aligned with `narrowband`, and of the same length.
    """
    narrowband = np.clip(narrowband, -MAX_AMPLITUDE, MAX_AMPLITUDE)
    if codec == "none":
        return (np.floor(narrowband * PCM16_SCALE) / PCM16_SCALE).astype(np.float32, copy=False)
    if codec in G711_SCALES:
        indices = np.rint(np.abs(narrowband) * G711_SCALES[codec]).astype(np.intp)
        return np.copysign(_make_g711_table(codec).take(indices), narrowband, dtype=np.float32)
    if codec in FFMPEG_CODECS:
        return _apply_ffmpeg_codec(narrowband, FFMPEG_CODECS[codec])
    return _apply_libsndfile_codec(narrowband, codec)


@cache
def _make_g711_table(codec: str) -> Array:
    """Return the decoded value of each quantized magnitude. G.711 is memoryless, so a lookup is exact, and faster."""
    scale = G711_SCALES[codec]
    return _apply_libsndfile_codec(np.arange(int(scale)) / scale, codec)


def _apply_libsndfile_codec(narrowband: Array, codec: str) -> Array:
    encoded = io.BytesIO()
    soundfile.write(encoded, narrowband, NARROW_RATE, WAV_SUBTYPES[codec], format="WAV")
    encoded.seek(0)
    return soundfile.read(encoded, len(narrowband), dtype="float32")[0]


def _apply_ffmpeg_codec(narrowband: Array, codec: FfmpegCodec) -> Array:
    padded = np.pad(narrowband, (0, NARROW_RATE // 10)).astype(np.float32)  # flushes the codec's delay
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.rate = NARROW_RATE
    encoded = io.BytesIO()
    with av.open(encoded, "w", codec.container_format) as container:
        stream = container.add_stream(codec.encoder_name, NARROW_RATE, layout="mono", bit_rate=codec.bit_rate)
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    encoded.seek(0)
    resampler = av.AudioResampler("flt", "mono", NARROW_RATE)
    with av.open(encoded, "r", codec.container_format) as container:
        blocks = [block.to_ndarray()[0] for frame in container.decode(audio=0) for block in resampler.resample(frame)]
    return np.concatenate(blocks)[codec.delay_samples :][: len(narrowband)]
