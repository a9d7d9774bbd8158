"""The subbands of this front end, and the analysis that its synthesiser receives.

A *level* is the natural logarithm of a power or a power ratio; `DB_PER_LOG_POWER` converts it to decibels. Band edges
follow the convention of `dsp.filterbanks`.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.filterbanks import make_band_averaging_matrix
from highband.pipeline.dsp.frames import BAND_BIN_COUNT, NARROW_HOP, WIDE_HOP, compute_power
from highband.pipeline.dsp.windows import make_hann_window
from highband.pipeline.frontends.base import Column
from highband.pipeline.typing import Array

LOW_EDGES_HZ = (50, 100, 150, 200, 300)
TRANSITION_EDGES_HZ = (3000, 3200, 3400, 3600, 3800, 4000)
HIGH_EDGES_HZ = (4000, 4300, 4600, 5000, 5500, 6000, 6500, 7000, 7500, 8050)

POWER_FLOOR = np.float32(1e-20)  # per bin
NARROW_WINDOW = make_hann_window(2 * NARROW_HOP)
WIDE_WINDOW = make_hann_window(2 * WIDE_HOP)


class BandsAnalysis(NamedTuple):
    """The synthesiser's input for each frame. All but `spectrum` are levels.

    Attributes
    ----------
    spectrum : (frame, 81) complex64
        From 0 to 4 kHz.
    reference_levels : (frame, target)
        The level that each target is relative to.
    loudness : (frame, 1)
        The frame's passband level, relative to the long-term speech level.
    rolloff_3_khz, rolloff_4_khz : (frame, 1)
        The drop of the long-term speech spectrum from 2.6 to 3.25 kHz, and from 3.35 to 3.85 kHz.
    snr : (frame, 1)
        The long-term speech level, relative to the long-term level of the pauses.
    """

    spectrum: Array
    reference_levels: Array
    loudness: Array
    rolloff_3_khz: Array
    rolloff_4_khz: Array
    snr: Array


def stack_band_matrices(*edge_lists_hz: Sequence[int], bin_count: int = BAND_BIN_COUNT) -> Array:
    """Return the ``(bin_count, band)`` matrix that averages each band of each of `edge_lists_hz`, in order."""
    return np.hstack([make_band_averaging_matrix(edges_hz, bin_count) for edges_hz in edge_lists_hz])


def locate_band_columns(*edge_lists_hz: Sequence[int]) -> list[slice]:
    """Return the columns of ``stack_band_matrices(*edge_lists_hz)`` that belong to each list."""
    boundaries = accumulate((len(edges_hz) - 1 for edges_hz in edge_lists_hz), initial=0)
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def make_band_columns(prefix: str, edges_hz: Sequence[int], nyquist_hz: int) -> list[Column]:
    """Return a column for each band, named like ``level_300_400``, with `edges_hz` limited to `nyquist_hz`."""
    limited_edges_hz = [min(edge_hz, nyquist_hz) for edge_hz in edges_hz]
    return [Column(f"{prefix}_{low_hz}_{high_hz}", low_hz, high_hz) for low_hz, high_hz in pairwise(limited_edges_hz)]


def compute_power_without_dc(spectrum: Array) -> Array:
    """Return the power of the ``(frame, bin)`` `spectrum`, without the Hann window's DC leakage into bin 1."""
    power = compute_power(spectrum)
    power[:, 1] = compute_power(spectrum[:, 1] + spectrum[:, 0] / 2)
    return power


TARGET_EDGES_HZ = (LOW_EDGES_HZ, TRANSITION_EDGES_HZ, HIGH_EDGES_HZ)
LOW_COLUMNS, TRANSITION_COLUMNS, HIGH_COLUMNS = locate_band_columns(*TARGET_EDGES_HZ)  # of the targets
TARGETS = (
    *make_band_columns("low", LOW_EDGES_HZ, 8000),
    *make_band_columns("join", TRANSITION_EDGES_HZ, 8000),
    *make_band_columns("high", HIGH_EDGES_HZ, 8000),
)
