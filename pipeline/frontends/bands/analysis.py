"""Feature extraction: the frame's envelope, flatness, onset and pitch features, then long-term spectra."""

import numpy as np

from highband.pipeline.dsp.filterbanks import make_averaging_matrix, select_bins
from highband.pipeline.dsp.frames import (
    BAND_HZ,
    BIN_HZ,
    NARROW_HOP,
    NARROW_RATE,
    SUBFRAME_EDGES,
    Framer,
    compute_spectra,
)
from highband.pipeline.frontends.bands import layout
from highband.pipeline.frontends.bands.layout import LOW_EDGES_HZ, TRANSITION_EDGES_HZ, BandsAnalysis, make_band_columns
from highband.pipeline.frontends.bands.long_term import LongTermTracker
from highband.pipeline.frontends.base import Column
from highband.pipeline.typing import Array

# The resolution is finest at both ends, where telephone channels differ.
ENVELOPE_EDGES_HZ = (
    50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 1000, 1150, 1300, 1500, 1700, 1900,
    2100, 2300, 2500, 2700, 2850, 3000, 3100, 3200, 3300, 3400, 3500, 3600, 3700, 3800, 3900, 4050,
)  # fmt: skip
PASSBAND_EDGES_HZ = (300, 3000)  # common to all telephone channels; its level is the frame's level
FLATNESS_EDGES_HZ = (300, 1000, 2000, 3000, 3500, 4050)
PASSBAND_TOP_EDGES_HZ = (2500, 3000)

FRAME_FEATURES = (
    *make_band_columns("level", ENVELOPE_EDGES_HZ, BAND_HZ),
    *make_band_columns("flatness", FLATNESS_EDGES_HZ, BAND_HZ),
    *(Column(f"quarter_{index}") for index in range(1, len(SUBFRAME_EDGES))),
    Column("voicing"),
    Column("log_pitch_period"),
    Column("loudness"),
)
LONG_TERM_FEATURES = (
    *make_band_columns("speech", ENVELOPE_EDGES_HZ, BAND_HZ),
    *make_band_columns("pause", ENVELOPE_EDGES_HZ, BAND_HZ),
    *make_band_columns("pause", PASSBAND_EDGES_HZ, BAND_HZ),
    Column("log_history"),
)

RELATIVE_POWER_FLOOR = np.float32(1e-8)  # per bin, relative to the frame's total power
WINDOW_ENERGY = 60  # for white noise, the ratio of power per bin to power per sample
TRANSITION_FLOOR = np.float32(0.01)  # relative to the top of the passband: a stopband is no usable reference
MIN_LOUDNESS = -16  # -69 dB
LOG_WEIGHT_OFFSET = np.float32(0.005)  # the weight of one frame in the long-term spectra
WARM_UP_LOG_WEIGHT = -0.7  # reached after 1.4 s; until then the pause level is unreliable
WARM_UP_SNR_SLOPE = 2  # added to the SNR level per unit of log weight below WARM_UP_LOG_WEIGHT

PITCH_BINS = select_bins(0, 2000)
PITCH_LAGS = np.arange(20, 100, 2)  # samples: from 400 Hz down to 82 Hz
PITCH_SOFTMAX_SCALE = 20

# One matrix product averages all these bands. The slices select its columns.
_FEATURE_EDGES_HZ = (ENVELOPE_EDGES_HZ, PASSBAND_EDGES_HZ, FLATNESS_EDGES_HZ)
_EDGE_LISTS_HZ = (*_FEATURE_EDGES_HZ, PASSBAND_TOP_EDGES_HZ, LOW_EDGES_HZ, TRANSITION_EDGES_HZ)
_TO_BANDS = layout.stack_band_matrices(*_EDGE_LISTS_HZ)
_ENVELOPE, _PASSBAND, _FLATNESS, _PASSBAND_TOP, _LOW, _TRANSITION = layout.locate_band_columns(*_EDGE_LISTS_HZ)
_TRACKED = slice(_PASSBAND.stop)  # the envelope and the passband

_TO_FLATNESS_BANDS = layout.stack_band_matrices(FLATNESS_EDGES_HZ)
_TO_SUBFRAMES = make_averaging_matrix(SUBFRAME_EDGES, 2 * NARROW_HOP - 1)
_PITCH_CYCLES = np.outer(np.arange(PITCH_BINS.stop) * BIN_HZ, PITCH_LAGS / NARROW_RATE)
_TO_AUTOCORRELATION = np.cos(2 * np.pi * _PITCH_CYCLES).astype(np.float32)
_LOG_LAGS = np.log(PITCH_LAGS, dtype=np.float32)[:, None]
_ENVELOPE_COLUMN_BY_EDGE = {edge_hz: slice(index, index + 1) for index, edge_hz in enumerate(ENVELOPE_EDGES_HZ)}


