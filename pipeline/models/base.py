"""The `Model` protocol that every trained model implements, and the `Processor` that a model creates."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from highband.pipeline.dsp.queues import SampleQueue, take_aligned
from highband.pipeline.typing import Array
lazy from highband.pipeline.recipe import Recipe


class Processor(Protocol):
    """Extends several channels of 8 kHz speech synchronously. It does not validate its input: the extender does."""

    @property
    def delay(self) -> int:
        """The maximum number of 16 kHz samples by which the output lags the input."""

    def __call__(self, narrow: Array, last: bool, /) -> Array:
        """Process one block, and return the output that it completes.

        Parameters
        ----------
        narrow : (channel, sample) float32 array
            Audio at 8 kHz, of any length including zero.
        last : bool
            Whether this is the final block, after which the total output is exactly twice as long as the input.

        Returns
        -------
        (channel, sample) float32 array
            Audio at 16 kHz. The concatenated outputs are aligned with the concatenated inputs.
        """

    def reset(self, channel: int, /) -> None:
        """Start a new call on `channel` at its next input sample. The channels stay synchronized."""


class ArraySource(Protocol):
    """Stored arrays by variable name: a dictionary, or a reader that loads each array on demand."""

    def __getitem__(self, name: str, /) -> Array:
        """Return the array `name`, or raise `KeyError`."""

    def get(self, name: str, /) -> Array | None:
        """Return the array `name`, or None if it is not stored."""


@runtime_checkable
class Model(Protocol):
    """A trained model of any kind. It is immutable, picklable, and safe to share between threads."""

    @property
    def recipe(self) -> Recipe:
        """The recipe that the model was trained with."""

    @property
    def about(self) -> dict[str, Any]:
        """Training provenance, such as the seed and the hours of speech."""

    @property
    def batches_channels(self) -> bool:
        """Whether one processor for many channels is faster than one processor for each."""

    @classmethod
    def from_arrays(cls, recipe: Recipe, arrays: ArraySource, attributes: Mapping[str, Any]) -> Self:
        """Rebuild a model from the results of `to_arrays` and `to_attributes`. Every such array is read."""

    def to_arrays(self) -> dict[str, Array]:
        """Return the parameters by stored variable name."""

    def to_attributes(self) -> dict[str, Any]:
        """Return the JSON-serializable attributes that `from_arrays` needs, ``about`` among them."""

    def create_processor(self, strength: float, channel_count: int) -> Processor:
        """Create a processor for `channel_count` channels. `strength` is from 0 (adds nothing) to 2 (bright)."""

    def describe(self) -> dict[str, Any]:
        """Return the size and cost that `info` reports. ``levels`` has one row for each mixture, and may be empty."""

    def truncate(self, level: int) -> Self:
        """Return the model without the tree levels deeper than `level`. A model with no tree is unchanged."""

    def estimate_envelopes(self, narrow: Array) -> Array | None:
        """Estimate the highband's LP envelopes directly, without synthesizing audio.

        Parameters
        ----------
        narrow : (sample,) array
            One utterance at 8 kHz.

        Returns
        -------
        (frame, frequency) array or None
            Power spectra, or None if the model does not estimate LP models.
        """


class ChannelProcessor(Protocol):
    """A `Processor` for one call on one channel, with ``(sample,)`` arrays."""

    @property
    def delay(self) -> int:
        """The maximum number of 16 kHz samples by which the output lags the input."""

    def __call__(self, narrow: Array, last: bool, /) -> Array:
        """Return the 16 kHz samples that the 8 kHz block `narrow` completes."""


class SeparateChannels:
    """A `Processor` that runs one `ChannelProcessor`, made by `create_processor`, for each channel."""

    def __init__(self, create_processor: Callable[[], ChannelProcessor], channel_count: int) -> None:
        self._create_processor = create_processor
        self._processors = [create_processor() for _ in range(channel_count)]
        self._outputs = [SampleQueue() for _ in range(channel_count)]
        self.delay = self._processors[0].delay

    def __call__(self, narrow: Array, last: bool) -> Array:
        """Return the ``(channel, sample)`` output that is complete on every channel."""
        for channel, process in enumerate(self._processors):
            self._outputs[channel].put(process(narrow[channel], last))
        return take_aligned(self._outputs)

    def reset(self, channel: int) -> None:
        """Flush the processor of `channel`, and replace it with a new one."""
        self._outputs[channel].put(self._processors[channel](np.empty(0, np.float32), True))
        self._processors[channel] = self._create_processor()
