"""Synthesis from estimated subband levels, in the STFT domain. The passband, 300 to 2900 Hz, is not modified.

In the lowband and the transition band, the received signal is first *boosted*, up to a limit that keeps codec noise
inaudible. A shaped excitation supplies the remaining power there, and all the power of the highband.
"""

import numpy as np

from highband.pipeline.dsp.excitation import regenerate_harmonics, replicate_band
from highband.pipeline.dsp.fast_ops import clamp, make_scalar
from highband.pipeline.dsp.filterbanks import make_band_averaging_matrix, make_interpolation_matrix, select_bins
from highband.pipeline.dsp.frames import (
    BAND_BIN_COUNT,
    BIN_HZ,
    DB_PER_LOG_POWER,
    WIDE_BIN_COUNT,
    OverlapAdd,
    compute_power,
)
from highband.pipeline.dsp.windows import make_synthesis_window
from highband.pipeline.frontends.bands import layout
from highband.pipeline.frontends.bands.attenuation import compute_attenuation_factors
from highband.pipeline.frontends.bands.layout import LOW_COLUMNS, LOW_EDGES_HZ, TRANSITION_EDGES_HZ, BandsAnalysis
from highband.pipeline.typing import Array

SOURCE_BINS = select_bins(1200, 3000)  # replicated from 3 kHz up
LOW_BINS = select_bins(0, LOW_EDGES_HZ[-1])
WHITENING_EPSILON = make_scalar(1e-9)

MAX_RELATIVE_LEVEL = 10  # 43 dB above the reference level
MAX_LOW_BOOST_DB = 5.5  # more would amplify codec noise, not speech
MAX_TRANSITION_BOOST_DB = 9.0
LOW_TOLERANCE_DB = 1.0  # a smaller deficit in the lowband is not corrected
HARMONIC_ATTENUATION_FACTOR = 1.1  # additional standard deviations, for regenerated harmonics

ATTACK_SMOOTHING = 0.24  # the fraction of a rise in level that is delayed by one frame
RELEASE_SMOOTHING = 0.1  # the same, for a fall
MAX_SMOOTHED_STEP = 3  # 13 dB; any excess passes without delay

FADE_IN_HZ = 2900  # boost and excitation ramp up from here to the centre of the first transition subband
OVERLAP_COMPENSATION = 1.1  # overlap-add loses a tenth of the amplitude of a whitened spectrum

_UPPER_COLUMNS = slice(LOW_COLUMNS.stop, None)  # of the targets: the transition band and the highband
_TRANSITION, _ = layout.locate_band_columns(TRANSITION_EDGES_HZ, layout.HIGH_EDGES_HZ)  # of the upper subbands
_TO_TRANSITION_BANDS = make_band_averaging_matrix(TRANSITION_EDGES_HZ, BAND_BIN_COUNT)
_TO_HARMONIC_POWER = make_band_averaging_matrix((100, LOW_EDGES_HZ[-1]), LOW_BINS.stop)
_SYNTHESIS_WINDOW = 2 * make_synthesis_window(layout.WIDE_WINDOW)  # doubled, as the inverse FFT is twice as long

_UPPER_EDGES_HZ = np.union1d(TRANSITION_EDGES_HZ, layout.HIGH_EDGES_HZ)
_UPPER_CENTRES_HZ = (_UPPER_EDGES_HZ[:-1] + _UPPER_EDGES_HZ[1:] - BIN_HZ) / 2
_UPPER_TO_BINS = make_interpolation_matrix([FADE_IN_HZ, *_UPPER_CENTRES_HZ], WIDE_BIN_COUNT)[1:]
_LOW_TO_BINS = (make_band_averaging_matrix(LOW_EDGES_HZ, BAND_BIN_COUNT).T > 0).astype(np.float32)
_BOOSTS_TO_BINS = np.vstack([_LOW_TO_BINS, _UPPER_TO_BINS[_TRANSITION, :BAND_BIN_COUNT]])


