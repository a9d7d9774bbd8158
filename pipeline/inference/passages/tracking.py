"""Recording the passages of one channel, and estimating the bandwidth of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.frames import BAND_HZ, compute_spectra, view_frames
from highband.pipeline.dsp.windows import make_blackman_window
from highband.pipeline.typing import Array

RESOLUTION_HZ = 100  # of a bandwidth estimate; frames last its reciprocal, 10 ms
FRAME_STRIDE = 16  # a long-term spectrum needs only every 16th frame, which makes its cost negligible
REFERENCE_BAND_HZ = (2000, 3000)  # just below telephone cutoffs, so that the voice's spectral tilt matters little
NARROWBAND_THRESHOLD_DB = -13  # relative to that band: below a telephone channel's passband, above its codec's noise
WIDEBAND_THRESHOLD_DB = -35  # the same for the gentler roll-off of a microphone


class Passage(NamedTuple):
    """A time range of one channel.

    Attributes
    ----------
    start, end
        Its limits in seconds.
    extended
        Whether it was classified as narrowband, and therefore extended.
    bandwidth_hz
        The upper edge of the input's long-term spectrum, or 0 for digital silence.
    """

    start: float
    end: float
    extended: bool
    bandwidth_hz: int


class PassageTracker:
    """Accumulates the passages of one channel from its input samples at `rate` Hz."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._completed: list[Passage] = []
        self._start = 0  # of the current passage, in samples
        self._end = 0
        self._is_extended = False
        self._spectrum = LongTermSpectrum(rate)

    def add(self, samples: Array, extended: bool) -> None:
        """Append `samples` to the current passage, or start a new passage if `extended` has changed."""
        if extended != self._is_extended and self._end > self._start:
            self._completed.append(self._build_current_passage())
            self._start = self._end
            self._spectrum = LongTermSpectrum(self._rate)
        self._is_extended = extended
        self._end += len(samples)
        self._spectrum.add(samples)

    @property
    def passages(self) -> list[Passage]:
        """The passages so far, in order."""
        return [*self._completed, self._build_current_passage()] if self._end > self._start else self._completed.copy()

    def _build_current_passage(self) -> Passage:
        if self._is_extended:
            bandwidth = self._spectrum.estimate_bandwidth(NARROWBAND_THRESHOLD_DB, max_hz=BAND_HZ)
        else:
            bandwidth = self._spectrum.estimate_bandwidth(WIDEBAND_THRESHOLD_DB, max_hz=self._rate // 2)
        return Passage(self._start / self._rate, self._end / self._rate, self._is_extended, bandwidth)


class LongTermSpectrum:
    """The sum of the magnitude spectra of evenly spaced frames of a stream at `rate` Hz."""

    def __init__(self, rate: int) -> None:
        self._window = make_blackman_window(rate // RESOLUTION_HZ)
        self._hop = FRAME_STRIDE * len(self._window)
        self._magnitudes = np.zeros(len(self._window) // 2 + 1)
        self._buffer = np.empty(0, np.float32)  # the start of the next frame
        self._skip_count = 0  # samples before the next frame starts

    def add(self, samples: Array) -> None:
        """Accumulate the frames that `samples` complete."""
        size = len(self._window)
        remainder = samples[self._skip_count :]
        self._skip_count = max(self._skip_count - len(samples), 0)
        buffered = np.concatenate([self._buffer, remainder]) if len(self._buffer) else np.ascontiguousarray(remainder)
        frame_count = (len(buffered) - size) // self._hop + 1
        if frame_count:
            frames = view_frames(buffered, frame_count, size, self._hop)
            self._magnitudes += np.abs(compute_spectra(frames * self._window)).sum(axis=0)
        self._buffer = buffered[frame_count * self._hop :].copy()
        self._skip_count += max(frame_count * self._hop - len(buffered), 0)

    def estimate_bandwidth(self, threshold_db: float, max_hz: int) -> int:
        """Return the highest frequency up to `max_hz` that exceeds `threshold_db` relative to `REFERENCE_BAND_HZ`."""
        magnitudes = self._magnitudes[: max_hz // RESOLUTION_HZ + 1]
        low, high = (frequency // RESOLUTION_HZ for frequency in REFERENCE_BAND_HZ)
        reference = magnitudes[low:high].sum() / (high - low)
        (bins,) = np.nonzero(magnitudes > reference * 10 ** (threshold_db / 20))
        return int(bins.max(initial=0)) * RESOLUTION_HZ


def compute_median_bandwidth(passages: Sequence[Passage]) -> int:
    """Return the duration-weighted median bandwidth in Hz of the extended `passages`, or of all if none is."""
    audible = [passage for passage in passages if passage.bandwidth_hz]
    selected = [passage for passage in audible if passage.extended] or audible
    if len(selected) < 2:
        return selected[0].bandwidth_hz if selected else 0
    bandwidths = [passage.bandwidth_hz for passage in selected]
    durations = [passage.end - passage.start for passage in selected]
    return int(np.quantile(bandwidths, 0.5, weights=durations, method="inverted_cdf"))
