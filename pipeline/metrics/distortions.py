"""Distortions between all-pole highband spectra (section 3.4).

Each function takes the `reference` and `estimate` power spectra, of shape ``(frame, bin)`` over 4-8 kHz, and integrates
from 4 kHz to `max_hz`.
"""

import numpy as np

from highband.pipeline.dsp import lpc
from highband.pipeline.dsp.frames import BAND_BIN_COUNT, BAND_HZ, DB_PER_LOG_POWER, WIDE_RATE
from highband.pipeline.frontends.dual_mode import HIGHBAND_LPC_ORDER, MEAN_POWER_WEIGHTS, compute_highband_power
from highband.pipeline.typing import Array

NYQUIST_HZ = WIDE_RATE // 2
BIN_FREQUENCIES_HZ = np.linspace(BAND_HZ, NYQUIST_HZ, BAND_BIN_COUNT)


def compute_lp_envelopes(wideband: Array) -> Array:
    """Return the ``(frame, bin)`` all-pole power spectra of the highband of the 16 kHz samples `wideband`."""
    power = compute_highband_power(wideband)
    return lpc.compute_envelope(lpc.fit_coefficients(power, HIGHBAND_LPC_ORDER), power @ MEAN_POWER_WEIGHTS)


def compute_lsd(reference: Array, estimate: Array, max_hz: int = NYQUIST_HZ) -> Array:
    """Return each frame's log-spectral distortion in dB (Eq. 3.21): 0.707 times the RMS difference over 4-8 kHz."""
    return DB_PER_LOG_POWER * np.sqrt(_integrate_band(np.square(np.log(reference / estimate)), max_hz))


def compute_cosh(reference: Array, estimate: Array, max_hz: int = NYQUIST_HZ) -> Array:
    """Return each frame's COSH distortion: Eq. 3.24, symmetrized. Eq. 3.26 as printed omits the logarithm."""
    return _integrate_band(np.cosh(np.log(reference / estimate)) - 1, max_hz)


def compute_itakura(reference: Array, estimate: Array, max_hz: int = NYQUIST_HZ) -> Array:
    """Return each frame's symmetrized Itakura distortion (Eq. 3.28), which is gain-optimized by Eq. 3.27."""
    ratio = reference / estimate
    return np.log(_average_band(ratio, max_hz) * _average_band(1 / ratio, max_hz)) / 2


def compute_mean_distortions(reference: Array, estimate: Array, max_hz: int = NYQUIST_HZ) -> dict[str, float]:
    """Average each distortion over frames, with LSD as both a mean (``lsd_mrs``, Eq. 3.22) and an RMS (Eq. 3.23)."""
    frame_lsd = compute_lsd(reference, estimate, max_hz)
    return {
        "lsd_mrs": float(frame_lsd.mean()),
        "lsd_rms": float(np.sqrt(np.square(frame_lsd).mean())),
        "cosh": float(compute_cosh(reference, estimate, max_hz).mean()),
        "itakura": float(compute_itakura(reference, estimate, max_hz).mean()),
    }


def _average_band(values: Array, max_hz: int) -> Array:
    interval_count = (BAND_BIN_COUNT - 1) * (max_hz - BAND_HZ) // BAND_HZ
    return np.trapezoid(values[:, : interval_count + 1], axis=1) / interval_count


def _integrate_band(values: Array, max_hz: int) -> Array:
    """Integrate `values` over the highband, but normalize by the full 8 kHz, as the thesis's equations do."""
    return _average_band(values, max_hz) * (max_hz - BAND_HZ) / NYQUIST_HZ
