"""Matrices that convert between the bins of a frame's spectrum, 50 Hz apart, and frequency bands.

A band includes its lower edge and excludes its upper edge. The Nyquist bin, at 4 or 8 kHz, therefore belongs to a band
that ends at 4050 or 8050 Hz.
"""

from collections.abc import Sequence

import numpy as np

from highband.pipeline.dsp.frames import BIN_HZ
from highband.pipeline.typing import Array


def select_bins(low_hz: int, high_hz: int) -> slice:
    """Return the slice of bins in ``[low_hz, high_hz)``."""
    return slice(low_hz // BIN_HZ, high_hz // BIN_HZ)


def make_averaging_matrix(edges: Sequence[int], size: int) -> Array:
    """Return the ``(size, len(edges) - 1)`` matrix whose column i averages indices ``[edges[i], edges[i + 1])``."""
    indices = np.arange(size)[:, None]
    is_inside = (edges[:-1] <= indices) & (indices < edges[1:])
    return (is_inside / np.diff(edges)).astype(np.float32)


def make_band_averaging_matrix(edges_hz: Sequence[int], bin_count: int) -> Array:
    """Return the ``(bin_count, band)`` matrix that averages the bins between consecutive `edges_hz`."""
    return make_averaging_matrix([edge_hz // BIN_HZ for edge_hz in edges_hz], bin_count)


def make_interpolation_matrix(knots_hz: Sequence[float], bin_count: int) -> Array:
    """Return the ``(knot, bin_count)`` matrix that interpolates values at `knots_hz` linearly onto bins.

    Bins outside the range of the knots take the value of the nearest knot.
    """
    frequencies_hz = BIN_HZ * np.arange(bin_count)
    return np.array([np.interp(frequencies_hz, knots_hz, unit) for unit in np.eye(len(knots_hz))], np.float32)
