"""Detection of wideband audio from statistics of a complete recording."""

from functools import cache

import numpy as np

from highband.pipeline.dsp.fast_ops import compute_peak_magnitude
from highband.pipeline.dsp.frames import FRAME_RATE, compute_power, compute_spectra
from highband.pipeline.dsp.windows import make_blackman_window
from highband.pipeline.typing import Array

SPEECH_BAND_HZ = (300, 3400)
HIGHBAND_HZ = (4500, 7000)
CLIPPING_THRESHOLD = 0.99  # frames that reach it are excluded, because clipping creates a false highband

HISTOGRAM_EDGES_DB = np.arange(-200, 100)  # lower edges of the histogram of highband powers
NOISE_FLOOR_QUANTILE = 0.1  # of the highband powers
ACTIVITY_MARGIN_DB = 6  # the highband is active in frames this far above its noise floor
MIN_ACTIVE_RATIO_DB = -48  # energy of the active highband, relative to the speech band
MIN_WEIGHTED_RATIO_DB = -15  # energy of the highband relative to the speech band, weighted by speech power


class WidebandDetector:
    """Decides, for each audio channel of a recording, whether it has real content above 4.5 kHz.

    A real highband is either non-stationary or strong in the loudest frames. Resampling images, dither and a sound
    card's noise are weaker, or stationary. Silence of any length affects neither test.

    Parameters
    ----------
    sample_rate
        In Hz.
    channel_count
        The number of audio channels.
    """

    def __init__(self, sample_rate: int, channel_count: int) -> None:
        self._window, self._band_matrix = _make_window_and_band_matrix(sample_rate)
        self._buffer = np.empty((0, channel_count), np.float32)
        self._statistics = [_BandStatistics() for _ in range(channel_count)]

    def __call__(self, block: Array) -> None:
        """Accumulate the statistics of the next ``(sample, channel)`` `block`."""
        frame_size = len(self._window)
        buffered = np.concatenate([self._buffer, block])
        framed_length = len(buffered) // frame_size * frame_size
        self._buffer = buffered[framed_length:]
        for statistics, samples in zip(self._statistics, buffered[:framed_length].T, strict=True):
            frames = samples.reshape(-1, frame_size)
            if compute_peak_magnitude(samples) >= CLIPPING_THRESHOLD:
                frames = frames[np.abs(frames).max(axis=1) < CLIPPING_THRESHOLD]
            speech_power, highband_power = self._band_matrix @ compute_power(compute_spectra(frames * self._window)).T
            statistics.add_frames(speech_power.astype(float), highband_power)

    @property
    def is_wideband(self) -> list[bool]:
        """The decision for each audio channel, from the blocks so far."""
        return [channel.has_active_highband() or channel.has_strong_highband() for channel in self._statistics]


@cache
def _make_window_and_band_matrix(sample_rate: int) -> tuple[Array, Array]:
    """Return a window of 10 to 20 ms, and the ``(2, bin)`` matrix that sums the speech band and the highband."""
    frame_size = 2 ** (sample_rate // FRAME_RATE).bit_length()
    frequencies_hz = np.fft.rfftfreq(frame_size, 1 / sample_rate)
    masks = [(low <= frequencies_hz) & (frequencies_hz < high) for low, high in (SPEECH_BAND_HZ, HIGHBAND_HZ)]
    return make_blackman_window(frame_size), np.array(masks, np.float32)


class _BandStatistics:
    """Sums over the frames of one audio channel. The weighted sums weight each frame by its speech power."""

    def __init__(self) -> None:
        self._speech_energy = 0.0
        self._weighted_speech_energy = 0.0
        self._weighted_highband_energy = 0.0
        self._histogram = np.zeros(len(HISTOGRAM_EDGES_DB), np.int64)

    def add_frames(self, speech_power: Array, highband_power: Array) -> None:
        """Accumulate the ``(frame,)`` arrays `speech_power` and `highband_power`."""
        self._speech_energy += speech_power.sum()
        self._weighted_speech_energy += speech_power @ speech_power
        self._weighted_highband_energy += speech_power @ highband_power
        levels_db = 10 * np.log10(highband_power[highband_power > 0])
        indices = np.clip(levels_db - HISTOGRAM_EDGES_DB[0], 0, len(HISTOGRAM_EDGES_DB) - 1).astype(int)
        self._histogram += np.bincount(indices, minlength=len(HISTOGRAM_EDGES_DB))

    def has_active_highband(self) -> bool:
        """Return whether the highband's energy above its noise floor exceeds `MIN_ACTIVE_RATIO_DB`."""
        floor_index = np.searchsorted(np.cumsum(self._histogram), NOISE_FLOOR_QUANTILE * self._histogram.sum())
        is_active = HISTOGRAM_EDGES_DB[floor_index] + ACTIVITY_MARGIN_DB <= HISTOGRAM_EDGES_DB
        active_energy = self._histogram[is_active] @ 10 ** ((HISTOGRAM_EDGES_DB[is_active] + 0.5) / 10)
        return bool(active_energy > 10 ** (MIN_ACTIVE_RATIO_DB / 10) * self._speech_energy)

    def has_strong_highband(self) -> bool:
        """Return whether the highband's energy in the loudest frames exceeds `MIN_WEIGHTED_RATIO_DB`."""
        threshold = 10 ** (MIN_WEIGHTED_RATIO_DB / 10) * self._weighted_speech_energy
        return bool(self._weighted_highband_energy > threshold)
