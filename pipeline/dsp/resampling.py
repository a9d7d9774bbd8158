"""Sample-rate conversion of streams, with exact output lengths."""

import numpy as np
import soxr

from highband.pipeline.dsp.frames import rescale_length
from highband.pipeline.typing import Array


class Resampler:
    """Resamples one audio channel. The output is aligned with the input, and has the same total duration.

    Parameters
    ----------
    source_rate, target_rate
        In Hz. If they are equal, samples pass through unchanged.
    """

    def __init__(self, source_rate: int, target_rate: int) -> None:
        self._source_rate = source_rate
        self._target_rate = target_rate
        self._input_length = 0
        self._output_length = 0
        self._stream = None if source_rate == target_rate else soxr.ResampleStream(source_rate, target_rate, 1)

    def __call__(self, samples: Array, *, last: bool = False) -> Array:
        """Return the output that the next ``(sample,)`` float32 `samples` complete. `last` flushes the filter."""
        if self._stream is None:
            return samples
        resampled = self._stream.resample_chunk(np.ascontiguousarray(samples), last)
        self._input_length += len(samples)
        if last:
            expected_length = rescale_length(self._input_length, self._source_rate, self._target_rate)
            resampled = pad_or_trim(resampled, expected_length - self._output_length)
        self._output_length += len(resampled)
        return resampled


def pad_or_trim(samples: Array, length: int) -> Array:
    """Return the ``(sample,)`` array `samples`, truncated or zero-padded at its end to `length`."""
    return samples[:length] if len(samples) >= length else np.pad(samples, (0, length - len(samples)))
