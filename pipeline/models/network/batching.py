"""Training batches: random segments of equal length, each a narrowband input with its wideband target."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.excitation import NOISE_PERIOD_FRAMES
from highband.pipeline.dsp.frames import NARROW_HOP, WIDE_HOP, Framer
from highband.pipeline.models.network.analysis import FrameAnalysis, analyse_frames
from highband.pipeline.network_config import OptimizerConfig
from highband.pipeline.typing import Array

SEGMENT_HOPS = 224  # 2.24 s: longer than the network's memory, and a multiple of the hop of every STFT in the loss
LOOKAHEAD_HOPS = 2  # of input after a segment: one completes its last frame, and one is the network's lookahead
BOUNDARY_HOPS = 30  # a start is drawn up to this far out of range and clipped, which oversamples utterance boundaries


class TrainingBatch(NamedTuple):
    """Segments of speech, with the batch as the channel axis of `analysis`.

    Attributes
    ----------
    analysis
        Of each segment's input.
    targets : (segment, sample)
        At 16 kHz.
    noise_offsets : (segment,)
        The frame of the noise excitation at which each segment starts.
    """

    analysis: FrameAnalysis
    targets: Array
    noise_offsets: Array


def count_epoch_steps(optimizer_config: OptimizerConfig, hop_count: int) -> int:
    """Return the number of steps in which all replicas together make `epoch_count` passes over `hop_count` hops."""
    hops_per_step = SEGMENT_HOPS * optimizer_config.batch_size * optimizer_config.replica_count
    return math.ceil(optimizer_config.epoch_count * hop_count / hops_per_step)


def build_batch(narrowband: Array, targets: Array, noise_offsets: Array) -> TrainingBatch:
    """Analyse the ``(segment, sample)`` inputs `narrowband`, which last `LOOKAHEAD_HOPS` longer than `targets`."""
    frames = Framer(NARROW_HOP, len(narrowband))(narrowband)
    return TrainingBatch(analyse_frames(frames.swapaxes(0, 1)), targets, noise_offsets)


def generate_batches(
    narrowband: Array, wideband: Array, lengths: Array, segment_count: int, rng: np.random.Generator
) -> Iterator[TrainingBatch]:
    """Yield random batches indefinitely.

    Parameters
    ----------
    narrowband : (hop, 80)
    wideband : (hop, 160)
        The inputs and targets of concatenated utterances.
    lengths : (utterance,)
        In hops. An utterance is drawn with a probability proportional to its length.
    segment_count
        The batch size.
    rng

    Yields
    ------
    TrainingBatch
        Each segment lies within one utterance, and is zero-padded if that is shorter.
    """
    input_hops = SEGMENT_HOPS + LOOKAHEAD_HOPS
    offsets = np.cumsum(lengths) - lengths
    while True:
        inputs = np.zeros((segment_count, input_hops, NARROW_HOP), np.float32)
        targets = np.zeros((segment_count, input_hops, WIDE_HOP), np.float32)
        for segment, utterance in enumerate(rng.choice(len(lengths), segment_count, p=lengths / lengths.sum())):
            length = min(lengths[utterance], input_hops)
            max_start = lengths[utterance] - length
            start = offsets[utterance] + np.clip(rng.integers(-BOUNDARY_HOPS, max_start + BOUNDARY_HOPS), 0, max_start)
            inputs[segment, :length] = narrowband[start : start + length]
            targets[segment, :length] = wideband[start : start + length]
        yield build_batch(
            inputs.reshape(segment_count, -1),
            targets[:, :SEGMENT_HOPS].reshape(segment_count, -1),
            rng.integers(NOISE_PERIOD_FRAMES, size=segment_count),
        )
