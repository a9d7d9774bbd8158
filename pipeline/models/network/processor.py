"""Block-wise inference with the network in NumPy, on many streams at once."""

import numpy as np

from highband.pipeline.dsp.excitation import NOISE_PERIOD_FRAMES, make_noise_spectra
from highband.pipeline.dsp.frames import NARROW_HOP, WIDE_HOP, Framer, OverlapAdd
from highband.pipeline.frontends.base import BLOCK_FRAMES
from highband.pipeline.models.network.analysis import analyse_frames
from highband.pipeline.models.network.estimator import RecurrentState, Weights, estimate_parameters
from highband.pipeline.models.network.recurrence import scan_recurrence
from highband.pipeline.models.network.synthesis import COMBINED_WINDOW, NetworkSynthesiser
from highband.pipeline.network_config import NetworkConfig
from highband.pipeline.typing import Array

MIN_BLOCK_HOPS = 2  # per channel; otherwise a block has BLOCK_FRAMES frames over all channels


class NetworkProcessor:
    """The network's `models.base.Processor`. Its delay is 30 ms: one frame, and one hop of lookahead.

    Parameters
    ----------
    config, weights
        The network.
    strength
        From 0 to 2; see `NetworkSynthesiser`.
    channel_count
        The number of streams.
    """

    delay = 3 * WIDE_HOP

    def __init__(self, config: NetworkConfig, weights: Weights, strength: float, channel_count: int) -> None:
        self._weights = weights
        self._block_size = NARROW_HOP * max(BLOCK_FRAMES // channel_count, MIN_BLOCK_HOPS)
        self._framer = Framer(NARROW_HOP, channel_count, repeated_frame_count=1)  # the lookahead frame
        self._synthesiser = NetworkSynthesiser(config, strength)
        self._noise_spectra = make_noise_spectra() if config.has_noise_excitation else None
        self._noise_indices = np.zeros(channel_count, np.intp)  # each stream reads the noise from its start
        self._overlap_add = OverlapAdd(COMBINED_WINDOW)
        self._state = RecurrentState.from_zeros(config, channel_count)
        self._pending_resets: set[int] = set()  # channels whose repeated frame precedes their new stream
        self._input_length = 0

    def __call__(self, narrowband: Array, last: bool) -> Array:
        """Return the ``(channel, sample)`` 16 kHz output that the block `narrowband` completes. `last` flushes it."""
        self._input_length += narrowband.shape[1]
        if not last:
            return self._process_samples(narrowband)
        alignment_length = -self._input_length % NARROW_HOP
        zeros = np.zeros((len(narrowband), alignment_length + 2 * NARROW_HOP), np.float32)
        wideband = self._process_samples(np.concatenate([narrowband, zeros], axis=1))
        return wideband[:, : wideband.shape[1] - 2 * alignment_length]

    def reset(self, channel: int) -> None:
        """Start a new stream on `channel`."""
        self._framer.reset(channel)
        self._overlap_add.reset(channel)
        if self._input_length >= NARROW_HOP:  # before the first frame, the state is still zero
            self._pending_resets.add(channel)

    def _process_samples(self, narrowband: Array) -> Array:
        """Return the output that `narrowband` completes, in blocks of at most `_block_size` samples."""
        if narrowband.shape[1] > self._block_size:
            blocks = np.split(narrowband, range(self._block_size, narrowband.shape[1], self._block_size), axis=1)
            return np.concatenate([self._process_samples(block) for block in blocks], axis=1)
        frames = self._framer(narrowband).swapaxes(0, 1)
        if not self._pending_resets or len(frames) < 2:
            return self._process_frames(frames)
        output_before_reset = self._process_frames(frames[:2])
        for state in (self._state.mean_amplitudes, *self._state.layer_states, self._noise_indices):
            state[list(self._pending_resets)] = 0
        self._pending_resets.clear()
        return np.concatenate([output_before_reset, self._process_frames(frames[1:])], axis=1)

    def _process_frames(self, frames: Array) -> Array:
        """Return the output that ``(frame, channel, sample)`` `frames` complete. The last is only the lookahead."""
        if len(frames) < 2:
            return np.empty((frames.shape[1], 0), np.float32)
        analysis = analyse_frames(frames)
        synthesis_parameters, self._state = estimate_parameters(
            self._weights, analysis.features, analysis.amplitude, self._state, scan_recurrence
        )
        noise = self._read_noise(len(synthesis_parameters))
        return self._overlap_add(self._synthesiser(analysis, synthesis_parameters, noise).swapaxes(0, 1))

    def _read_noise(self, frame_count: int) -> Array | None:
        """Return the next `frame_count` ``(frame, channel, bin)`` noise spectra, if the network uses any."""
        if self._noise_spectra is None:
            return None
        start = self._noise_indices.item(0)
        if len(self._noise_indices) == 1 and (stop := start + frame_count) < NOISE_PERIOD_FRAMES:  # a view is faster
            self._noise_indices[0] = stop
            return self._noise_spectra[start:stop, None]
        indices = (np.arange(frame_count + 1)[:, None] + self._noise_indices) % NOISE_PERIOD_FRAMES
        self._noise_indices = indices[-1]
        return self._noise_spectra.take(indices[:-1], axis=0)
