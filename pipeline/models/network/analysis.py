"""Analysis of 8 kHz frames: features for the network, and the spectrum and the excitation for the synthesiser.

Every feature is a log power ratio, so the recording's level cancels.
"""

from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.excitation import regenerate_harmonics, replicate_band
from highband.pipeline.dsp.fast_ops import make_scalar
from highband.pipeline.dsp.filterbanks import make_averaging_matrix, make_band_averaging_matrix, select_bins
from highband.pipeline.dsp.frames import BAND_BIN_COUNT, NARROW_HOP, SUBFRAME_EDGES, WIDE_BIN_COUNT
from highband.pipeline.dsp.windows import make_hann_window
from highband.pipeline.typing import Array

FRAME_SIZE = 2 * NARROW_HOP  # samples
WINDOW = make_hann_window(FRAME_SIZE)
POWER_FLOOR = make_scalar(1e-24)  # the power assigned to digital silence, far below that of any recording
MAGNITUDE_FLOOR = make_scalar(np.sqrt(POWER_FLOOR).item())
RELATIVE_POWER_FLOOR = make_scalar(10**-6.5)  # limits the features to 65 dB below the frame's power
DC_LEAKAGE_RATIO = np.array(-0.5, np.complex64)  # of the Hann window's spectrum in bin 1 to that in bin 0

PASSBAND_EDGES_HZ = (300, 3400)
BAND_EDGES_HZ = (300, 600, 1000, 1400, 1800, 2200, 2500, 2800, 3100, 3400, 3600, 3800, 4050)
LOW_BINS = select_bins(0, 400)  # of the regenerated harmonics
SOURCE_BINS = select_bins(1000, 2400)  # passed by every telephone channel, and replicated from 2400 Hz up
REPLICATION_STOP_BIN = WIDE_BIN_COUNT - 1  # after exactly four copies

_TO_FRAME_POWER = make_band_averaging_matrix(PASSBAND_EDGES_HZ, BAND_BIN_COUNT)
_TO_FRAME_POWER += make_averaging_matrix([1, BAND_BIN_COUNT], BAND_BIN_COUNT) / 100  # non-zero for out-of-band hum too
_TO_BANDS = make_band_averaging_matrix(BAND_EDGES_HZ, BAND_BIN_COUNT)
# Scaled like the power of a bin.
_TO_SUBFRAMES = make_averaging_matrix(SUBFRAME_EDGES, FRAME_SIZE - 1) * np.square(WINDOW).sum() / FRAME_SIZE**2
# For interleaved real and imaginary parts.
_TO_HARMONIC_POWER = make_band_averaging_matrix((100, 400), LOW_BINS.stop).repeat(2, axis=0)

FEATURE_COUNT = BAND_BIN_COUNT - 1 + _TO_BANDS.shape[1] + _TO_SUBFRAMES.shape[1]


class FrameAnalysis(NamedTuple):
    """The inputs of the network and of the synthesiser.

    Attributes
    ----------
    features : (frame, channel, FEATURE_COUNT)
        Natural logarithms of powers relative to ``amplitude**2``: of 80 bins, of 12 bands, and of the first difference
        in 4 subframes, which locate an onset within the frame.
    amplitude : (frame, channel, 1)
        The RMS magnitude of `spectrum` from 300 to 3400 Hz.
    spectrum : (frame, channel, 81) complex64
        The DFT of the windowed frame, divided by `FRAME_SIZE`, without `dc_leakage`.
    dc_leakage : (frame, channel, 1) complex64
        The leakage of a DC offset into bin 1. It bypasses the gains, which would turn it into a buzz.
    excitation : (frame, channel, 161) complex64
        At unit mean power: regenerated harmonics below 400 Hz, and copies of `SOURCE_BINS` above 2400 Hz.
    """

    features: Array
    amplitude: Array
    spectrum: Array
    dc_leakage: Array
    excitation: Array


def analyse_frames(frames: Array) -> FrameAnalysis:
    """Analyse ``(frame, channel, FRAME_SIZE)`` float32 `frames` at 8 kHz, each independently of the others."""
    output_shape = (*frames.shape[:2], -1)
    rows = frames.reshape(-1, FRAME_SIZE)
    spectrum = np.fft.rfft(rows * WINDOW, norm="forward", out=np.empty((len(rows), BAND_BIN_COUNT), np.complex64))
    dc_leakage = spectrum[:, 0] * DC_LEAKAGE_RATIO
    spectrum[:, 1] -= dc_leakage
    magnitudes = np.abs(spectrum)
    power = np.square(magnitudes)
    frame_power = power.dot(_TO_FRAME_POWER) + POWER_FLOOR
    subframe_powers = np.square(rows[:, 1:] - rows[:, :-1]).dot(_TO_SUBFRAMES)

    ratios = np.concatenate([power[:, 1:], power.dot(_TO_BANDS), subframe_powers], axis=1)
    ratios /= frame_power
    ratios += RELATIVE_POWER_FLOOR

    excitation = replicate_band(spectrum, magnitudes, SOURCE_BINS, REPLICATION_STOP_BIN, MAGNITUDE_FLOOR)
    harmonics = regenerate_harmonics(spectrum, LOW_BINS.stop)
    harmonics /= np.sqrt(np.square(harmonics).dot(_TO_HARMONIC_POWER) + POWER_FLOOR)
    excitation[:, LOW_BINS] = harmonics.view(np.complex64)

    fields = np.log(ratios), np.sqrt(frame_power), spectrum, dc_leakage, excitation
    return FrameAnalysis._make([field.reshape(output_shape) for field in fields])
