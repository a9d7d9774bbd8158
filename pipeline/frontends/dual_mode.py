"""The dual-mode system of section 3.2: it equalizes the bands that G.712 attenuates, and estimates the highband.

Subclasses define the parameterization of a spectral envelope. Each band's features begin with its energy term.

There are two departures from the thesis, neither of which changes a model. The highband's LP model is fitted to the
upper half of the wideband spectrum (selective linear prediction), not to a decimated signal. And the synthesis filter
is applied in the STFT domain, so frames overlap and no filter state has to be interpolated.
"""

import copy
from functools import cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from highband.pipeline.dsp import filters, lpc
from highband.pipeline.dsp.fast_ops import clamp
from highband.pipeline.dsp.filters import FirFilterbank, MagnitudeResponse, design_filter, split_polyphase
from highband.pipeline.dsp.frames import (
    BAND_BIN_COUNT,
    BAND_HZ,
    NARROW_HOP,
    WIDE_BIN_COUNT,
    WIDE_HOP,
    Framer,
    OverlapAdd,
    compute_power,
    compute_spectra,
    frames,
)
from highband.pipeline.dsp.noise import NoiseGenerator
from highband.pipeline.dsp.windows import make_modified_hann_window
from highband.pipeline.frontends.base import Column, FrontEnd
from highband.pipeline.settings import PositiveInt
from highband.pipeline.typing import Array

# Section 3.2.3. The midband equalizer includes the interpolation filter of section 3.2.1.
MIDBAND_EQUALIZER: MagnitudeResponse = ((3400, 0), (3600, 3), (3800, 10), (3950, 10), (4000, 0), (4001, -120))
LOWBAND_EQUALIZER: MagnitudeResponse = ((0, -10), (50, 0), (100, 10), (200, 2), (300, 0))
MODULATOR_HIGHPASS: MagnitudeResponse = ((2999, -120), (3000, 0))  # selects 3-4 kHz for the excitation (section 3.2.4)

MIN_FEATURE_COUNT = 2  # per band
MAX_FEATURE_COUNT = 20
HIGHBAND_LPC_ORDER = 6
POWER_FLOOR = np.float32(1e-9)  # per bin: a tenth of 16-bit quantization noise
MEAN_POWER_WEIGHTS = lpc.BIN_WEIGHTS.astype(np.float32)  # `power @ MEAN_POWER_WEIGHTS` is a band's mean power
MIN_GAIN = 0.01
MAX_GAIN = 300
MAX_LOG_GAIN = 20  # keeps the exponential of an outlying estimate finite

WIDE_WINDOW = make_modified_hann_window(2 * WIDE_HOP)
NARROW_WINDOW = 2 * make_modified_hann_window(2 * NARROW_HOP)  # doubled, so that 8 and 16 kHz spectra have one scale
SQRT_WINDOW = np.sqrt(WIDE_WINDOW)  # applied to the excitation twice: before the FFT and after the inverse FFT
WINDOW_ENERGY_RATIO = np.float32(0.75)  # of WIDE_WINDOW to SQRT_WINDOW

HIGHBAND_BINS = slice(-BAND_BIN_COUNT, None)  # 4 to 8 kHz, in a wideband spectrum
ENERGY_COLUMN = 0  # of a band's features; in the targets, this column is the gain
SHAPE_COLUMNS = slice(1, None)


class DualModeAnalysis(NamedTuple):
    """The synthesiser's input for each frame.

    Attributes
    ----------
    equalized : (frame, 320)
        The equalized narrowband at 16 kHz, without a window. From a training analyser, the shape is ``(frame, 0)``.
    excitation : (frame, 81) complex64
        The spectrum of the highband excitation, from 4 to 8 kHz.
    """

    equalized: Array
    excitation: Array


class SynthesizedHighband(NamedTuple):
    """The output of LP synthesis for each frame.

    Attributes
    ----------
    spectrum : (frame, 81) complex64
        From 4 to 8 kHz.
    lpc_coefficients : (frame, 1 + order)
    mean_power : (frame,)
        The mean over bins, on the scale of `compute_highband_power`.
    """

    spectrum: Array
    lpc_coefficients: Array
    mean_power: Array


def compute_highband_power(wideband: Array) -> Array:
    """Return the ``(frame, 81)`` power spectrogram, from 4 to 8 kHz, of the 16 kHz signal `wideband`."""
    spectrum = compute_spectra(frames(wideband, WIDE_HOP) * WIDE_WINDOW)
    return compute_power(spectrum[:, HIGHBAND_BINS]) + POWER_FLOOR


