"""Simulated 16 kHz recordings of calls and studio speech, with their narrowband passages labelled.

`train_passage_classifier.py` trains on these, and `benchmarks/passages.py` evaluates on them.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import ndimage, signal

from highband.pipeline.dsp.filters import LOWPASS, apply_filter, design_filter, insert_zeros
from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.dsp.resampling import pad_or_trim
from highband.pipeline.inference.passages.features import HOP
from highband.pipeline.samples import quantize_pcm16
from highband.pipeline.simulation import responses
from highband.pipeline.simulation.codecs import apply_codec
from highband.pipeline.typing import Array

SPEECH_RANGE_DB = 30  # a frame within this of its utterance's loudest is speech
PEAK_RANGE_DB = (-24, -1)  # of an utterance, against full scale
MUSIC_RANGE_DB = (-30, -6)  # of background music, against the speech
LOW_RATES = (11025, 11025, 12000)  # Hz, repeated in proportion to their use
HIGH_RATES = (16000, 16000, 22050, 22050, 32000, 44100, 48000)
WAVETABLE_LENGTH = 4096  # samples per cycle of a note
HIGHBAND_FILTER = design_filter(((4300, -120), (4500, 0), (7500, 0), (7700, -120)), tap_count=255)
LABEL_SMOOTHING_FRAMES = 25

type Effect = Callable[[Array, Generator], Array]


class LabelledRecording(NamedTuple):
    """16 kHz samples, and three flags for each 20 ms frame.

    A frame is `genuine` if it is wideband, or if most of its highband is background music rather than artefacts.
    """

    samples: Array
    narrowband: Array
    speech: Array
    genuine: Array


def list_audio_files(corpora: Sequence[str]) -> list[Path]:
    """Return the sorted paths of the FLAC and WAV files under the directories `corpora`."""
    return sorted(path for corpus in corpora for path in Path(corpus).rglob("*") if path.suffix in (".flac", ".wav"))


def read_wideband(path: Path) -> Array:
    """Return the first channel of `path` at 16 kHz."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return samples[:, 0] if rate == WIDE_RATE else soxr.resample(samples[:, 0], rate, WIDE_RATE)


def pass_through(samples: Array, rng: Generator) -> Array:
    """Return `samples` unchanged."""
    return samples


def simulate_telephone_channel(wide: Array, rng: Generator) -> Array:
    """Return `wide` at 8 kHz after G.712, resampling, a band-pass or a random telephone channel, and a codec."""
    method = rng.choice(["g712", "soxr", "low-pass", "band-pass", "any"], p=[0.25, 0.2, 0.15, 0.25, 0.15])
    if method == "soxr":
        narrow = soxr.resample(wide, WIDE_RATE, NARROW_RATE)
    elif method == "low-pass":
        narrow = apply_filter(wide, design_filter(LOWPASS))[::2]
    elif method == "any":
        narrow = apply_filter(wide, design_filter(responses.draw_diverse_response(rng)))[::2]
    elif method == "g712":
        narrow = apply_filter(wide, design_filter(responses.G712))[::2]
    else:
        low = rng.uniform(100, 330)
        high = rng.uniform(2900, 3700)
        response_db = ((low - 90, -60), (low, 0), (high, 0), (high + rng.uniform(50, 300), -80))
        butterworth = signal.butter(rng.integers(4, 9), [low, high], "bandpass", fs=WIDE_RATE, output="sos")
        filtered_speech = (
            apply_filter(wide, design_filter(response_db)) if rng.random() < 0.6 else signal.sosfilt(butterworth, wide)
        )
        narrow = soxr.resample(filtered_speech, WIDE_RATE, NARROW_RATE)
    return apply_codec(narrow, rng.choice(["none", "ulaw", "alaw", "gsm"], p=[0.35, 0.3, 0.2, 0.15]))