class BandsAnalyser:
    """Extracts the features of one stream of 8 kHz speech. See `base.Analyser`."""

    def __init__(self) -> None:
        self._framer = Framer(NARROW_HOP)
        self._tracker = LongTermTracker(band_count=_TRACKED.stop)

    def __call__(self, narrowband: Array) -> tuple[Array, BandsAnalysis]:
        """Return the ``(frame, feature)`` features and the analysis of the frames that `narrowband` completes."""
        frames = self._framer(narrowband)
        spectrum = compute_spectra(frames * layout.NARROW_WINDOW)
        power, floor = _compute_floored_power(spectrum)
        band_powers = power @ _TO_BANDS
        band_powers[:, _TRANSITION] += TRANSITION_FLOOR * band_powers[:, _PASSBAND_TOP]
        levels = np.log(band_powers)
        frame_level = levels[:, _PASSBAND]

        long_term = self._tracker(band_powers[:, _TRACKED], frame_level)
        speech_level = long_term.speech_levels[:, _PASSBAND]
        speech_envelope = long_term.speech_levels[:, _ENVELOPE] - speech_level
        loudness = np.maximum(frame_level - speech_level, MIN_LOUDNESS)
        log_weight = np.log(long_term.total_weight + LOG_WEIGHT_OFFSET)

        features = [
            levels[:, _ENVELOPE] - frame_level,
            np.log(power) @ _TO_FLATNESS_BANDS - levels[:, _FLATNESS],  # geometric over arithmetic mean
            _compute_subframe_levels(frames, floor) - frame_level,
            *_estimate_voicing_and_pitch(power),
            loudness,
            speech_envelope,
            long_term.pause_levels,
            log_weight,
        ]
        analysis = BandsAnalysis(
            spectrum=spectrum,
            reference_levels=_select_reference_levels(levels),
            loudness=loudness,
            rolloff_3_khz=_measure_rolloff(speech_envelope, from_hz=2500, to_hz=3200),
            rolloff_4_khz=_measure_rolloff(speech_envelope, from_hz=3300, to_hz=3800),
            snr=_estimate_snr(long_term.pause_levels[:, _PASSBAND], log_weight),
        )
        return np.concatenate(features, axis=1), analysis


def _compute_floored_power(spectrum: Array) -> tuple[Array, Array]:
    """Return the ``(frame, bin)`` power of `spectrum` plus a floor, and that ``(frame, 1)`` level-relative floor."""
    power = layout.compute_power_without_dc(spectrum)
    floor = np.add.reduce(power[:, 1:], axis=1, keepdims=True) * RELATIVE_POWER_FLOOR + layout.POWER_FLOOR
    power += floor
    return power, floor


def _compute_subframe_levels(frames: Array, floor: Array) -> Array:
    """Return the ``(frame, 4)`` levels of the first difference of `frames`, which locate a burst within a frame."""
    differences = frames[:, 1:] - frames[:, :-1]
    return np.log(np.square(differences) @ _TO_SUBFRAMES + floor / WINDOW_ENERGY)


def _estimate_voicing_and_pitch(power: Array) -> tuple[Array, Array]:
    """Return the height and the log lag, each ``(frame, 1)``, of the generalized autocorrelation's peak."""
    compressed = np.sqrt(np.sqrt(power[:, PITCH_BINS]))
    compressed[:, 0] = 0  # removes a DC offset
    correlation = compressed @ _TO_AUTOCORRELATION / np.add.reduce(compressed, axis=1, keepdims=True)
    weights = np.exp(PITCH_SOFTMAX_SCALE * correlation)  # unlike argmax, a softmax is insensitive to rounding errors
    total = np.add.reduce(weights, axis=1, keepdims=True)
    return np.log(total) / PITCH_SOFTMAX_SCALE, weights @ _LOG_LAGS / total


def _select_reference_levels(levels: Array) -> Array:
    """Return ``(frame, target)`` references from `levels`: a subband's own below 4 kHz, and the passband's above."""
    reference_levels = np.empty((len(levels), len(layout.TARGETS)), np.float32)
    reference_levels[:, layout.LOW_COLUMNS] = levels[:, _LOW]
    reference_levels[:, layout.TRANSITION_COLUMNS] = levels[:, _TRANSITION]
    reference_levels[:, layout.HIGH_COLUMNS] = levels[:, _PASSBAND]
    return reference_levels


def _measure_rolloff(levels: Array, from_hz: int, to_hz: int) -> Array:
    """Return the ``(frame, 1)`` drop in envelope `levels` between the bands that start at `from_hz` and `to_hz`."""
    return levels[:, _ENVELOPE_COLUMN_BY_EDGE[from_hz]] - levels[:, _ENVELOPE_COLUMN_BY_EDGE[to_hz]]


def _estimate_snr(pause_level: Array, log_weight: Array) -> Array:
    """Return the ``(frame, 1)`` SNR level from `pause_level`. It is biased upwards during the warm-up."""
    missing_log_weight = np.maximum(WARM_UP_LOG_WEIGHT - log_weight, 0)
    return WARM_UP_SNR_SLOPE * missing_log_weight - pause_level
