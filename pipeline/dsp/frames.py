"""The frame grid and the short-time Fourier transform: framing, spectra and overlap-add.

Frame t is 20 ms long and centred on t * 10 ms (section 3.2.8), so its spectrum has a bin every 50 Hz at either rate.
"""

import math

import numpy as np

from highband.pipeline.dsp.fast_ops import compute_peak_magnitude
from highband.pipeline.typing import Array

NARROW_RATE = 8000  # Hz
WIDE_RATE = 16000  # Hz
FRAME_RATE = 100  # frames per second
NARROW_HOP = NARROW_RATE // FRAME_RATE  # samples; a frame is two hops long
WIDE_HOP = WIDE_RATE // FRAME_RATE
SUBFRAME_EDGES = (20, 50, 80, 110, 140)  # 8 kHz samples: four equal parts of the centre of a frame, for onset features

BIN_HZ = FRAME_RATE // 2  # bin spacing
BAND_HZ = 4000  # the width of the narrowband, and of the highband
BAND_BIN_COUNT = BAND_HZ // BIN_HZ + 1  # of either band, including both edges
WIDE_BIN_COUNT = 2 * BAND_HZ // BIN_HZ + 1

DB_PER_LOG_POWER = float(10 / np.log(10))  # converts the natural logarithm of a power to decibels

# A frame's samples are limited to LIMITER_SCALE * window + LIMITER_OFFSET. Two overlapping limits sum to full scale.
LIMITER_SCALE = 0.97
LIMITER_OFFSET = 0.015


def rescale_length(sample_count: int, source_rate: int, target_rate: int) -> int:
    """Convert `sample_count` at `source_rate` to the count of equal duration at `target_rate`, rounding half up."""
    return (2 * sample_count * target_rate + source_rate) // (2 * source_rate)


def compute_spectra(windowed_frames: Array) -> Array:
    """Return the unnormalized ``(..., bin)`` real FFT of ``(..., sample)`` `windowed_frames`, in their precision."""
    spectrum = np.fft.rfft(windowed_frames, norm="forward")  # without `norm`, NumPy uses float64, at half the speed
    spectrum *= windowed_frames.shape[-1]
    return spectrum


def compute_power(spectrum: Array) -> Array:
    """Return the squared magnitude of each element of the complex `spectrum`."""
    return np.square(np.abs(spectrum))


def view_frames(samples: Array, frame_count: int, frame_size: int, hop: int) -> Array:
    """Return a ``(..., frame_count, frame_size)`` view of contiguous ``(..., sample)`` `samples`, `hop` samples apart.

    NumPy's `sliding_window_view` gives the same result, but takes longer than the FFT of a live stream's block.
    """
    shape = (*samples.shape[:-1], frame_count, frame_size)
    strides = (*samples.strides[:-1], hop * samples.itemsize, samples.itemsize)
    return np.ndarray(shape, samples.dtype, samples, strides=strides)


def frames(samples: Array, hop: int) -> Array:
    """Split a complete signal into the frames that `Framer` would return for it.

    Parameters
    ----------
    samples : (sample,)
        The signal. It is padded with zeros at both ends.
    hop
        In samples: `NARROW_HOP` or `WIDE_HOP`.

    Returns
    -------
    (ceil(len(samples) / hop) + 1, 2 * hop) float32
        Frames without a window. Frame t is centred on sample ``t * hop``.
    """
    frame_count = math.ceil(len(samples) / hop) + 1
    padded = np.zeros((frame_count + 1) * hop, np.float32)
    padded[hop : hop + len(samples)] = samples
    return view_frames(padded, frame_count, 2 * hop, hop)


class Framer:
    """Splits a stream into frames of two hops. The first frame begins with one hop of zeros.

    Parameters
    ----------
    hop
        In samples: `NARROW_HOP` or `WIDE_HOP`.
    channel_count
        If given, samples and frames have a leading axis of this length.
    repeated_frame_count
        How many of each call's last frames are returned again at the start of the next call.
    """

    def __init__(self, hop: int, channel_count: int | None = None, repeated_frame_count: int = 0) -> None:
        self._hop = hop
        self._repeated_frame_count = repeated_frame_count
        self._buffer = np.zeros(hop if channel_count is None else (channel_count, hop), np.float32)

    def __call__(self, samples: Array) -> Array:
        """Return the ``(..., frame, 2 * hop)`` float32 frames that the next ``(..., sample)`` `samples` complete."""
        buffered = np.ascontiguousarray(np.concatenate([self._buffer, samples], axis=-1), np.float32)
        frame_count = buffered.shape[-1] // self._hop - 1
        self._buffer = buffered[..., max(frame_count - self._repeated_frame_count, 0) * self._hop :]
        return view_frames(buffered, frame_count, 2 * self._hop, self._hop)

    def reset(self, channel: int) -> None:
        """Zero the buffered samples of `channel`."""
        self._buffer = _zero_channel(self._buffer, channel)


class OverlapAdd:
    """Overlap-adds 16 kHz frames into a stream that starts at the centre of frame 0, with a peak limiter.

    A frame that could exceed full scale is attenuated uniformly, which is far less audible than clipping.

    Parameters
    ----------
    window : (320,)
        The product of all windows that have been applied to the frames. It must overlap-add to one.
    """

    def __init__(self, window: Array) -> None:
        self._tail: Array | None = None  # the second half of the previous frame
        self._inverse_limit = 1 / (LIMITER_SCALE * window + LIMITER_OFFSET)

    def __call__(self, windowed_frames: Array) -> Array:
        """Add one or more frames to the stream.

        Parameters
        ----------
        windowed_frames : (frame, 320) or (channel, frame, 320)

        Returns
        -------
        (sample,) or (channel, sample)
            The output up to the centre of the last frame.
        """
        limited = self._limit_peaks(windowed_frames)
        tails = limited[..., WIDE_HOP:]
        if self._tail is None:
            hops = tails[..., :-1, :] + limited[..., 1:, :WIDE_HOP]
        else:
            hops = np.concatenate([self._tail, tails[..., :-1, :]], axis=-2)
            hops += limited[..., :WIDE_HOP]
        self._tail = tails[..., -1:, :]
        return hops.reshape(*hops.shape[:-2], -1)

    def reset(self, channel: int) -> None:
        """Zero the buffered half frame of `channel`."""
        if self._tail is not None:
            self._tail = _zero_channel(self._tail, channel)

    def _limit_peaks(self, windowed_frames: Array) -> Array:
        ratios_to_limit = windowed_frames * self._inverse_limit
        if compute_peak_magnitude(ratios_to_limit) <= 1:
            return windowed_frames
        return windowed_frames / np.abs(ratios_to_limit).max(axis=-1, keepdims=True, initial=1)


def _zero_channel(samples: Array, channel: int) -> Array:
    """Return a copy of ``(channel, ...)`` `samples` with `channel` zeroed. A caller may hold a view of `samples`."""
    zeroed = samples.copy()
    zeroed[channel] = 0
    return zeroed
