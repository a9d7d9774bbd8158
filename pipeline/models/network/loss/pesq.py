"""Differentiable wideband PESQ (ITU-T P.862 and P.862.2): its perceptual model, without the time alignment.

The band tables and all constants are those of the recommendation.
"""

import jax.numpy as jnp
import numpy as np

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.models.network.loss import spectrograms
from highband.pipeline.models.network.loss.spectrograms import EPSILON, PERCEPTUAL_FRAME_SIZE, Tensor
from highband.pipeline.typing import Array

# fmt: off
BINS_PER_BAND = np.array([
    1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1, 1, 2, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2,
    3, 3, 3, 3, 4, 3, 4, 5, 4, 5, 6, 6, 7, 8, 9, 9, 12, 12, 15, 16, 18, 21, 25, 20,
])
DENSITY_CORRECTIONS = np.array([
    100, 100, 100, 100, 100, 100, 100, 100, 50, 100, 100, 100, 100, 100, 53.0, 110, 118, 65, 68.8, 70, 71.4, 75, 76.8,
    81.0, 88.6, 63.9, 68.2, 72.5, 75.6, 58.4, 81.0, 64.1, 54.4, 73.8, 64.4, 59.2, 65.5, 61.4, 58.1, 57.0, 64.1, 54.3,
    61.1, 55.1, 56.8, 55.6, 53.1, 55.0, 79.5,
])
HEARING_THRESHOLDS_DB = np.array([
    77.1, 63.9, 48.5, 36.9, 30.7, 25.9, 20.2, 16.6, 12.5, 9.9, 6.9, 4.9, 2.8, 1.0, -0.1, -1.4, -2.5, -3.4, -4.1, -4.8,
    -5.3, -5.7, -5.9, -6.0, -6.0, -6.0, -6.0, -5.8, -5.4, -5.1, -4.7, -4.3, -4.0, -3.6, -3.3, -3.1, -3.0, -3.0, -2.9,
    -2.8, -2.8, -2.8, -2.9, -3.2, -3.7, -4.3, -4.4, -3.8, -2.7,
])
# fmt: on
BAND_WIDTHS_BARK = np.interp(range(len(BINS_PER_BAND)), [1, 12, 24, 36, 48], [0.318, 0.3695, 0.4329, 0.5045, 0.5852])
BAND_WIDTHS_BARK[0] = 0.1573
INPUT_FILTER = ([2.740826, -5.4816519, 2.740826], [1, -1.9444777, 0.94597794])  # P.862.2's highpass, as (b, a)
LEVEL_BAND_HZ = np.array([350, 3260])
LISTENING_POWER = 1e7  # level alignment scales both signals to this power in LEVEL_BAND_HZ
POWER_SCALE = 6.910853e-6
LOUDNESS_SCALE = 0.1866055
SYLLABLE_FRAMES = 20
MAX_DISTURBANCE = 45.0
MAX_RAW_SCORE = 4.5
SYMMETRIC_WEIGHT = 0.1
ASYMMETRIC_WEIGHT = 0.0309
PADDING_FRAMES = 20  # of zeros, which the recommendation appends before it averages the power
TYPICAL_UTTERANCE_FRAMES = 250


def _make_bark_matrix() -> Array:
    """Return the ``(bin, band)`` map from power spectra to pitch power densities, including the input filter."""
    unit_delay = np.exp(-2j * np.pi * spectrograms.compute_bin_frequencies(PERCEPTUAL_FRAME_SIZE) / WIDE_RATE)
    numerator, denominator = (np.polyval(coefficients[::-1], unit_delay) for coefficients in INPUT_FILTER)
    power_response = np.square(np.abs(numerator / denominator))
    edges_hz = np.r_[0, np.cumsum(BINS_PER_BAND)] * WIDE_RATE / PERCEPTUAL_FRAME_SIZE
    band_sums = spectrograms.make_band_sum_matrix(PERCEPTUAL_FRAME_SIZE, edges_hz)
    return band_sums * power_response[:, None] * DENSITY_CORRECTIONS * POWER_SCALE


# PESQ ignores the lowest band.
_TO_BANDS = _make_bark_matrix()[:, 1:].astype(np.float32)
_THRESHOLDS = (10 ** (HEARING_THRESHOLDS_DB[1:] / 10)).astype(np.float32)
_WIDTHS_BARK = BAND_WIDTHS_BARK[1:].astype(np.float32)
_CENTRES_BARK = (np.cumsum(BAND_WIDTHS_BARK) - BAND_WIDTHS_BARK / 2)[1:]
_ZWICKER_EXPONENTS = (0.23 * np.clip(6 / (_CENTRES_BARK + 2), 1, 2) ** 0.15).astype(np.float32)

_BIN_TO_SAMPLE_POWER = np.float32(2 / PERCEPTUAL_FRAME_SIZE / spectrograms.compute_window_energy(PERCEPTUAL_FRAME_SIZE))
_TO_LEVEL = spectrograms.make_band_sum_matrix(PERCEPTUAL_FRAME_SIZE, LEVEL_BAND_HZ)[:, 0] * _BIN_TO_SAMPLE_POWER


