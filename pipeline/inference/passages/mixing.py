"""Mixing the original and the extended track of one channel at the output rate."""

import math
from functools import cache

import numpy as np

from highband.pipeline.dsp.filters import KAISER_BETA, apply_filter
from highband.pipeline.dsp.frames import BAND_HZ
from highband.pipeline.dsp.queues import SampleQueue
from highband.pipeline.dsp.resampling import pad_or_trim
from highband.pipeline.typing import Array

FADE_SECONDS = 0.01  # half a detector frame, so that the shortest passage contains both of its fades
CROSSOVER_SECONDS = 0.008  # half the length of the high-pass filter, whose transition band is then 300 Hz wide


class Gate:
    """A gain at `rate` Hz that is 0 until it is opened. Its linear fades lie within the open intervals."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._breakpoints = [(-1.0, 0.0)]  # (sample index, gain)

    def set_state(self, seconds: float, *, is_open: bool) -> None:
        """Set the state from `seconds` on, which must be a fade or more after the gains that have been taken."""
        if is_open == self._breakpoints[-1][1]:
            return
        position = seconds * self._rate
        if seconds == 0:
            self._breakpoints = [(-1.0, 1.0)]
        elif is_open:
            self._breakpoints += [(position, 0), (position + FADE_SECONDS * self._rate, 1)]
        else:
            self._breakpoints += [(position - FADE_SECONDS * self._rate, 1), (position, 0)]

    def take_gains(self, start: int, end: int) -> Array:
        """Return the gains of samples `start` to `end`, or one gain if it is constant, and discard earlier ones."""
        while len(self._breakpoints) > 1 and self._breakpoints[1][0] <= start:
            del self._breakpoints[0]
        positions, gains = zip(*self._breakpoints, strict=True)
        return np.array(gains if len(gains) == 1 else np.interp(np.arange(start, end), positions, gains), np.float32)


class TrackMixer:
    """Mixes two tracks at `rate` Hz. The output is the original, bit for bit, wherever `extended_gate` is closed.

    Attributes
    ----------
    extended_gate : Gate
        Replaces the original with the extended track.
    background_gate : Gate
        Adds the original's band above 4 kHz to the extended track.
    """

    def __init__(self, rate: int) -> None:
        self.extended_gate = Gate(rate)
        self.background_gate = Gate(rate)
        self._rate = rate
        self._margin = math.ceil(CROSSOVER_SECONDS * rate)
        self._original = SampleQueue()  # it starts `_margin` samples before the next output, as the filter's history
        self._original.put(np.zeros(self._margin, np.float32))
        self._extended = SampleQueue()
        self._output_count = 0

    def __call__(self, original: Array, extended: Array, last: bool) -> Array:
        """Return the output that the next samples of the tracks `original` and `extended` complete."""
        self._original.put(original)
        self._extended.put(extended)
        if last:
            self._original.put(np.zeros(self._margin, np.float32))
        count = len(self._original) - 2 * self._margin
        if not last:  # a fade-out may still start within the end of the extended track
            count = min(count, int(len(self._extended) - FADE_SECONDS * self._rate - 1))
        if count <= 0:
            return np.empty(0, np.float32)
        buffered = self._original.take(len(self._original))
        self._original.put(buffered[count:])
        return self._mix(buffered[: count + 2 * self._margin], pad_or_trim(self._extended.take(count), count))

    def _mix(self, padded_original: Array, extended: Array) -> Array:
        """Return the mix of `extended` and `padded_original`, which has `_margin` more samples at both ends."""
        start = self._output_count
        self._output_count += len(extended)
        centre = slice(self._margin, -self._margin)
        original = padded_original[centre]
        background_gains = self.background_gate.take_gains(start, self._output_count)
        if background_gains.any() and self._rate > 2 * BAND_HZ:
            highband = apply_filter(padded_original, _design_highpass(self._rate, self._margin))[centre]
            extended = extended + background_gains * highband
        gains = self.extended_gate.take_gains(start, self._output_count)
        if gains.min() == 1:
            return extended
        return gains * extended + (1 - gains) * original if gains.any() else original


@cache
def _design_highpass(rate: int, half_length: int) -> Array:
    """Return the ``2 * half_length + 1`` taps of a Kaiser-windowed high-pass filter at 4 kHz, for `rate` Hz."""
    offsets = np.arange(-half_length, half_length + 1)
    cutoff = 2 * BAND_HZ / rate
    ideal_taps = np.sinc(offsets) - cutoff * np.sinc(cutoff * offsets)
    return (ideal_taps * np.kaiser(len(offsets), KAISER_BETA)).astype(np.float32)
