"""The block-wise extender for recordings at any sample rate, which both files and arrays use."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE, rescale_length
from highband.pipeline.dsp.queues import SampleQueue, take_aligned
from highband.pipeline.inference.extender import BlockValidator, validate_integer
from highband.pipeline.inference.passages.routing import NarrowbandRouter, PassageRouter
from highband.pipeline.inference.passages.tracking import Passage, compute_median_bandwidth
from highband.pipeline.models.base import Model
from highband.pipeline.typing import Array

MIN_RATE = 1000  # Hz
MAX_RATE = 384_000
MAX_NARROWBAND_RATE = 9000  # up to this rate, the input cannot contain a highband
SEGMENT_SECONDS = 8  # a longer block is processed in segments, whose arrays fit in the CPU cache


class PassageExtender:
    """Extends the passages that came through a telephone, and only resamples the others.

    Channels are independent. The concatenated outputs are aligned with the inputs and have the same duration. Above
    9 kHz, output is delayed until its passage is classified: usually under a second, and up to 21 s in silence.

    Parameters
    ----------
    model
        A result of `highband.load`.
    strength
        The level of the highband: 0 adds nothing, 1 is the model's estimate, and 2 is the brightest.
    rate, out_rate
        The sample rates of the input and the output, from 1,000 to 384,000 Hz.
    channels
        The number of rows of each ``(channel, sample)`` block. By default blocks are one-dimensional.
    """

    def __init__(
        self,
        model: Model,
        strength: float = 1.0,
        *,
        rate: int = NARROW_RATE,
        out_rate: int = WIDE_RATE,
        channels: int | None = None,
    ) -> None:
        self._rate = validate_integer("rate", rate, MIN_RATE, MAX_RATE)
        self._out_rate = validate_integer("out_rate", out_rate, MIN_RATE, MAX_RATE)
        self._validator = BlockValidator(model, strength, channels)
        router_class = PassageRouter if self._rate > MAX_NARROWBAND_RATE else NarrowbandRouter
        create_processor = partial(model.create_processor, float(strength), 1)
        self._outputs = [SampleQueue() for _ in range(self._validator.channel_count)]
        self._routers = [router_class(create_processor, self._rate, self._out_rate) for _ in self._outputs]
        self._input_count = 0
        self._output_count = 0

    def __call__(self, block: ArrayLike, *, last: bool = False) -> Array:
        """Process one block.

        Parameters
        ----------
        block : (sample,) or (channel, sample)
            Audio at `rate`, of any length: floats with full scale at 1, or int16 or int32 PCM.
        last
            Whether this is the final block, after which all remaining output is returned.

        Returns
        -------
        (sample,) or (channel, sample)
            The float32 samples at `out_rate` that are complete.
        """
        samples = self._validator.validate_block(block, last)
        length = samples.shape[1]
        self._input_count += length
        pending_count = rescale_length(self._input_count, self._rate, self._out_rate) - self._output_count
        output = np.empty((len(samples), pending_count), np.float32)
        position = 0
        segment_length = SEGMENT_SECONDS * self._rate
        for start in range(0, length or 1, segment_length):
            end = start + segment_length
            processed = self._process_segment(samples[:, start:end], last and end >= length)
            processed = processed[:, : pending_count - position]
            output[:, position : position + processed.shape[1]] = processed
            position += processed.shape[1]
        if last:  # each resampler has rounded the length, so pad to the exact total
            output[:, position:] = 0
            position = pending_count
        self._output_count += position
        return self._validator.restore_shape(output[:, :position])

    @property
    def passages(self) -> list[list[Passage]]:
        """The passages of each channel so far."""
        return [router.tracker.passages for router in self._routers]

    @property
    def extended_seconds(self) -> list[float]:
        """The total duration of each channel's extended passages."""
        return [
            sum((passage.end - passage.start for passage in passages if passage.extended), 0.0)
            for passages in self.passages
        ]

    @property
    def bandwidth_hz(self) -> list[int]:
        """The median input bandwidth of each channel's extended passages or, if it has none, of its others."""
        return [compute_median_bandwidth(passages) for passages in self.passages]

    def _process_segment(self, samples: Array, last: bool) -> Array:
        """Return the ``(channel, sample)`` output that `samples` complete on every channel."""
        for row, router, output in zip(samples, self._routers, self._outputs, strict=True):
            output.put(router(row, last))
        return take_aligned(self._outputs)