def compute_raw_score(reference: Tensor, degraded: Tensor) -> Tensor:
    """Compute PESQ on the raw scale of P.862.

    Parameters
    ----------
    reference, degraded : (segment, frame, bin)
        Power spectrograms with frames of `PERCEPTUAL_FRAME_SIZE` samples.

    Returns
    -------
    (segment,)
        At most `MAX_RAW_SCORE`.
    """
    reference = _compute_pitch_power_densities(reference)
    degraded = _compute_pitch_power_densities(degraded)
    reference = _equalize_reference(reference, degraded)
    reference_power = _mask_inaudible(reference).sum(axis=-1)
    degraded = degraded * _compute_gain_compensation(reference_power, _mask_inaudible(degraded).sum(axis=-1))[..., None]

    disturbance = _compute_disturbance(_compute_loudness(reference), _compute_loudness(degraded)) * _WIDTHS_BARK
    symmetric = jnp.sqrt(jnp.square(disturbance).sum(axis=-1) * _WIDTHS_BARK.sum() + EPSILON)
    asymmetric = (disturbance * _compute_asymmetry_factor(reference, degraded)).sum(axis=-1)
    frame_weights = ((reference_power + 1e5) / 1e7) ** -0.04  # disturbances in quiet frames are emphasized
    return (
        MAX_RAW_SCORE
        - SYMMETRIC_WEIGHT * _aggregate_over_time(symmetric * frame_weights)
        - ASYMMETRIC_WEIGHT * _aggregate_over_time(asymmetric * frame_weights)
    )


def convert_to_mos(raw_score: Tensor) -> Tensor:
    """Map `raw_score` to the MOS-LQO of P.862.2, which is the usually quoted figure."""
    return 0.999 + 4 / (1 + jnp.exp(-1.3669 * raw_score + 3.8224))


def _compute_pitch_power_densities(power: Tensor) -> Tensor:
    """Return `power` as ``(segment, frame, band)`` densities on the Bark scale, at the standard listening level."""
    level = (power @ _TO_LEVEL).mean(axis=1) * TYPICAL_UTTERANCE_FRAMES / (TYPICAL_UTTERANCE_FRAMES + PADDING_FRAMES)
    return power @ _TO_BANDS * (LISTENING_POWER / level)[:, None, None]


def _mask_inaudible(densities: Tensor, threshold_factor: float = 1) -> Tensor:
    """Zero the `densities` that do not exceed `threshold_factor` times the absolute threshold of hearing."""
    return jnp.where(densities > threshold_factor * _THRESHOLDS, densities, 0)


def _equalize_reference(reference: Tensor, degraded: Tensor) -> Tensor:
    """Equalize `reference` towards the mean spectrum of `degraded`, by up to 20 dB: fixed filtering is barely heard."""
    is_speech = _mask_inaudible(reference, 100).sum(axis=-1, keepdims=True) >= 1e7
    degraded_mean = (_mask_inaudible(degraded, 100) * is_speech).mean(axis=1, keepdims=True)
    reference_mean = (_mask_inaudible(reference, 100) * is_speech).mean(axis=1, keepdims=True)
    return reference * jnp.clip((degraded_mean + 1000) / (reference_mean + 1000), 0.01, 100)


def _compute_gain_compensation(reference_power: Tensor, degraded_power: Tensor) -> Tensor:
    """Return ``(segment, frame)`` gains from `degraded_power` to `reference_power`, smoothed with a pole at 0.2."""
    ratios = (reference_power + 5e3) / (degraded_power + 5e3)
    padded = jnp.pad(ratios, ((0, 0), (2, 0)), mode="edge")
    return jnp.clip(0.8 * ratios + 0.16 * padded[:, 1:-1] + 0.04 * padded[:, :-2], 3e-4, 5)  # truncated to three taps


def _compute_loudness(densities: Tensor) -> Tensor:
    """Convert `densities` to sones per Bark by Zwicker's law."""
    compressed = jnp.exp(_ZWICKER_EXPONENTS * jnp.log(0.5 + 0.5 * densities / _THRESHOLDS)) - 1
    return LOUDNESS_SCALE * (2 * _THRESHOLDS) ** _ZWICKER_EXPONENTS * jnp.maximum(compressed, 0)


def _compute_disturbance(reference: Tensor, degraded: Tensor) -> Tensor:
    """Return the absolute loudness difference, with a dead zone of a quarter of the lower loudness for masking."""
    return jnp.maximum(jnp.abs(degraded - reference) - 0.25 * jnp.minimum(degraded, reference), 0)


def _compute_asymmetry_factor(reference: Tensor, degraded: Tensor) -> Tensor:
    """Return the weight of components added in `degraded`. P.862's step from 0 to 3 is a ramp here, for a gradient."""
    ratio = jnp.exp(1.2 * jnp.log((degraded + 50) / (reference + 50)))
    return jnp.minimum(ratio, 12) * jnp.clip((ratio - 2) / 2, 0, 1)


def _aggregate_over_time(disturbances: Tensor) -> Tensor:
    """Reduce ``(segment, frame)`` `disturbances` by the L6 mean in half-overlapping syllables, then by the L2 mean."""
    hop = SYLLABLE_FRAMES // 2
    frame_count = disturbances.shape[1]
    padded = jnp.pad(jnp.minimum(disturbances, MAX_DISTURBANCE), ((0, 0), (0, -frame_count % hop + hop)))
    hop_means = (padded**6).reshape(len(padded), -1, hop).mean(axis=-1)
    syllable_means = (hop_means[:, :-1] + hop_means[:, 1:]) / 2 + 1e-6
    return jnp.sqrt(jnp.cbrt(syllable_means).mean(axis=1))
