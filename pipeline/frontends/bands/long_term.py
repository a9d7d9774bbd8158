"""Long-term average spectra of a stream's speech and pauses, by exponential smoothing."""

from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.fast_ops import clamp
from highband.pipeline.frontends.bands.layout import POWER_FLOOR
from highband.pipeline.frontends.base import BLOCK_FRAMES
from highband.pipeline.typing import Array

FORGETTING_FACTOR = 0.995  # per frame: a time constant of 2 s
SILENCE_LEVEL = np.log(100 * POWER_FLOOR)  # frames up to this level are digital silence, and are excluded
MIN_PAUSE_LEVEL = -25  # -109 dB, relative to speech
WEIGHT_FLOOR = np.float32(1e-6)
MEAN_FLOOR = np.float32(1e-15)

# For two blocks, because the last block of a stream includes the padding.
_INVERSE_DECAY = (FORGETTING_FACTOR ** -np.arange(1, 2 * BLOCK_FRAMES)).astype(np.float32)[:, None]


class LongTermSpectra(NamedTuple):
    """Averages over each frame and the frames before it.

    Attributes
    ----------
    speech_levels : (frame, band)
        Of the arithmetic mean amplitude, which loud frames dominate.
    pause_levels : (frame, band)
        Of the harmonic mean amplitude, which quiet frames dominate, relative to `speech_levels`.
    total_weight : (frame, 1)
        The summed weight of the frames that are not silent. It rises from 0 towards 1.
    """

    speech_levels: Array
    pause_levels: Array
    total_weight: Array


class ExponentialAverage:
    """Computes ``y[t] = a * y[t - 1] + (1 - a) * x[t]`` on a stream, with a = `FORGETTING_FACTOR` and y[-1] = 0."""

    def __init__(self) -> None:
        self._last_sums: Array | float = 0.0

    def __call__(self, values: Array) -> Array:
        """Return y for the next ``(frame, column)`` `values`, by one cumulative sum with exponential weights."""
        inverse_decay = _INVERSE_DECAY[: len(values)]
        sums = np.add.accumulate(values * inverse_decay, axis=0)
        sums += self._last_sums
        sums /= inverse_decay
        if len(sums):
            self._last_sums = sums[-1]
        return sums * (1 - FORGETTING_FACTOR)


class LongTermTracker:
    """Tracks the `LongTermSpectra` of one stream in `band_count` bands."""

    def __init__(self, band_count: int) -> None:
        self._average = ExponentialAverage()
        self._amplitude_columns = slice(band_count)  # three quantities share one array, to be averaged in one call
        self._reciprocal_columns = slice(band_count, 2 * band_count)
        self._weight_column = slice(2 * band_count, None)

    def __call__(self, band_powers: Array, frame_levels: Array) -> LongTermSpectra:
        """Return the spectra after each of the next ``(frame, band)`` `band_powers`, at ``(frame, 1)`` levels."""
        amplitudes = np.sqrt(band_powers)
        is_active = frame_levels > SILENCE_LEVEL
        averages = self._average(np.concatenate([amplitudes, 1 / amplitudes, is_active], axis=1) * is_active)
        total_weight = averages[:, self._weight_column] + WEIGHT_FLOOR
        levels = 2 * np.log(averages / total_weight + MEAN_FLOOR)
        speech_levels = levels[:, self._amplitude_columns]
        pause_levels = -levels[:, self._reciprocal_columns]
        return LongTermSpectra(speech_levels, clamp(pause_levels - speech_levels, MIN_PAUSE_LEVEL, 0), total_weight)
