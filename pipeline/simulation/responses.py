"""Magnitude responses of telephone channels: fixed ones for evaluation, and random ones for training."""

import numpy as np

from highband.pipeline.dsp.filters import MagnitudeResponse

# Section 3.2.3: 10 dB of attenuation at 100 Hz, over 22 dB at mains frequency, and 18 dB just below 4 kHz.
G712: MagnitudeResponse = (
    (0, -60), (55, -25), (100, -10), (200, -2), (300, 0),
    (3400, 0), (3600, -3), (3800, -10), (3900, -18), (4000, -50), (4100, -100),
)  # fmt: skip
G712_PASSBAND_START_HZ = 300
NARROW_BANDPASS: MagnitudeResponse = ((279, -120), (280, 0), (3050, 0), (3051, -120))

CUTOFF_RANGE_HZ = (2450, 3700)
RANDOM_CUTOFF_PROBABILITY = 0.2


def draw_typical_response(rng: np.random.Generator) -> MagnitudeResponse:
    """Draw a perturbed G.712 filter, an anti-aliasing filter, or a steep bandpass up to at least 2950 Hz."""
    family = rng.choice(3, p=[0.5, 0.3, 0.2])
    return (_draw_perturbed_g712, _draw_anti_aliasing_lowpass, _draw_steep_bandpass)[family](rng)


def draw_diverse_response(rng: np.random.Generator) -> MagnitudeResponse:
    """Draw a typical response or, with `RANDOM_CUTOFF_PROBABILITY`, a lowpass or bandpass of any roll-off.

    Its upper cutoff is uniform in `CUTOFF_RANGE_HZ`.
    """
    if rng.random() > RANDOM_CUTOFF_PROBABILITY:
        return draw_typical_response(rng)
    high_hz = rng.uniform(*CUTOFF_RANGE_HZ)
    stop_hz = high_hz + _draw_log_uniform(rng, 10, 1500)
    low_hz = float(rng.choice([0, rng.uniform(100, 350)], p=[0.3, 0.7]))
    passband = ((low_hz - _draw_log_uniform(rng, 10, 400), -80), (low_hz, 0), (high_hz, 0))
    if stop_hz < 4000:
        return (*passband, (stop_hz, -90))
    return (*passband, (3950, -90 * (3950 - high_hz) / (stop_hz - high_hz)), (4050, -100))  # limits aliasing


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_perturbed_g712(rng: np.random.Generator) -> MagnitudeResponse:
    low_scale, high_scale = rng.lognormal(0, 0.15, 2)
    shift_hz = -abs(rng.normal(0, 60))
    return tuple(
        (hz, db * low_scale) if hz <= G712_PASSBAND_START_HZ else (hz + shift_hz, db * high_scale) for hz, db in G712
    )


def _draw_anti_aliasing_lowpass(rng: np.random.Generator) -> MagnitudeResponse:
    cutoff_hz = 3900 - min(rng.exponential(130), 500)
    return ((0, 0), (cutoff_hz, 0), (rng.uniform(cutoff_hz + 40, 4050), -60), (4100, -100))


def _draw_steep_bandpass(rng: np.random.Generator) -> MagnitudeResponse:
    low_hz = rng.uniform(100, 330)
    high_hz = rng.uniform(2950, 3600)
    return ((low_hz - rng.uniform(40, 95), -70), (low_hz, 0), (high_hz, 0), (high_hz + rng.uniform(50, 300), -80))
