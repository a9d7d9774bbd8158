"""Impairments of real calls that must not change what extension does: rooms, hum, tones, silence and storage.

Each function applies its impairment at random, and otherwise returns its input. Signals are ``(sample,)`` arrays at
16 kHz, except those named `narrowband`.
"""

import numpy as np
import soxr
lazy from scipy import signal

from highband.pipeline.dsp.filters import apply_filter, design_filter
from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.dsp.resampling import pad_or_trim
from highband.pipeline.simulation.augmentation import convert_db_to_amplitude
from highband.pipeline.simulation.codecs import apply_codec
from highband.pipeline.typing import Array

# Per utterance.
REVERBERATION_PROBABILITY = 0.15
HUM_PROBABILITY = 0.07
TONE_PROBABILITY = 0.06
SILENCE_PROBABILITY = 0.15
STORAGE_PROBABILITY = 0.25

RT60_RANGE_SECONDS = (0.15, 0.9)
DIRECT_TO_REVERBERANT_RANGE_DB = (-12, 10)
MAINS_FREQUENCIES_HZ = (50, 60)
HUM_HARMONIC_NUMBERS = np.arange(1, 8)
TONE_RANGES_HZ = ((300, 500), (500, 2300), (2300, 3500))  # equally likely; the outer two are where synthesis acts
STORAGE_RATES = (11_025, 16_000, 22_050, 44_100, 48_000)
STORAGE_CODEC_PROBABILITIES = {"none": 0.65, "ulaw": 0.1, "alaw": 0.2, "8-bit": 0.05}


def add_reverberation(wideband: Array, rng: np.random.Generator) -> Array:
    """Convolve `wideband` with a synthetic room response: an impulse, then exponentially decaying noise.

    The tail's highband is up to 8 dB weaker, as air and walls absorb it. The response has unit energy.
    """
    if rng.random() > REVERBERATION_PROBABILITY:
        return wideband
    length = int(rng.uniform(*RT60_RANGE_SECONDS) * WIDE_RATE)
    tail = rng.standard_normal(length) * np.geomspace(1, convert_db_to_amplitude(-60), length)
    absorption = design_filter(((1000, 0), (8000, -rng.uniform(0, 8))), tap_count=31)
    response = apply_filter(tail.astype(np.float32), absorption)
    response[0] = np.linalg.norm(response) * convert_db_to_amplitude(rng.uniform(*DIRECT_TO_REVERBERANT_RANGE_DB))
    response /= np.linalg.norm(response)
    reverberant: Array = signal.oaconvolve(wideband, response)[: len(wideband)]
    return reverberant


def prepend_tone(channel_input: Array, target: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Prepend 1 to 3 s of one or two steady sinusoids to `channel_input` and to `target`."""
    if rng.random() > TONE_PROBABILITY:
        return channel_input, target
    frequencies_hz = rng.uniform(*TONE_RANGES_HZ[rng.integers(len(TONE_RANGES_HZ))], rng.integers(1, 3))
    length = int(rng.integers(WIDE_RATE, 3 * WIDE_RATE))
    tone = _generate_steady_tones(frequencies_hz, np.ones(len(frequencies_hz)), length, rng)
    tone *= target.std() * convert_db_to_amplitude(rng.uniform(-12, 6))
    return np.concatenate([tone, channel_input]), np.concatenate([tone, target])


def add_hum(narrowband: Array, rng: np.random.Generator) -> Array:
    """Add mains hum, 3 to 30 dB below `narrowband`. Lines pick it up after their high-pass filter."""
    if rng.random() > HUM_PROBABILITY:
        return narrowband
    amplitudes = rng.random(len(HUM_HARMONIC_NUMBERS)) * HUM_HARMONIC_NUMBERS ** -rng.uniform(0.5, 3)
    frequencies_hz = rng.choice(MAINS_FREQUENCIES_HZ) * HUM_HARMONIC_NUMBERS
    hum = _generate_steady_tones(frequencies_hz, amplitudes, 2 * len(narrowband), rng)[::2]
    return narrowband + hum * np.float32(narrowband.std() * convert_db_to_amplitude(-rng.uniform(3, 30)))


def store_at_higher_rate(narrowband: Array, rng: np.random.Generator) -> Array:
    """Resample `narrowband` up, quantize it and resample it down, which removes the band just below 4 kHz."""
    if rng.random() > STORAGE_PROBABILITY:
        return narrowband
    rate = rng.choice(STORAGE_RATES)
    codec = str(rng.choice(list(STORAGE_CODEC_PROBABILITIES), p=list(STORAGE_CODEC_PROBABILITIES.values())))
    stored = soxr.resample(narrowband, NARROW_RATE, rate, str(rng.choice(["LQ", "HQ"], p=[0.2, 0.8])))
    stored = np.round(stored * 128) / 128 if codec == "8-bit" else apply_codec(stored, codec)
    return pad_or_trim(soxr.resample(stored, rate, NARROW_RATE), len(narrowband))


def prepend_silence(narrowband: Array, target: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Prepend up to 1 s of digital silence to `narrowband` and to `target`, as before a line opens."""
    if rng.random() > SILENCE_PROBABILITY:
        return narrowband, target
    length = int(rng.integers(NARROW_RATE))
    return np.pad(narrowband, (length, 0)), np.pad(target, (2 * length, 0))


def _generate_steady_tones(frequencies_hz: Array, amplitudes: Array, length: int, rng: np.random.Generator) -> Array:
    """Return `length` float32 samples of sinusoids with random phases, at unit power."""
    cycles = frequencies_hz[:, None] * np.arange(length) / WIDE_RATE + rng.random((len(frequencies_hz), 1))
    samples: Array = amplitudes @ np.sin(2 * np.pi * cycles) * np.sqrt(2) / np.linalg.norm(amplitudes)
    return samples.astype(np.float32)