class BandsSynthesiser:
    """Synthesizes one stream. See `base.Synthesiser`.

    Parameters
    ----------
    strength
        From 0 to 1 it scales the boost and the excitation. From 1 to 2 it reduces the attenuation to none.
    """

    def __init__(self, strength: float) -> None:
        self._attenuation_scale = min(2 - strength, 1.0)
        amplitude_scale = min(strength, 1.0)
        self._upper_to_bins = _UPPER_TO_BINS * (OVERLAP_COMPENSATION * amplitude_scale)
        self._low_to_bins = _LOW_TO_BINS[:, LOW_BINS] * amplitude_scale
        self._boosts_to_bins = _BOOSTS_TO_BINS * amplitude_scale
        self._previous_levels: Array | None = None
        self._overlap_add = OverlapAdd(layout.WIDE_WINDOW * _SYNTHESIS_WINDOW / 2)

    def __call__(self, analysis: BandsAnalysis, estimates: Array, standard_deviations: Array) -> Array:
        """Return the 16 kHz samples that these frames complete, for ``(frame, 18)`` levels in `estimates`."""
        narrowband = analysis.spectrum
        magnitudes = np.abs(narrowband)
        reference_levels = analysis.reference_levels
        deviations = standard_deviations * self._attenuation_scale
        attenuation = deviations * compute_attenuation_factors(analysis, estimates)
        levels = np.minimum(estimates - attenuation, MAX_RELATIVE_LEVEL)

        low_boosts, harmonic_powers = _allocate_low_power(
            levels[:, LOW_COLUMNS], deviations[:, LOW_COLUMNS], reference_levels[:, LOW_COLUMNS]
        )
        upper_levels = self._smooth_levels(levels[:, _UPPER_COLUMNS] + reference_levels[:, _UPPER_COLUMNS])
        transition_boosts, excitation_powers = _allocate_upper_power(upper_levels, magnitudes)
        boosts = np.concatenate([low_boosts, transition_boosts], axis=1)

        spectrum = replicate_band(narrowband, magnitudes, SOURCE_BINS, WIDE_BIN_COUNT, WHITENING_EPSILON)
        spectrum *= np.sqrt(excitation_powers) @ self._upper_to_bins
        harmonics = regenerate_harmonics(narrowband, LOW_BINS.stop).view(np.complex64)
        harmonics /= np.sqrt(compute_power(harmonics) @ _TO_HARMONIC_POWER + layout.POWER_FLOOR)
        spectrum[:, LOW_BINS] = harmonics * (np.sqrt(harmonic_powers) @ self._low_to_bins)
        spectrum[:, :BAND_BIN_COUNT] += self._apply_boosts(narrowband, boosts)

        windowed_frames = np.fft.irfft(spectrum)
        windowed_frames *= _SYNTHESIS_WINDOW
        return self._overlap_add(windowed_frames)

    def _smooth_levels(self, levels: Array) -> Array:
        """Apply attack and release smoothing over time to the ``(frame, band)`` `levels`."""
        previous = levels[:1] if self._previous_levels is None else self._previous_levels
        changes = clamp(levels - np.concatenate([previous, levels[:-1]]), -MAX_SMOOTHED_STEP, MAX_SMOOTHED_STEP)
        self._previous_levels = levels[-1:]
        return levels - RELEASE_SMOOTHING * changes - (ATTACK_SMOOTHING - RELEASE_SMOOTHING) * np.maximum(changes, 0)

    def _apply_boosts(self, narrowband: Array, boosts: Array) -> Array:
        """Apply the power gains `boosts` to the 8 kHz spectra `narrowband`, giving the lower half of 16 kHz spectra."""
        excess_gains = (np.sqrt(boosts) - 1) @ self._boosts_to_bins
        boosted = narrowband * (1 + excess_gains)
        boosted[:, 1] += excess_gains[:, 1] * narrowband[:, 0] / 2  # DC leakage into this bin is not boosted
        boosted[:, -1] -= narrowband[:, -1] / 2  # at 16 kHz, the 4 kHz bin gains a mirror image, and so counts twice
        return boosted


def _allocate_low_power(levels: Array, standard_deviations: Array, reference_levels: Array) -> tuple[Array, Array]:
    """Divide the relative `levels` of the lowband into power gains and harmonic powers, each ``(frame, 4)``."""
    levels = levels - LOW_TOLERANCE_DB / DB_PER_LOG_POWER
    boosts = np.exp(clamp(levels, 0, MAX_LOW_BOOST_DB / DB_PER_LOG_POWER))
    target_gains = np.exp(levels - HARMONIC_ATTENUATION_FACTOR * standard_deviations)
    return boosts, np.maximum(target_gains - boosts, 0) * np.exp(reference_levels)


def _allocate_upper_power(levels: Array, magnitudes: Array) -> tuple[Array, Array]:
    """Divide absolute `levels` into the transition band's ``(frame, 5)`` gains and ``(frame, 14)`` excitation power."""
    excitation_powers = np.exp(levels)
    target_powers = excitation_powers[:, _TRANSITION]
    received_powers = np.square(magnitudes) @ _TO_TRANSITION_BANDS + layout.POWER_FLOOR
    boosts = clamp(target_powers / received_powers, 1, 10 ** (MAX_TRANSITION_BOOST_DB / 10))
    excitation_powers[:, _TRANSITION] = np.maximum(target_powers - received_powers * boosts, 0)
    return boosts, excitation_powers