def upsample_with_filter(narrow: Array, rng: Generator) -> Array:
    """Return `narrow` at 16 kHz, by a library or a random low-pass filter. Most leave faint images near 4 kHz."""
    method = rng.choice(["soxr", "scipy", "ffmpeg", "filter"], p=[0.25, 0.15, 0.2, 0.4])
    if method == "soxr":
        return soxr.resample(narrow, NARROW_RATE, WIDE_RATE, rng.choice(["HQ", "HQ", "LQ"]))
    if method == "scipy":
        return signal.resample_poly(narrow, 2, 1)
    if method == "ffmpeg":
        return _resample_with_ffmpeg([_build_av_frame(narrow, NARROW_RATE)])
    taps = int(2 ** rng.uniform(4.5, 10)) | 1
    cutoff = rng.choice([4000, rng.uniform(3600, 4100)])
    lowpass = signal.firwin(taps, cutoff, window=("kaiser", rng.uniform(4, 12)), fs=WIDE_RATE)
    return apply_filter(insert_zeros(narrow), lowpass.astype(np.float32))


def upsample_by_interpolation(narrow: Array, rng: Generator) -> Array:
    """Return `narrow` at 16 kHz with strong images, by linear, zero-order-hold or cubic interpolation."""
    method = rng.choice(["linear", "repeated", "cubic"], p=[0.6, 0.2, 0.2])
    if method == "linear" and rng.random() < 0.3:  # stored at a higher rate, and brought to 16 kHz for the detector
        rate = rng.choice([22050, 44100, 48000])
        times = np.arange(len(narrow) * rate // NARROW_RATE) * NARROW_RATE / rate
        return soxr.resample(np.interp(times, np.arange(len(narrow)), narrow), rate, WIDE_RATE)
    if method == "repeated":
        return np.repeat(narrow, 2)
    if method == "cubic":
        return soxr.resample(narrow, NARROW_RATE, WIDE_RATE, "QQ")
    times = np.arange(2 * len(narrow)) / 2 + rng.choice([0, 0, 0.25, rng.random()])
    return np.interp(times, np.arange(len(narrow)), narrow)


def upsample_by_packet(narrow: Array, rng: Generator) -> Array:
    """Return `narrow` at 16 kHz, with each packet resampled independently."""
    packet_length = rng.choice([80, 160, 160, 160, 240, 320, 512])
    offset = rng.integers(packet_length)
    packets = np.pad(narrow, (offset, -(len(narrow) + offset) % packet_length)).reshape(-1, packet_length)
    method = rng.choice(["polyphase", "fourier", "soxr", "linear"])
    if method == "polyphase":
        wide = signal.resample_poly(packets, 2, 1, axis=1)
    elif method == "fourier":
        wide = signal.resample(packets, 2 * packet_length, axis=1)
    elif method == "soxr":
        wide = soxr.resample(packets.T, NARROW_RATE, WIDE_RATE).T
    else:
        times = np.linspace(0, packet_length - 1, 2 * packet_length)
        wide = np.array([np.interp(times, np.arange(packet_length), packet) for packet in packets])
    return wide.ravel()[2 * offset :]


def attenuate_treble(wide: Array, rng: Generator) -> Array:
    """Return `wide` after a microphone that rolls off by 6 to 24 dB per octave, or has a shelf of 10 to 30 dB."""
    if rng.random() < 0.6:
        order = rng.integers(1, 5)
        return signal.lfilter(*signal.butter(order, rng.uniform(1000 + 400 * order, 4500), fs=WIDE_RATE), wide)
    start = rng.uniform(2000, 3800)
    return apply_filter(
        wide, design_filter(((start, 0), (start + rng.uniform(1200, 2500), -rng.uniform(10, 30))), tap_count=127)
    )


def apply_clipping(samples: Array, rng: Generator) -> Array:
    """Return `samples` amplified to up to four times full scale, clipped, and sometimes attenuated again."""
    amplified = samples * rng.uniform(1.3, 4) / np.abs(samples).max()
    return np.clip(amplified, -1, 1) * rng.choice([1, rng.uniform(0.1, 1)])


def add_clicks(samples: Array, rng: Generator) -> Array:
    """Return `samples` with a click of up to 3 ms about every two seconds."""
    output = samples.copy()
    for start in rng.integers(len(samples), size=1 + len(samples) // (2 * WIDE_RATE)):
        click = output[start : start + rng.choice([1, 2, 8, 48])]
        click += rng.uniform(0.1, 0.9) * rng.choice([-1, 1], rng.choice([1, len(click)]))
    return output


def add_white_noise(samples: Array, rng: Generator) -> Array:
    """Return `samples` with white noise at an SNR of 30 to 60 dB."""
    return samples + rng.standard_normal(len(samples), np.float32) * samples.std() * 10 ** (-rng.uniform(30, 60) / 20)


def quantize_to_pcm16(samples: Array, rng: Generator) -> Array:
    """Return `samples` quantized to 16 bits."""
    return np.round(samples * 32768) / 32768


def quantize_to_pcm8(samples: Array, rng: Generator) -> Array:
    """Return `samples` rounded or truncated to 8 bits."""
    return np.floor(samples * 128 + rng.choice([0.5, 0], p=[0.6, 0.4])) / 128


def dither_to_pcm8(samples: Array, rng: Generator) -> Array:
    """Return `samples` rounded to 8 bits after triangular dither, which is white or high-pass."""
    first, second = rng.random((2, len(samples)), np.float32)
    return np.round(samples * 128 + first - (second if rng.random() < 0.8 else np.roll(first, 1))) / 128


def store_at_rate(samples: Array, rng: Generator, *, rates: Sequence[int], quantize: Effect) -> Array:
    """Return `samples` after a round trip through one of `rates`, at which `quantize` is applied."""
    rate = rng.choice(rates)
    stored = quantize(soxr.resample(samples, WIDE_RATE, rate), rng)
    return pad_or_trim(soxr.resample(stored, rate, WIDE_RATE), len(samples))


def apply_companding(samples: Array, rng: Generator) -> Array:
    """Return `samples` after mu-law or A-law at 16 kHz."""
    return apply_codec(samples, rng.choice(["ulaw", "alaw"], p=[0.7, 0.3]))


def apply_lossy_codec(samples: Array, rng: Generator, *, codec: str, container: str, kbps: Sequence[int]) -> Array:
    """Return `samples` after FFmpeg's `codec` in `container`, at a bit rate drawn from `kbps`."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container) as file:
        stream = file.add_stream(codec, WIDE_RATE, layout="mono", bit_rate=1000 * int(rng.choice(kbps)))
        file.mux([*stream.encode(_build_av_frame(samples, WIDE_RATE)), *stream.encode(None)])
    buffer.seek(0)
    with av.open(buffer, "r", container) as file:
        return pad_or_trim(_resample_with_ffmpeg(file.decode(audio=0)), len(samples))


def _build_av_frame(samples: Array, rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(quantize_pcm16(samples)[None], format="s16", layout="mono")
    frame.sample_rate = rate
    frame.pts = 0
    return frame


def _resample_with_ffmpeg(frames: Iterable[av.AudioFrame]) -> Array:
    """Return `frames` as floats at 16 kHz, through FFmpeg's resampler."""
    resampler = av.AudioResampler("flt", "mono", WIDE_RATE)
    return np.concatenate([part.to_ndarray()[0] for frame in [*frames, None] for part in resampler.resample(frame)])


def generate_noise(length: int, rng: Generator) -> Array:
    """Generate `length` samples of stationary noise, from white to brown."""
    return signal.lfilter([1], [1, -rng.choice([0, rng.uniform(0, 0.98)])], rng.standard_normal(length))


def generate_music(length: int, rng: Generator) -> Array:
    """Generate `length` samples of up to four instruments and two drums at unit power, possibly with little treble."""
    tracks = [_generate_notes(length, rng) for _ in range(rng.integers(1, 5))]
    tracks += [_generate_drum(length, rng) for _ in range(rng.choice(3, p=[0.5, 0.3, 0.2]))]
    mixture = sum(track / track.std() * 10 ** (-rng.uniform(0, 15) / 20) for track in tracks)
    if rng.random() < 0.5:
        mixture = _add_reverberation(mixture, rng)
    if rng.random() < 0.6:  # most recorded music has strong bass, and a highband 30 dB or more below it
        mixture = signal.lfilter(*signal.butter(1, 2 ** rng.uniform(6, 11), fs=WIDE_RATE), mixture)
    noise = generate_noise(length, rng)
    return mixture / np.std(mixture) + noise / noise.std() * 10 ** (-rng.uniform(35, 80) / 20)


def _add_reverberation(samples: Array, rng: Generator) -> Array:
    """Return `samples` in a room whose impulse response is decaying noise of up to a second."""
    length = int(rng.uniform(0.2, 1) * WIDE_RATE)
    response = rng.standard_normal(length) * np.geomspace(rng.uniform(0.01, 0.1), 1e-4, length)
    return samples + signal.oaconvolve(samples.astype(np.float32), response.astype(np.float32))[: len(samples)]


def _generate_notes(length: int, rng: Generator) -> Array:
    """Generate `length` samples of one instrument's decaying or sustained notes, which span an octave."""
    lowest_pitch = 2 ** rng.uniform(5.3, rng.choice([8.5, 11.5]))
    harmonic_numbers = np.arange(1, WIDE_RATE / 2 / lowest_pitch)
    amplitudes = harmonic_numbers ** -rng.uniform(0.3, 2.5) * rng.lognormal(0, 0.7, len(harmonic_numbers))
    harmonics = amplitudes * np.exp(2j * np.pi * rng.random(len(amplitudes)))
    times = np.arange(min(int(WIDE_RATE * 2 ** rng.uniform(-3, 2.5)), length)) / WIDE_RATE
    envelope = np.exp(-times * rng.choice([0, rng.uniform(0, 10)]))
    envelope *= np.minimum(np.minimum(times, times[::-1]) / rng.uniform(0.002, 0.05), 1)
    warped_times = times + rng.choice([0, rng.uniform(0, 3e-4)]) * np.sin(2 * np.pi * 5.5 * times)  # vibrato
    notes = []
    for pitch in lowest_pitch * 2 ** (rng.integers(12, size=length // len(times) + 1) / 12):
        cycle = np.fft.irfft(np.r_[0, harmonics[: int(WIDE_RATE / 2 / pitch)]], WAVETABLE_LENGTH)
        notes.append(envelope * cycle[(warped_times * (pitch * WAVETABLE_LENGTH)).astype(int) % WAVETABLE_LENGTH])
    return np.concatenate(notes)[:length]


def _generate_drum(length: int, rng: Generator) -> Array:
    """Generate `length` samples of periodic, decaying bursts of band-pass noise, such as a cymbal or a snare drum."""
    band_hz = rng.uniform(200, 5000), rng.uniform(6000, 7900)
    noise = signal.lfilter(*signal.butter(1, band_hz, "bandpass", fs=WIDE_RATE), rng.standard_normal(length))
    times = np.arange(int(rng.uniform(0.1, 0.6) * WIDE_RATE)) / WIDE_RATE
    return noise * np.resize(np.exp(-times / 2 ** rng.uniform(-6, -2)), length)


def generate_background_music(speech: Array, rng: Generator) -> Array:
    """Return wideband music as long as `speech`, at a level in `MUSIC_RANGE_DB`."""
    return generate_music(len(speech), rng) * speech.std() * 10 ** (rng.uniform(*MUSIC_RANGE_DB) / 20)


class SignalChain(NamedTuple):
    """The effects on narrowband turns (the first two), on wideband turns (`microphone`), and on the whole recording.

    `background`, if set, returns a wideband signal that is added before `medium`.
    """

    telephone_channel: Effect = simulate_telephone_channel
    upsampler: Effect = upsample_with_filter
    microphone: Effect = pass_through
    background: Effect | None = None
    medium: Effect = pass_through
    sample_format: Effect = quantize_to_pcm16


SIGNAL_CHAINS = {
    "16-bit PCM": SignalChain(),
    "interpolated": SignalChain(upsampler=upsample_by_interpolation),
    "resampled by packet": SignalChain(upsampler=upsample_by_packet),
    "clipped": SignalChain(medium=apply_clipping),
    "pops": SignalChain(medium=add_clicks),
    "hiss": SignalChain(medium=add_white_noise),
    "G.711 at 16 kHz": SignalChain(medium=apply_companding),
    "G.722": SignalChain(medium=partial(apply_lossy_codec, codec="g722", container="g722", kbps=[64])),
    "MP3, 16-32 kbit/s": SignalChain(
        medium=partial(apply_lossy_codec, codec="libmp3lame", container="mp3", kbps=[16, 24, 32])
    ),
    "Opus, 16-32 kbit/s": SignalChain(
        medium=partial(apply_lossy_codec, codec="libopus", container="ogg", kbps=[16, 24, 32])
    ),
    "AAC, 16-32 kbit/s": SignalChain(
        medium=partial(apply_lossy_codec, codec="aac", container="mp4", kbps=[16, 24, 32])
    ),
    "dull microphone": SignalChain(microphone=attenuate_treble),
    "8-bit at 11-12 kHz": SignalChain(medium=partial(store_at_rate, rates=LOW_RATES, quantize=quantize_to_pcm8)),
    "8-bit at 11-12 kHz, dithered": SignalChain(
        medium=partial(store_at_rate, rates=LOW_RATES, quantize=dither_to_pcm8)
    ),
    "8-bit at 16-48 kHz": SignalChain(medium=partial(store_at_rate, rates=HIGH_RATES, quantize=quantize_to_pcm8)),
    "8-bit at 16-48 kHz, dithered": SignalChain(
        medium=partial(store_at_rate, rates=HIGH_RATES, quantize=dither_to_pcm8)
    ),
    "background music": SignalChain(background=generate_background_music),
}


def simulate_recording(
    utterances: Sequence[Array], narrowband: Sequence[bool], signal_chain: SignalChain, rng: Generator
) -> LabelledRecording:
    """Concatenate `utterances` at random levels, with a telephone channel where `narrowband` is true."""
    peaks_db = rng.uniform(*np.sort(rng.uniform(*PEAK_RANGE_DB, size=2)), size=len(utterances))
    turns = zip(utterances, narrowband, peaks_db, strict=True)
    parts = [_simulate_turn(wide, narrow, peak_db, signal_chain, rng) for wide, narrow, peak_db in turns]
    samples, is_narrowband, is_speech = map(np.concatenate, zip(*parts, strict=True))
    background = signal_chain.background(samples, rng).astype(np.float32) if signal_chain.background else None
    mixture = samples if background is None else samples + background
    degraded = np.clip(signal_chain.medium(mixture, rng), -1, 1)
    stored = signal_chain.sample_format(degraded, rng).astype(np.float32)
    is_genuine = ~is_narrowband
    if background is not None:
        medium_gain = stored.std() / mixture.std()
        is_genuine |= _measure_highband_power(medium_gain * background) > _measure_highband_power(stored) / 2
    return LabelledRecording(stored, is_narrowband, is_speech, is_genuine)


def _measure_highband_power(samples: Array) -> Array:
    """Return the ``(frame,)`` power of `samples` in the highband, averaged over `LABEL_SMOOTHING_FRAMES`."""
    frame_powers = apply_filter(samples, HIGHBAND_FILTER).reshape(-1, HOP).var(axis=1, dtype=float)
    return ndimage.uniform_filter1d(frame_powers, LABEL_SMOOTHING_FRAMES)


def _simulate_turn(
    wide: Array, narrowband: bool, peak_db: float, signal_chain: SignalChain, rng: Generator
) -> tuple[Array, Array, Array]:
    """Return the samples of one turn and, for each frame, whether it is narrowband and whether it is speech."""
    wide = wide[: len(wide) // HOP * HOP]
    wide = wide * np.float32(10 ** (peak_db / 20) / max(np.abs(wide).max(), 1e-4))
    frame_powers = wide.reshape(-1, HOP).var(axis=1)
    speech = frame_powers > frame_powers.max() * 10 ** (-SPEECH_RANGE_DB / 10)
    samples = (
        signal_chain.upsampler(signal_chain.telephone_channel(wide, rng), rng)
        if narrowband
        else signal_chain.microphone(wide, rng)
    )
    return pad_or_trim(samples, len(wide)).astype(np.float32), np.full(len(speech), narrowband), speech
