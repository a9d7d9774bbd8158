"""The dual-mode system with mel-frequency cepstral coefficients (section 5.2)."""

from functools import cache

import numpy as np

from highband.pipeline.dsp import lpc
from highband.pipeline.dsp.cepstra import MelFilterbank
from highband.pipeline.dsp.frames import BAND_BIN_COUNT, BAND_HZ, WIDE_RATE
from highband.pipeline.frontends.dual_mode import HIGHBAND_LPC_ORDER, MEAN_POWER_WEIGHTS, DualModeFrontEnd
from highband.pipeline.settings import PositiveInt, UnitInterval
from highband.pipeline.typing import Array

MAX_FILTER_COUNT = 30

_get_filterbank = cache(MelFilterbank)


class MfccFrontEnd(DualModeFrontEnd, frozen=True, tag="mfcc"):
    """A band's n features are its MFCCs c0, the energy term, to c(n - 1).

    Attributes
    ----------
    narrow_filters, high_filters
        The number of mel filters in each band.
    pre_emphasis
        The coefficient a of the filter ``1 - a / z`` at 16 kHz. The conference paper uses one; the thesis does not.
    magnitude
        Whether the mel filters sum magnitudes, as in the conference paper, and not powers.
    """

    narrow_filters: PositiveInt = 15
    high_filters: PositiveInt = 7
    pre_emphasis: UnitInterval = 0
    magnitude: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("narrow", "high"):
            minimum, count = getattr(self, key), getattr(self, f"{key}_filters")
            if not minimum <= count <= MAX_FILTER_COUNT:
                raise ValueError(f"`{key}_filters` must be from `{key}` ({minimum}) to {MAX_FILTER_COUNT}, got {count}")

    @property
    def highband_filterbank(self) -> MelFilterbank:
        """The mel filters from 4 to 8 kHz."""
        return _get_filterbank(self.high_filters, BAND_HZ)

    def get_feature_names(self, count: int) -> list[str]:
        """Return `count` names: ``mfcc_0``, ``mfcc_1`` and so on."""
        return [f"mfcc_{index}" for index in range(count)]

    def compute_narrowband_features(self, power: Array) -> Array:
        """Return the ``(frame, narrow)`` MFCCs of the ``(frame, 81)`` `power` spectra from 0 to 4 kHz (Eq. 4.2)."""
        return self._compute_cepstra(power, _get_filterbank(self.narrow_filters))[:, : self.narrow]

    def compute_highband_features(self, power: Array) -> Array:
        """Return the ``(frame, high)`` MFCCs of the ``(frame, 81)`` `power` spectra from 4 to 8 kHz (Eq. 4.2)."""
        return self._compute_cepstra(power, self.highband_filterbank)[:, : self.high]

    def convert_to_lpc(self, shape_features: Array) -> Array:
        """Fit ``(frame, 7)`` LP coefficients to the spectra of `shape_features`, MFCCs from c1 up (section 5.2.3)."""
        cepstra = np.column_stack([np.zeros(len(shape_features)), shape_features])
        return lpc.fit_coefficients(self._reconstruct_highband_power(cepstra), HIGHBAND_LPC_ORDER)

    def compute_mean_power(self, features: Array) -> Array:
        """Return the ``(frame,)`` mean power of the spectra that have the ``(frame, high)`` highband `features`."""
        return self._reconstruct_highband_power(features) @ MEAN_POWER_WEIGHTS

    def _compute_cepstra(self, power: Array, filterbank: MelFilterbank) -> Array:
        emphasized = power * _compute_pre_emphasis_response(self.pre_emphasis, filterbank.low_hz)
        return filterbank.compute_cepstra(np.sqrt(emphasized) if self.magnitude else emphasized)

    def _reconstruct_highband_power(self, cepstra: Array) -> Array:
        """Invert `compute_highband_features`: return smooth ``(frame, 81)`` power spectra for `cepstra`."""
        spectrum = self.highband_filterbank.invert_cepstra(cepstra)
        emphasized = np.square(spectrum, dtype=np.float64) if self.magnitude else spectrum
        return emphasized / _compute_pre_emphasis_response(self.pre_emphasis, BAND_HZ)


@cache
def _compute_pre_emphasis_response(coefficient: float, low_hz: float) -> Array:
    """Return the power response of ``1 - coefficient / z`` at 16 kHz, in the 81 bins from `low_hz` up."""
    frequencies_hz = low_hz + np.linspace(0, BAND_HZ, BAND_BIN_COUNT)
    response = 1 + coefficient**2 - 2 * coefficient * np.cos(2 * np.pi * frequencies_hz / WIDE_RATE)
    return response.astype(np.float32)
