"""Synthesis of 16 kHz frames from synthesis parameters, for NumPy and JAX arrays.

A synthesis parameter is the natural logarithm of an amplitude factor at one frequency. *Gains* multiply the received
spectrum at its two band edges. *Levels* multiply an excitation, relative to the frame's amplitude. The band from 400
to 2400 Hz is not modified. A network with a noise excitation has a second curve of levels for it, and a *gate* that
scales every change to the input.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.fast_ops import apply_matrix, make_scalar
from highband.pipeline.dsp.filterbanks import make_interpolation_matrix
from highband.pipeline.dsp.frames import BAND_BIN_COUNT, WIDE_BIN_COUNT, WIDE_HOP
from highband.pipeline.dsp.windows import make_hann_window, make_synthesis_window
from highband.pipeline.models.network.analysis import MAGNITUDE_FLOOR, FrameAnalysis
from highband.pipeline.network_config import NetworkConfig
from highband.pipeline.typing import Array


class ParameterCurve(NamedTuple):
    """Synthesis parameters whose amplitude factors are interpolated linearly over frequency.

    Attributes
    ----------
    name
        The prefix of the parameters' stored names.
    knots_hz
        The frequency of each parameter.
    support_hz
        The frequencies, below and above the knots, at which the curve's effect has faded to none.
    initial_value
        The parameters' bias before training.
    max_value, min_value
        The bounds to which the parameters are clipped.
    """

    name: str
    knots_hz: tuple[int, ...]
    support_hz: tuple[int, int]
    initial_value: float
    max_value: float
    min_value: float = -np.inf


_LOW_KNOTS_HZ = tuple(range(50, 400, 50))
_EDGE_KNOTS_HZ = (2600, 2800, 3000, 3150, *range(3300, 4001, 100))
# The loss ignores frequencies from 7.4 kHz up. There, the last of HIGH_LEVELS is constant to within 1 dB.
_HIGH_KNOTS_HZ = (*range(2600, 4601, 200), *range(4900, 7301, 300))
# The received signal is attenuated by at most 6 dB, even where denoising would lower the loss.
_MIN_LOG_GAIN = math.log(0.5)
LOW_GAINS = ParameterCurve("low_gain", _LOW_KNOTS_HZ, (0, 400), initial_value=0, max_value=3.5, min_value=_MIN_LOG_GAIN)
EDGE_GAINS = ParameterCurve(
    "edge_gain", _EDGE_KNOTS_HZ, (2400, 4050), initial_value=0, max_value=3.5, min_value=_MIN_LOG_GAIN
)
LOW_LEVELS = ParameterCurve("low_level", _LOW_KNOTS_HZ, (0, 400), initial_value=-3, max_value=4)
HIGH_LEVELS = ParameterCurve("high_level", _HIGH_KNOTS_HZ, (2400, 16_000), initial_value=-3.5, max_value=5.5)
# With noise, both excitations roll off above the last knot, as after a recorder's anti-aliasing filter.
TAPERED_HIGH_LEVELS = HIGH_LEVELS._replace(support_hz=(2400, 8300))
NOISE_LEVELS = TAPERED_HIGH_LEVELS._replace(name="noise_level")
# The log odds of the fraction by which all changes are applied. Leaving a tone clean would otherwise need gains that
# are flat to within 1%.
GATE = ParameterCurve("gate", (0,), (0, 0), initial_value=2, max_value=10)

_GAIN_COUNT = len(LOW_GAINS.knots_hz) + len(EDGE_GAINS.knots_hz)
_NOISE_START = _GAIN_COUNT + len(LOW_LEVELS.knots_hz) + len(HIGH_LEVELS.knots_hz)
_ONE = make_scalar(1)

_ANALYSIS_WINDOW = make_hann_window(2 * WIDE_HOP)
_SYNTHESIS_WINDOW = make_synthesis_window(_ANALYSIS_WINDOW)
COMBINED_WINDOW = _ANALYSIS_WINDOW * _SYNTHESIS_WINDOW  # it overlap-adds to one
_SCALED_WINDOW = _SYNTHESIS_WINDOW * (2 * WIDE_HOP)  # the analysis divides spectra by the frame size
# At 16 kHz, the 4 kHz bin gains a mirror image, and so counts twice.
_UNITY_GAINS = np.r_[np.ones(BAND_BIN_COUNT - 1), 0.5].astype(np.float32)


def get_curves(config: NetworkConfig) -> tuple[ParameterCurve, ...]:
    """Return the curves that a network with `config` estimates, in the order of its outputs."""
    if config.has_noise_excitation:
        return LOW_GAINS, EDGE_GAINS, LOW_LEVELS, TAPERED_HIGH_LEVELS, NOISE_LEVELS, GATE
    return LOW_GAINS, EDGE_GAINS, LOW_LEVELS, HIGH_LEVELS


def list_parameter_names(config: NetworkConfig) -> list[str]:
    """Return the stored name of each synthesis parameter of a network with `config`."""
    return [f"{curve.name}_{knot_hz}" for curve in get_curves(config) for knot_hz in curve.knots_hz]


def list_parameter_values(config: NetworkConfig, field_name: str) -> Array:
    """Return the `ParameterCurve` field `field_name` for each synthesis parameter of a network with `config`."""
    return np.array([getattr(curve, field_name) for curve in get_curves(config) for _ in curve.knots_hz], np.float32)


@cache
def _make_curve_matrix(curve: ParameterCurve, bin_count: int) -> Array:
    """Return the ``(knot, bin_count)`` interpolation weights of `curve`."""
    low_hz, high_hz = curve.support_hz
    return make_interpolation_matrix((low_hz, *curve.knots_hz, high_hz), bin_count)[1:-1]


class NetworkSynthesiser:
    """Applies synthesis parameters to analysed frames. It has no state.

    Parameters
    ----------
    config
        Selects the curves.
    strength
        From 0 to 1 it scales every change to the input. Above 1 it scales only the levels above 2400 Hz, by 6 dB at 2.
    """

    def __init__(self, config: NetworkConfig, strength: float = 1.0) -> None:
        scale = min(strength, 1.0)
        curves = get_curves(config)
        gain_matrices = [_make_curve_matrix(curve, BAND_BIN_COUNT) for curve in curves[:2]]
        low_matrix, high_matrix = (_make_curve_matrix(curve, WIDE_BIN_COUNT) for curve in curves[2:4])
        self._has_noise = config.has_noise_excitation
        self._min_parameters = list_parameter_values(config, "min_value")
        self._max_parameters = list_parameter_values(config, "max_value")
        self._to_gains = scale * np.vstack(gain_matrices) * _UNITY_GAINS
        self._to_high_levels = strength * high_matrix
        self._to_levels = np.vstack([scale * low_matrix, self._to_high_levels])

    def __call__(self, analysis: FrameAnalysis, synthesis_parameters: Array, noise: Array | None) -> Array:
        """Synthesize the first ``len(synthesis_parameters)`` frames of `analysis`.

        Parameters
        ----------
        analysis
            Any further frames, such as the lookahead frame, are ignored.
        synthesis_parameters : (frame, channel, parameter)
            In the order of `list_parameter_names`.
        noise : (frame, channel or 1, 161) complex64
            Consecutive rows of `make_noise_spectra`. It is used only if the network has a noise excitation.

        Returns
        -------
        (frame, channel, 320)
            16 kHz frames under `COMBINED_WINDOW`, ready for overlap-add.
        """
        frame_count = len(synthesis_parameters)
        xp = synthesis_parameters.__array_namespace__()
        factors = xp.exp(xp.minimum(xp.maximum(synthesis_parameters, self._min_parameters), self._max_parameters))
        gain_changes = factors[..., :_GAIN_COUNT] - _ONE
        amplitude = analysis.amplitude[:frame_count]
        if self._has_noise:
            gate = factors[..., -1:] / (factors[..., -1:] + _ONE)
            gain_changes *= gate
            amplitude = (amplitude - MAGNITUDE_FLOOR) * gate  # so that digital silence gets no noise
        gains = apply_matrix(gain_changes, self._to_gains)
        gains += _UNITY_GAINS
        envelope = apply_matrix(factors[..., _GAIN_COUNT:_NOISE_START] * amplitude, self._to_levels)

        generated = analysis.excitation[:frame_count] * envelope
        if self._has_noise:
            generated += noise * apply_matrix(factors[..., _NOISE_START:-1] * amplitude, self._to_high_levels)
        narrowband = analysis.spectrum[:frame_count] * gains
        narrowband += generated[..., :BAND_BIN_COUNT]
        bin_1 = narrowband[..., 1:2] + analysis.dc_leakage[:frame_count]
        bin_ranges = [narrowband[..., :1], bin_1, narrowband[..., 2:], generated[..., BAND_BIN_COUNT:]]
        windowed_frames = xp.fft.irfft(xp.concatenate(bin_ranges, axis=-1))
        windowed_frames *= _SCALED_WINDOW
        return windowed_frames
