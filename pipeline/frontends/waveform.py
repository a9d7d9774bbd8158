"""The front end of a network, which trains on waveforms: each row of its feature store is one hop of samples."""

from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.frames import NARROW_HOP, WIDE_HOP
from highband.pipeline.frontends.base import Column, FrontEnd
from highband.pipeline.typing import Array


class WaveformAnalysis(NamedTuple):
    """The length of an utterance, which is all that `WaveformFrontEnd.targets` needs."""

    hop_count: int


class WaveformFrontEnd(FrontEnd, frozen=True, tag="waveform"):
    """The features are the 80 samples of a hop at 8 kHz, and the targets are the 160 of the same hop at 16 kHz.

    It has no analyser or synthesiser, because `models.network` has its own.
    """

    @property
    def feature_columns(self) -> tuple[Column, ...]:
        """The narrowband samples."""
        return tuple(Column(f"call_sample_{index}") for index in range(NARROW_HOP))

    @property
    def target_columns(self) -> tuple[Column, ...]:
        """The wideband samples."""
        return tuple(Column(f"original_sample_{index}") for index in range(WIDE_HOP))

    @property
    def heads(self) -> dict[str, range]:
        """No heads: mixtures do not estimate these targets."""
        return {}

    def analyse_utterance(self, narrowband: Array) -> tuple[Array, WaveformAnalysis]:
        """Return `narrowband` as ``(hop, 80)`` samples, with the last hop zero-padded, and the number of hops."""
        hop_count = -(-len(narrowband) // NARROW_HOP)
        return _split_into_hops(narrowband, hop_count, NARROW_HOP), WaveformAnalysis(hop_count)

    def targets(self, wideband: Array, analysis: WaveformAnalysis) -> Array:
        """Return `wideband` as ``(hop, 160)`` samples, zero-padded to the length in `analysis`."""
        return _split_into_hops(wideband, analysis.hop_count, WIDE_HOP)


def _split_into_hops(samples: Array, hop_count: int, hop: int) -> Array:
    padded = np.pad(samples, (0, hop_count * hop - len(samples)))
    return padded.astype(np.float32, copy=False).reshape(hop_count, hop)
