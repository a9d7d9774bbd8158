"""Analysis and synthesis windows, as float32."""

from functools import cache

import numpy as np

from highband.pipeline.typing import Array


def make_hann_window(size: int) -> Array:
    """Return the periodic Hann window of `size` samples, whose first sample is zero.

    Unlike the modified window, it samples the same continuous curve at every sample rate, so 8 and 16 kHz frames of
    equal duration have spectra of equal phase.
    """
    return np.hanning(size + 1)[:-1].astype(np.float32)


@cache
def make_modified_hann_window(size: int) -> Array:
    """Return the window of Eq. 3.4: the periodic Hann window of `size` samples, advanced by half a sample."""
    phases = 2 * np.pi * (np.arange(size) + 0.5) / size
    return (0.5 - 0.5 * np.cos(phases)).astype(np.float32)


@cache
def make_blackman_window(size: int) -> Array:
    """Return the symmetric Blackman window of `size` samples, whose low sidelobes suit measurements of a stopband."""
    return np.blackman(size).astype(np.float32)


def make_synthesis_window(analysis_window: Array) -> Array:
    """Return the least-squares synthesis window for `analysis_window` at 50% overlap.

    The product of the two windows overlap-adds to one, so an unmodified STFT is reconstructed exactly.
    """
    overlapping_window = np.roll(analysis_window, len(analysis_window) // 2)
    return analysis_window / (np.square(analysis_window) + np.square(overlapping_window))
