"""The dual-mode system with line spectral frequencies and log energy (chapter 3)."""

import numpy as np

from highband.pipeline.dsp import lpc
from highband.pipeline.frontends.dual_mode import ENERGY_COLUMN, MEAN_POWER_WEIGHTS, DualModeFrontEnd
from highband.pipeline.typing import Array

MAX_LOG_ENERGY = 40  # keeps the exponential of an outlying estimate finite


class LsfFrontEnd(DualModeFrontEnd, frozen=True, tag="lsf"):
    """A band's n features are the natural log of its mean power, and the LSFs, in radians, of order n - 1."""

    def get_feature_names(self, count: int) -> list[str]:
        """Return `count` names: ``log_energy``, ``lsf_1``, ``lsf_2`` and so on."""
        return ["log_energy", *(f"lsf_{index}" for index in range(1, count))]

    def compute_narrowband_features(self, power: Array) -> Array:
        """Return the ``(frame, narrow)`` features of the ``(frame, 81)`` `power` spectra from 0 to 4 kHz."""
        return _compute_features(power, order=self.narrow - 1)

    def compute_highband_features(self, power: Array) -> Array:
        """Return the ``(frame, high)`` features of the ``(frame, 81)`` `power` spectra from 4 to 8 kHz."""
        return _compute_features(power, order=self.high - 1)

    def convert_to_lpc(self, shape_features: Array) -> Array:
        """Return the ``(frame, high)`` coefficients of stable LP models with the LSFs in `shape_features`."""
        return lpc.convert_from_lsf(shape_features.astype(np.float64))

    def compute_mean_power(self, features: Array) -> Array:
        """Return the ``(frame,)`` mean power of the spectra that have the ``(frame, high)`` highband `features`."""
        return np.exp(np.minimum(features[:, ENERGY_COLUMN], MAX_LOG_ENERGY))


def _compute_features(power: Array, order: int) -> Array:
    log_energy = np.log(power @ MEAN_POWER_WEIGHTS)
    coefficients = lpc.fit_coefficients(power, order, expand_bandwidth=True)
    return np.column_stack([log_energy, lpc.convert_to_lsf(coefficients)])
