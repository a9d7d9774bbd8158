"""Spectral errors of 16 kHz speech against a reference. The signals are not time-aligned or level-matched first.

Each score takes the `Spectrograms` of `reference` and `estimate`, so that one reference is reused for many systems.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from highband.pipeline.dsp.frames import BIN_HZ, WIDE_HOP, compute_power, compute_spectra
from highband.pipeline.dsp.windows import make_hann_window
from highband.pipeline.typing import Array

LSD_WINDOW_SIZE = 2048  # samples; the window and hop of AP-BWE, AERO and NU-Wave 2
LSD_HOP_SIZE = 512
POWER_FLOOR = 1e-8

ENVELOPE_BAND_EDGES_HZ = range(4000, 7001, 500)
TRANSITION_BAND_EDGES_HZ = range(3100, 4301, 300)
HISS_BAND_HZ = (4000, 8000)
PASSBAND_HZ = (400, 2800)
ACTIVE_RANGE_DB = 40  # frames further than this below the loudest are inactive
QUIET_QUANTILE = 0.1  # of frame energy, below which hiss is measured
MAX_PASSBAND_SNR_DB = 100


class Spectrograms(NamedTuple):
    """One signal's short-time Fourier transforms, with Hann windows of 20 ms and 128 ms."""

    stft: Array  # (frame, 161), complex, from 20 ms windows
    power: Array  # (frame, 161), the squared magnitude of `stft`
    long_log_power: Array  # (frame, 1025), log10 power from 128 ms windows

    @classmethod
    def from_samples(cls, samples: Array) -> Self:
        """Transform the 16 kHz `samples`, whose full scale is 1."""
        stft = _compute_centered_stft(samples, 2 * WIDE_HOP, WIDE_HOP)
        long_power = compute_power(_compute_centered_stft(samples, LSD_WINDOW_SIZE, LSD_HOP_SIZE))
        return cls(stft, compute_power(stft), np.log10(np.maximum(long_power, POWER_FLOOR)))


def compute_envelope_error_db(reference: Spectrograms, estimate: Spectrograms) -> float:
    """Return the RMS level error of six 500 Hz bands from 4 to 7 kHz, averaged over active frames."""
    return _compute_band_error_db(reference, estimate, ENVELOPE_BAND_EDGES_HZ)


def compute_transition_error_db(reference: Spectrograms, estimate: Spectrograms) -> float:
    """Return the RMS level error of four 300 Hz bands from 3.1 to 4.3 kHz, averaged over active frames."""
    return _compute_band_error_db(reference, estimate, TRANSITION_BAND_EDGES_HZ)


def compute_hiss_db(reference: Spectrograms, estimate: Spectrograms) -> float:
    """Return the mean excess 4-8 kHz level of `estimate` in the quietest 10% of frames. A deficit counts as 0."""
    energy = reference.power.sum(axis=1)
    is_quiet = energy <= np.quantile(energy, QUIET_QUANTILE)
    excess_db = _compute_level_difference_db(reference, estimate, *HISS_BAND_HZ)[is_quiet]
    return float(excess_db.clip(min=0).mean())


def compute_passband_snr_db(reference: Spectrograms, estimate: Spectrograms) -> float:
    """Return the SNR from 400 to 2800 Hz, or NaN if `reference` is silent. A delay or a gain counts as noise."""
    low_hz, high_hz = PASSBAND_HZ
    bins = slice(low_hz // BIN_HZ, high_hz // BIN_HZ + 1)
    signal_energy = reference.power[:, bins].sum(dtype=float)
    error_energy = compute_power(estimate.stft[:, bins] - reference.stft[:, bins]).sum(dtype=float)
    if signal_energy == 0:
        return np.nan
    return float(-10 * np.log10(max(error_energy / signal_energy, 10 ** (-MAX_PASSBAND_SNR_DB / 10))))


def compute_fullband_lsd(reference: Spectrograms, estimate: Spectrograms) -> float:
    """Return the log-spectral distance in bels: the RMS over all bins, averaged over frames."""
    return float(_compute_frame_rms(estimate.long_log_power - reference.long_log_power).mean())


SCORES: dict[str, Callable[[Spectrograms, Spectrograms], float]] = {
    "lsd": compute_fullband_lsd,
    "envelope_db": compute_envelope_error_db,
    "join_db": compute_transition_error_db,
    "hiss_db": compute_hiss_db,
    "kept_db": compute_passband_snr_db,
}


def compute_scores(reference: Array, estimate: Array) -> dict[str, float]:
    """Compute all of `SCORES` from `reference` and `estimate`, which are 16 kHz samples of equal length."""
    spectrograms = Spectrograms.from_samples(reference), Spectrograms.from_samples(estimate)
    return {name: compute_score(*spectrograms) for name, compute_score in SCORES.items()}


def _compute_centered_stft(samples: Array, window_size: int, hop_size: int) -> Array:
    """Frame n is centered on sample n * `hop_size`, with reflection padding at both ends."""
    padded = np.pad(samples, window_size // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, window_size)[::hop_size]
    return compute_spectra(frames * make_hann_window(window_size))


def _compute_frame_rms(errors: Array) -> Array:
    return np.sqrt(np.square(errors).mean(axis=1))


def _compute_level_difference_db(reference: Spectrograms, estimate: Spectrograms, low_hz: int, high_hz: int) -> Array:
    """Return the ``(frame,)`` level of `estimate` minus that of `reference`, from `low_hz` to `high_hz`."""
    bins = slice(low_hz // BIN_HZ, high_hz // BIN_HZ)
    reference_db = 10 * np.log10(reference.power[:, bins].mean(axis=1) + POWER_FLOOR)
    estimate_db = 10 * np.log10(estimate.power[:, bins].mean(axis=1) + POWER_FLOOR)
    return estimate_db - reference_db


def _compute_band_error_db(reference: Spectrograms, estimate: Spectrograms, edges_hz: range) -> float:
    energy = reference.power.sum(axis=1)
    is_active = energy > energy.max() * 10 ** (-ACTIVE_RANGE_DB / 10)
    if not is_active.any():
        return np.nan
    errors_db = [_compute_level_difference_db(reference, estimate, *band) for band in pairwise(edges_hz)]
    return float(_compute_frame_rms(np.column_stack(errors_db))[is_active].mean())
