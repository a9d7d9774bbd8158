"""Data augmentation: speaker and microphone perturbation, noise, signalling tones, music and packet loss.

The training target has no highband for the added sounds, so a model learns not to extend them. Signals are
``(sample,)`` arrays at 16 kHz, except `narrowband` in `drop_packets`.
"""

import numpy as np
import soxr

from highband.pipeline.dsp.filters import MagnitudeResponse, apply_filter, design_filter
from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.typing import Array

# Per utterance.
NOISE_PROBABILITY = 0.12
NON_SPEECH_PROBABILITY = 0.08
BACKGROUND_PROBABILITY = 0.06
LOSSY_NETWORK_PROBABILITY = 0.05

LOG_SPEED_RANGE = (-0.03, 0.1)  # a lower speed would empty the top of the highband
MICROPHONE_BREAKPOINTS_HZ = (0, 300, 1000, 2000, 3500, 5500, 8000)
MICROPHONE_STEP_DB = 1.2  # the standard deviation of the response's random walk, per breakpoint
TARGET_NOISE_GAIN = 1 / 30  # the target keeps the noise at -30 dB, because digital silence is an unnatural target
PACKET_SAMPLES = NARROW_RATE // 50  # 20 ms
PACKET_LOSS_RATE = 0.08  # on a lossy network
HARMONIC_NUMBERS = np.arange(1, 9)  # of a musical note
NON_SPEECH_LOWPASS: MagnitudeResponse = ((3400, 0), (3700, -100))
AMPLITUDE_FLOOR = 1e-9  # avoids division by zero in digital silence


def convert_db_to_amplitude(gain_db: float) -> float:
    """Return the amplitude ratio that corresponds to `gain_db`."""
    return 10 ** (gain_db / 20)


def perturb_speaker(wideband: Array, rng: np.random.Generator) -> Array:
    """Apply speed perturbation, which changes the length of `wideband`, and a random microphone response."""
    speed = np.exp(rng.uniform(*LOG_SPEED_RANGE))
    gains_db = np.cumsum(rng.normal(0, MICROPHONE_STEP_DB, len(MICROPHONE_BREAKPOINTS_HZ)))
    response = tuple(zip(MICROPHONE_BREAKPOINTS_HZ, gains_db, strict=True))
    return apply_filter(soxr.resample(wideband, WIDE_RATE * speed, WIDE_RATE), design_filter(response, tap_count=63))


