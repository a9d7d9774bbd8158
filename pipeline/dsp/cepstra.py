"""Mel-frequency cepstra of one 4 kHz band (section 4.2.2), and their inversion to a spectrum (section 5.2.3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from highband.pipeline.dsp.frames import BAND_BIN_COUNT, BAND_HZ, DB_PER_LOG_POWER
from highband.pipeline.typing import Array

INTERPOLATION_FACTOR = 25  # points of the high-resolution inverse DCT per mel filter
MAX_ABS_LOG_POWER = 80  # keeps the exponential of an outlying estimate within float32


def convert_hz_to_mel(frequencies_hz: Array | float) -> Array:
    """Return `frequencies_hz` in mels (Eq. 4.1)."""
    return 2595 * np.log10(1 + np.asarray(frequencies_hz) / 700)


def make_dct_matrix(coefficient_count: int, point_count: int) -> Array:
    """Return the ``(point_count, coefficient_count)`` DCT-II basis.

    With equal counts it is the orthonormal DCT of Eq. 4.2; with more points, the high-resolution inverse of Eq. 5.2.
    The scale factor depends on the coefficient, although Eqs. 5.1 and 5.2 print it as depending on the point.
    """
    indices = np.arange(coefficient_count)
    angles = (np.arange(point_count) + 0.5) * np.pi / point_count
    scale = np.sqrt(np.where(indices == 0, 1, 2) / coefficient_count)
    return np.cos(np.outer(angles, indices)) * scale


@dataclass(frozen=True)
class MelFilterbank:
    """`filter_count` triangular filters, equally spaced in mels from `low_hz` to ``low_hz + 4000``."""

    filter_count: int
    low_hz: float = 0

    @cached_property
    def weights(self) -> Array:
        """The ``(bin, filter)`` weights. Each filter is 1 at its centre."""
        distances = np.abs(self._bin_positions[:, None] - np.arange(self.filter_count))
        return np.maximum(1 - distances, 0).astype(np.float32)

    @property
    def db_per_cepstral_distance(self) -> float:
        """The factor from the Euclidean distance between cepstra to their log-spectral distortion in dB (Eq. 4.25)."""
        mel_fraction = 1 - convert_hz_to_mel(self.low_hz) / convert_hz_to_mel(self.low_hz + BAND_HZ)
        return float(DB_PER_LOG_POWER * np.sqrt(mel_fraction / (self.filter_count + 1)))

    def compute_cepstra(self, spectrum: Array) -> Array:
        """Return the ``(frame, filter_count)`` MFCCs of a ``(frame, 81)`` power or magnitude `spectrum` (Eq. 4.2)."""
        return np.log(spectrum @ self.weights) @ self._dct_matrix

    def invert_cepstra(self, cepstra: Array) -> Array:
        """Reconstruct smooth spectra by the high-resolution inverse DCT (Eq. 5.2).

        Parameters
        ----------
        cepstra : (frame, coefficient)
            At most `filter_count` coefficients, from c0 up. Missing ones are taken as zero.

        Returns
        -------
        (frame, 81) float32
            Powers or magnitudes, whichever `compute_cepstra` was given.
        """
        log_energies = cepstra.astype(np.float32) @ self._inverse_dct_matrix[: cepstra.shape[1]]
        return np.exp((log_energies - self._log_filter_areas).clip(-MAX_ABS_LOG_POWER, MAX_ABS_LOG_POWER))

    @cached_property
    def _bin_positions(self) -> Array:
        """Each bin's frequency as a fractional filter index: filter k is centred on k."""
        mels = convert_hz_to_mel(self.low_hz + np.linspace(0, BAND_HZ, BAND_BIN_COUNT))
        fractions = (mels - mels[0]) / (mels[-1] - mels[0])
        return fractions * (self.filter_count + 1) - 1

    @cached_property
    def _dct_matrix(self) -> Array:
        return make_dct_matrix(self.filter_count, self.filter_count).astype(np.float32)

    @cached_property
    def _inverse_dct_matrix(self) -> Array:
        """The ``(coefficient, bin)`` map from cepstra to the log energy of a filter centred on each bin."""
        point_count = self.filter_count * INTERPOLATION_FACTOR
        positions = (np.arange(point_count) + 0.5) / INTERPOLATION_FACTOR - 0.5
        basis = make_dct_matrix(self.filter_count, point_count)
        return np.array([np.interp(self._bin_positions, positions, cosine) for cosine in basis.T], np.float32)

    @cached_property
    def _log_filter_areas(self) -> Array:
        """The log of the summed weights of a filter centred on each bin, which converts energy to density."""
        log_areas = np.log(self.weights.sum(axis=0))
        return np.interp(self._bin_positions, range(self.filter_count), log_areas).astype(np.float32)