class DualModeFrontEnd(FrontEnd, frozen=True):
    """The base of the thesis's front ends.

    Attributes
    ----------
    narrow, high
        The number of static features of the narrowband and of the highband, including the energy term.
    gain
        The target for the highband's energy: the excitation gain of Eq. 3.3 (``ratio``), its natural logarithm
        (``log_ratio``), or the highband's own energy term, as in chapter 4 (``log_energy``).
    """

    narrow: PositiveInt = 10
    high: PositiveInt = 7
    gain: Literal["ratio", "log_ratio", "log_energy"] = "ratio"

    latency: ClassVar[int] = 128  # half the length of the equalizers

    def __post_init__(self) -> None:
        for key, count in (("narrow", self.narrow), ("high", self.high)):
            if not MIN_FEATURE_COUNT <= count <= MAX_FEATURE_COUNT:
                raise ValueError(f"`{key}` must be from {MIN_FEATURE_COUNT} to {MAX_FEATURE_COUNT}, got {count}")

    def get_feature_names(self, count: int) -> list[str]:
        """Return the names of a band's first `count` features."""
        raise NotImplementedError

    def compute_narrowband_features(self, power: Array) -> Array:
        """Return the ``(frame, narrow)`` features of the ``(frame, 81)`` `power` spectra from 0 to 4 kHz."""
        raise NotImplementedError

    def compute_highband_features(self, power: Array) -> Array:
        """Return the ``(frame, high)`` features of the ``(frame, 81)`` `power` spectra from 4 to 8 kHz."""
        raise NotImplementedError

    def convert_to_lpc(self, shape_features: Array) -> Array:
        """Return ``(frame, 1 + order)`` LP coefficients for the highband's ``(frame, high - 1)`` `shape_features`."""
        raise NotImplementedError

    def compute_mean_power(self, features: Array) -> Array:
        """Return the ``(frame,)`` mean power of the spectra that have the ``(frame, high)`` highband `features`."""
        raise NotImplementedError

    @property
    def feature_columns(self) -> tuple[Column, ...]:
        """The narrowband's energy term and shape."""
        return tuple(Column(name, 0, BAND_HZ) for name in self.get_feature_names(self.narrow))

    @property
    def target_columns(self) -> tuple[Column, ...]:
        """The gain, the highband's shape, and its energy term, which no head estimates but chapter 4 measures."""
        energy_name, *shape_names = self.get_feature_names(self.high)
        return tuple(Column(name, BAND_HZ, 2 * BAND_HZ) for name in ["gain", *shape_names, energy_name])

    @property
    def column_counts(self) -> tuple[int, int]:
        """The number of features and the number of targets, without the cost of building their names."""
        return self.narrow, self.high + 1

    @property
    def frame_feature_count(self) -> int:
        """The number of features: none is a long-term average."""
        return self.narrow

    @property
    def heads(self) -> dict[str, range]:
        """The columns of the gain and of the shape, which have one mixture each (section 3.2.6)."""
        return {"gain": range(1), "shape": range(1, self.high)}

    def analyser(self) -> DualModeAnalyser:
        """Create an analyser for a new stream."""
        return DualModeAnalyser(self)

    def create_training_analyser(self) -> DualModeAnalyser:
        """Create an analyser that does not compute `DualModeAnalysis.equalized`."""
        return DualModeAnalyser(self, for_synthesis=False)

    def synthesiser(self, strength: float) -> DualModeSynthesiser:
        """Create a synthesiser whose highband has `strength` times the estimated amplitude."""
        return DualModeSynthesiser(self, strength)

    def targets(self, wideband: Array, analysis: DualModeAnalysis) -> Array:
        """Return the ``(frame, high + 1)`` values of `target_columns` for the 16 kHz utterance `wideband`."""
        power = compute_highband_power(wideband)[: len(analysis.excitation)]
        features = self.compute_highband_features(power)
        energy_term = features[:, ENERGY_COLUMN]
        shape_features = features[:, SHAPE_COLUMNS]
        if self.gain == "log_energy":
            gain = energy_term
        else:
            inverse_response = lpc.compute_inverse_response(self.convert_to_lpc(shape_features))
            unit_gain_power = _compute_unit_gain_power(analysis.excitation, inverse_response)
            ratio = clamp(np.sqrt(power @ MEAN_POWER_WEIGHTS / unit_gain_power), MIN_GAIN, MAX_GAIN)  # Eq. 3.3
            gain = ratio if self.gain == "ratio" else np.log(ratio)
        return np.column_stack([gain, shape_features, energy_term]).astype(np.float32)

    def synthesize_highband(self, analysis: DualModeAnalysis, estimates: Array) -> SynthesizedHighband:
        """Filter the excitation in `analysis` by gain / A(z), both from the ``(frame, target)`` `estimates`."""
        features = estimates[:, : self.high]
        lpc_coefficients = self.convert_to_lpc(features[:, SHAPE_COLUMNS])
        inverse_response = lpc.compute_inverse_response(lpc_coefficients)
        unit_gain_power = _compute_unit_gain_power(analysis.excitation, inverse_response)
        if self.gain == "log_energy":
            gain = np.sqrt(self.compute_mean_power(features) / unit_gain_power)
        elif self.gain == "log_ratio":
            gain = np.exp(np.minimum(features[:, ENERGY_COLUMN], MAX_LOG_GAIN))
        else:
            gain = features[:, ENERGY_COLUMN]
        gain = clamp(gain, MIN_GAIN, MAX_GAIN).astype(np.float32)
        spectrum = analysis.excitation / inverse_response * gain[:, None]
        return SynthesizedHighband(spectrum, lpc_coefficients, unit_gain_power * gain**2)

    def compute_envelopes(self, analysis: DualModeAnalysis, estimates: Array) -> Array:
        """Compute the LP envelopes of the estimated highband, which the distortions of section 3.4.1 compare.

        Parameters
        ----------
        analysis
            Of the same frames as `estimates`.
        estimates : (frame, target)

        Returns
        -------
        (frame, 81)
            Power from 4 to 8 kHz.
        """
        highband = self.synthesize_highband(analysis, estimates)
        return lpc.compute_envelope(highband.lpc_coefficients, highband.mean_power)