def add_interference(wideband: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Randomly add coloured noise to `wideband`, or prepend or append 1 to 3 s of tones or music.

    Noise has an SNR of 5 to 40 dB, and also fills a pause that is added at each end.

    Returns
    -------
    channel_input, target : (sample,)
        The input of the telephone channel, and the training target. They have one length, at least that of `wideband`.
    """
    speech_rms = wideband.std()
    if rng.random() < NOISE_PROBABILITY:
        padded = np.pad(wideband, (rng.integers(2 * WIDE_RATE), rng.integers(WIDE_RATE)))
        unit_noise = generate_coloured_noise(len(padded), rng)
        scaled_noise = unit_noise * speech_rms * convert_db_to_amplitude(-rng.uniform(5, 40))
        return padded + scaled_noise, padded + scaled_noise * TARGET_NOISE_GAIN
    if rng.random() < NON_SPEECH_PROBABILITY:
        generate_sound = _generate_tones if rng.random() < 0.5 else generate_music
        sound = generate_sound(int(rng.uniform(1, 3) * WIDE_RATE), rng)
        sound *= speech_rms / max(sound.std(), AMPLITUDE_FLOOR) * convert_db_to_amplitude(rng.uniform(-12, 6))
        sound += rng.normal(0, speech_rms * convert_db_to_amplitude(-80), len(sound))
        wideband = np.concatenate([sound, wideband] if rng.random() < 0.6 else [wideband, sound], dtype=np.float32)
    return wideband, wideband


def add_background(wideband: Array, rng: np.random.Generator) -> Array:
    """With `BACKGROUND_PROBABILITY`, add white noise or music to `wideband` at an SNR of 8 to 30 dB."""
    if rng.random() > BACKGROUND_PROBABILITY:
        return wideband
    background = rng.standard_normal(len(wideband)) if rng.random() < 0.6 else generate_music(len(wideband), rng)
    gain = wideband.std() / max(background.std(), AMPLITUDE_FLOOR) * convert_db_to_amplitude(-rng.uniform(8, 30))
    return wideband + (gain * background).astype(np.float32)


def drop_packets(narrowband: Array, target: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """With `LOSSY_NETWORK_PROBABILITY`, zero random packets: abruptly in `narrowband`, with 4 ms fades in `target`."""
    if rng.random() > LOSSY_NETWORK_PROBABILITY:
        return narrowband, target
    is_received = np.repeat(rng.random(len(narrowband) // PACKET_SAMPLES + 2) > PACKET_LOSS_RATE, PACKET_SAMPLES)
    mask = is_received[rng.integers(PACKET_SAMPLES) :][: len(narrowband)].astype(np.float32)
    smoothing_taps = np.hanning(65)
    smoothing_taps /= smoothing_taps.sum()
    target_mask = np.convolve(np.repeat(mask, 2)[: len(target)], smoothing_taps, "same").astype(np.float32)
    return narrowband * mask, target * target_mask


def generate_coloured_noise(length: int, rng: np.random.Generator) -> Array:
    """Return `length` samples of unit-power noise, with a random spectrum that falls by 0 to 7 dB per octave."""
    slope_db = rng.uniform(0, 7)
    response = tuple((125 * 2**octave, rng.normal(0, 3) - slope_db * octave) for octave in range(7))
    samples = apply_filter(rng.standard_normal(length, np.float32), design_filter(response, tap_count=127))
    return samples / samples.std()


def generate_music(length: int, rng: np.random.Generator) -> Array:
    """Return `length` narrowband samples of decaying harmonic notes, 2 to 8 per second, from 110 to 880 Hz."""
    samples = np.zeros(length)
    note_count = int(rng.uniform(2, 8) * length / WIDE_RATE)
    for start in [0, *rng.integers(length, size=note_count)]:
        note = samples[start : start + WIDE_RATE]
        frequencies_hz = 110 * 2 ** (rng.integers(36) / 12) * HARMONIC_NUMBERS
        amplitudes = rng.random(len(HARMONIC_NUMBERS)) * HARMONIC_NUMBERS ** -rng.uniform(0.5, 2)
        decay = np.exp(-rng.uniform(2, 8) * np.arange(len(note)) / WIDE_RATE)
        note += _sum_sinusoids(frequencies_hz, amplitudes, len(note)) * decay
    return apply_filter(samples, design_filter(NON_SPEECH_LOWPASS))


def _generate_tones(length: int, rng: np.random.Generator) -> Array:
    """Return `length` samples of one- or two-tone bursts of 60 ms to 2 s, like dial, ringback, fax and DTMF tones."""
    samples = np.zeros(length)
    start = 0
    while start < length:
        burst = samples[start : start + int(np.exp(rng.uniform(-2.8, 0.7)) * WIDE_RATE)]
        max_hz = 1700 if rng.random() < 0.8 else 3300
        frequencies_hz = np.exp(rng.uniform(np.log(330), np.log(max_hz), rng.integers(1, 3)))
        burst += _sum_sinusoids(frequencies_hz, np.ones(len(frequencies_hz)), len(burst))
        start += len(burst) + int(rng.uniform(0.03, 0.2) * WIDE_RATE)
    return apply_filter(samples, design_filter(NON_SPEECH_LOWPASS))


def _sum_sinusoids(frequencies_hz: Array, amplitudes: Array, length: int) -> Array:
    return amplitudes @ np.sin(np.outer(2 * np.pi * frequencies_hz / WIDE_RATE, np.arange(length)).astype(np.float32))
