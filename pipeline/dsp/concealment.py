"""Packet loss concealment for 8 kHz speech: the last pitch period is repeated and faded out.

Zero insertion would cause two clicks, which extension gives a loud highband. The time constants are those of ITU-T
G.711 Appendix I, but this implementation adds no delay.
"""

from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from highband.pipeline.typing import Array

MIN_PERIOD_SAMPLES = 40  # 200 Hz
MAX_PERIOD_SAMPLES = 120  # 67 Hz
CORRELATION_SAMPLES = 160
HISTORY_SAMPLES = CORRELATION_SAMPLES + MAX_PERIOD_SAMPLES
FADE_OUT_SAMPLES = (80, 480)  # the start and end of the fade, from the start of the loss
CROSSFADE_SAMPLES = 32  # from concealment back to received speech

ENERGY_FLOOR = 1e-20


class PacketLossConcealer:
    """Conceals lost blocks in each of `channel_count` streams."""

    def __init__(self, channel_count: int) -> None:
        self._history = np.zeros((channel_count, HISTORY_SAMPLES), np.float32)
        self._erasures: dict[int, _Erasure] = {}  # by channel, until the crossfade after the loss has ended

    def __call__(self, block: Array, lost_channels: Collection[int]) -> Array:
        """Return the ``(channel, sample)`` `block` with the rows of `lost_channels` concealed. It is not modified."""
        if len(lost_channels) or self._erasures:
            block = block.copy()
            for channel in {*lost_channels, *self._erasures}:
                block[channel] = self._conceal_channel(channel, block[channel], channel in lost_channels)
        self._history = np.concatenate([self._history, block[:, -HISTORY_SAMPLES:]], axis=1)[:, -HISTORY_SAMPLES:]
        return block

    def reset(self, channel: int) -> None:
        """Clear the history of `channel`."""
        self._history[channel] = 0
        self._erasures.pop(channel, None)

    def _conceal_channel(self, channel: int, samples: Array, is_lost: bool) -> Array:
        erasure = self._erasures.get(channel)
        if erasure is None or (is_lost and erasure.received_length):
            erasure = self._erasures[channel] = _Erasure(self._history[channel])
        if is_lost:
            return erasure.extrapolate_samples(len(samples))
        crossfaded = erasure.fade_into(samples)
        if erasure.received_length >= CROSSFADE_SAMPLES:
            del self._erasures[channel]
        return crossfaded


class _Erasure:
    """One run of lost samples, preceded by the ``(HISTORY_SAMPLES,)`` array `history`."""

    def __init__(self, history: Array) -> None:
        period = estimate_pitch_period(history)
        discontinuity = history[-1] - history[-1 - period]  # of a plain repetition; removed over a quarter period
        self._cycle = history[-period:] + discontinuity * np.interp(np.arange(period), [-1, period / 4], [1, 0])
        self._position = 0
        self.received_length = 0  # samples since the end of the loss

    def extrapolate_samples(self, count: int) -> Array:
        """Return the next `count` samples of the fading repetition."""
        positions = self._position + np.arange(count)
        self._position += count
        return self._cycle[positions % len(self._cycle)] * np.interp(positions, FADE_OUT_SAMPLES, [1, 0])

    def fade_into(self, samples: Array) -> Array:
        """Return the crossfade from the repetition to the received `samples`."""
        weights = np.minimum((self.received_length + np.arange(len(samples))) / CROSSFADE_SAMPLES, 1)
        self.received_length += len(samples)
        return weights * samples + (1 - weights) * self.extrapolate_samples(len(samples))


def estimate_pitch_period(history: Array) -> int:
    """Return the lag, in samples, of the peak normalized cross-correlation in ``(HISTORY_SAMPLES,)`` `history`."""
    lagged = sliding_window_view(history[:-MIN_PERIOD_SAMPLES], CORRELATION_SAMPLES)  # longest lag first
    correlation = lagged @ history[-CORRELATION_SAMPLES:] / np.sqrt(np.square(lagged).sum(axis=1) + ENERGY_FLOOR)
    return MAX_PERIOD_SAMPLES - int(correlation.argmax())
