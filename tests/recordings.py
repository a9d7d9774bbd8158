"""Builders of audio files, as recorders, phones and servers write them."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile

from highband.pipeline.samples import quantize_pcm16
from highband.storage.audio import decoding


class UnseekableFile(io.RawIOBase):
    """A pipe, in which a muxer cannot seek back to complete its header."""

    def __init__(self):
        self.content = b""

    def writable(self):
        return True

    def write(self, data):
        self.content += bytes(data)
        return len(data)


def encode_with_ffmpeg(
    samples, format, codec, *, rate=8000, piped=False, options=None, tags=None, lost=range(0), **settings
):
    """Return the bytes of a mono file from FFmpeg, without the packets whose indices are in `lost`."""
    file = UnseekableFile() if piped else io.BytesIO()
    with av.open(file, "w", format=format, container_options=options or {}) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, rate, layout="mono", **settings)
        frame = av.AudioFrame.from_ndarray(quantize_pcm16(samples)[None], "s16", "mono")
        frame.rate = rate
        frame.pts = 0
        frame.time_base = Fraction(1, rate)
        packets = [*stream.encode(frame), *stream.encode(None)]
        container.mux([packet for index, packet in enumerate(packets) if index not in lost])
    return file.content if piped else file.getvalue()


def encode_with_sndfile(samples, format="WAV", subtype=None, rate=8000):
    """Return the bytes of a file from libsndfile."""
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def encode_shorten_sphere(pcm):
    """Return a SPHERE file with the simplest shorten stream: blocks of 256 samples and no prediction."""

    def encode_rice(value, bits):
        return "0" * (value >> bits) + "1" + format(value, f"0{bits + 20}b")[-bits:]

    stream = "".join(encode_rice(9, 2) + encode_rice(value, 9) for value in (5, 1, 256, 0, 0, 0))  # 16-bit mono
    for block in pcm.reshape(-1, 256).tolist():
        stream += encode_rice(0, 2) + encode_rice(12, 3)
        stream += "".join(encode_rice(2 * value if value >= 0 else -2 * value - 1, 13) for value in block)
    stream += encode_rice(4, 2)
    stream += "0" * (-len(stream) % 32)
    fields = f"sample_count -i {len(pcm)}\nsample_n_bytes -i 2\nchannel_count -i 1\nsample_byte_format -s2 01\n"
    header = f"NIST_1A\n   1024\n{fields}sample_rate -i 8000\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    return header.encode().ljust(1024) + b"ajkg\2" + int(stream, 2).to_bytes(len(stream) // 8)


def decode_audio(path, content=None, **options):
    """Return a file's ``(sample, channel)`` array and its rate."""
    with decoding.open_recording(str(path), content, **options) as recording:
        return recording.read_all(), recording.rate


def measure_lag(expected, actual):
    """Return the number of samples by which `actual` lags `expected`."""
    size = len(expected) + len(actual)
    correlation = np.fft.irfft(np.fft.rfft(actual, size) * np.fft.rfft(expected, size).conj(), size)
    return (int(correlation.argmax()) + size // 2) % size - size // 2