def _compute_unit_gain_power(excitation: Array, inverse_response: Array) -> Array:
    """Return the ``(frame,)`` mean power of ``excitation / inverse_response``: the denominator of Eq. 3.3."""
    power = compute_power(excitation) / compute_power(inverse_response)
    return WINDOW_ENERGY_RATIO * (power @ MEAN_POWER_WEIGHTS) + POWER_FLOOR


@cache
def _build_filterbank(for_synthesis: bool) -> FirFilterbank:
    """Return 8 kHz filters for the features, the modulator's two phases and, if `for_synthesis`, the output's two."""
    feature_taps, _ = split_polyphase(design_filter(MIDBAND_EQUALIZER))
    modulator_taps = split_polyphase(design_filter(MIDBAND_EQUALIZER, MODULATOR_HIGHPASS))
    output_taps = split_polyphase(design_filter(MIDBAND_EQUALIZER, LOWBAND_EQUALIZER)) if for_synthesis else ()
    return FirFilterbank(feature_taps, *modulator_taps, *output_taps)


class DualModeAnalyser:
    """Equalizes one stream, and computes its features and its highband excitation. See `base.Analyser`."""

    def __init__(self, front_end: DualModeFrontEnd, *, for_synthesis: bool = True) -> None:
        self._front_end = front_end
        self._filterbank = copy.copy(_build_filterbank(for_synthesis))  # shares the responses, but not the state
        self._feature_framer = Framer(NARROW_HOP)
        self._output_framer = Framer(WIDE_HOP)
        self._excitation_framer = Framer(WIDE_HOP)
        self._noise_generator = NoiseGenerator()

    def __call__(self, narrowband: Array) -> tuple[Array, DualModeAnalysis]:
        """Return the ``(frame, feature)`` features and the analysis of the frames that `narrowband` completes."""
        feature_signal, modulator_even, modulator_odd, *output_phases = self._filterbank(narrowband)
        excitation = self._generate_excitation(filters.interleave_phases(modulator_even, modulator_odd))
        if output_phases:
            equalized = self._output_framer(filters.interleave_phases(*output_phases))
        else:
            equalized = np.empty((len(excitation), 0))
        return self._compute_features(feature_signal), DualModeAnalysis(equalized, excitation)

    def _compute_features(self, samples: Array) -> Array:
        power = compute_power(compute_spectra(self._feature_framer(samples) * NARROW_WINDOW)) + POWER_FLOOR
        return self._front_end.compute_narrowband_features(power).astype(np.float32)

    def _generate_excitation(self, modulator: Array) -> Array:
        """Return highband spectra of Gaussian noise times the envelope of `modulator` (EBP-MGN, section 3.2.4)."""
        modulated = self._excitation_framer(np.abs(modulator) * self._noise_generator(len(modulator)))
        return compute_spectra(modulated * SQRT_WINDOW)[:, HIGHBAND_BINS]


class DualModeSynthesiser:
    """Adds the estimated highband to one stream's equalized narrowband. See `base.Synthesiser`."""

    def __init__(self, front_end: DualModeFrontEnd, strength: float) -> None:
        self._front_end = front_end
        self._highband_window = SQRT_WINDOW * np.float32(strength)
        self._overlap_add = OverlapAdd(WIDE_WINDOW)

    def __call__(self, analysis: DualModeAnalysis, estimates: Array, standard_deviations: Array) -> Array:
        """Return the 16 kHz samples that these frames complete. The thesis does not use `standard_deviations`."""
        spectrum = np.zeros((len(estimates), WIDE_BIN_COUNT), np.complex64)
        spectrum[:, HIGHBAND_BINS] = self._front_end.synthesize_highband(analysis, estimates).spectrum
        highband = np.fft.irfft(spectrum) * self._highband_window
        return self._overlap_add(highband + analysis.equalized * WIDE_WINDOW)
