"""The block-wise extender for 8 kHz speech. A file, a day-long call and a live stream are all sequences of blocks.

This module validates the user's input. The model's `Processor` does the computation.
"""

from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from highband.pipeline.errors import HighbandError
from highband.pipeline.models.base import Model
from highband.pipeline.samples import convert_to_float
from highband.pipeline.typing import Array

MAX_STRENGTH = 2.0
MAX_CHANNELS = 10_000


def validate_strength(strength: float) -> None:
    """Raise `HighbandError` unless `strength` is a number from 0 to `MAX_STRENGTH`."""
    if not isinstance(strength, Real) or not 0 <= float(strength) <= MAX_STRENGTH:
        raise HighbandError(f"strength must be a number from 0 to {MAX_STRENGTH:g}, got {strength!r}")


def validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Return `value` as an int. Raise `HighbandError` about the parameter `name` unless it is an integer in range."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and minimum <= (number := float(value)) <= maximum and number.is_integer():
        return int(number)
    raise HighbandError(f"{name} must be an integer from {minimum:,} to {maximum:,}, got {value!r}")


class BlockValidator:
    """Validates an extender's arguments, then its blocks: ``(sample,)``, or ``(channels, sample)`` if that is set."""

    def __init__(self, model: Model, strength: float, channels: int | None) -> None:
        if not isinstance(model, Model):
            raise HighbandError(f"model must be a result of highband.load, got {type(model).__name__}")
        validate_strength(strength)
        self.is_flat = channels is None
        self.channel_count = 1 if channels is None else validate_integer("channels", channels, 1, MAX_CHANNELS)
        self._is_closed = False

    def validate_block(self, block: ArrayLike, last: bool) -> Array:
        """Return `block` as float32 ``(channel, sample)``. An invalid block leaves the state unchanged."""
        self.require_open()
        samples = convert_to_float(block)
        if self.is_flat and samples.ndim != 1:
            raise HighbandError(f"samples must have shape (samples,) unless `channels` is set, got {samples.shape}")
        if not self.is_flat and samples.shape[:-1] != (self.channel_count,):
            raise HighbandError(f"samples must have shape ({self.channel_count}, samples), got {samples.shape}")
        self._is_closed = last
        return samples[None] if self.is_flat else samples

    def validate_channel(self, channel: int) -> int:
        """Return `channel` as an int. Raise `HighbandError` unless it is the index of a channel."""
        return validate_integer("channel", channel, 0, self.channel_count - 1)

    def restore_shape(self, samples: Array) -> Array:
        """Return ``(channel, sample)`` `samples` without the channel axis if the input blocks have none."""
        return samples[0] if self.is_flat else samples

    def require_open(self) -> None:
        """Raise `HighbandError` if the last block has been processed."""
        if self._is_closed:
            raise HighbandError("the audio has ended, with flush() or last=True: create a new Stream or Extender")


class Extender:
    """Extends 8 kHz speech block by block. The concatenated outputs are sample-aligned with the inputs.

    Block boundaries affect the result only by rounding. An invalid block raises `HighbandError` and leaves the state
    unchanged, so it can be corrected and passed again.

    Parameters
    ----------
    model
        A result of `highband.load`.
    strength
        The level of the highband: 0 adds nothing, 1 is the model's estimate, and 2 is the brightest.
    channels
        The number of rows of each ``(channel, sample)`` block. By default blocks are one-dimensional.
    """

    def __init__(self, model: Model, strength: float = 1.0, *, channels: int | None = None) -> None:
        self._validator = BlockValidator(model, strength, channels)
        self._processor = model.create_processor(float(strength), self._validator.channel_count)

    @property
    def delay(self) -> int:
        """The maximum number of 16 kHz samples by which the output lags the input."""
        return self._processor.delay

    def __call__(self, narrow: ArrayLike, *, last: bool = False) -> Array:
        """Process one block.

        Parameters
        ----------
        narrow : (sample,) or (channel, sample)
            8 kHz audio of any length: floats with full scale at 1, or int16 or int32 PCM.
        last
            Whether this is the final block, after which all remaining output is returned.

        Returns
        -------
        (sample,) or (channel, sample)
            The float32 16 kHz samples that are complete.
        """
        return self._validator.restore_shape(self._processor(self._validator.validate_block(narrow, last), last))

    def reset(self, channel: int = 0) -> None:
        """Start a new call on `channel`, discarding the state of its previous call. Other channels continue."""
        self._validator.require_open()
        self._processor.reset(self._validator.validate_channel(channel))


def extend_narrowband(narrow: ArrayLike, model: Model, strength: float = 1.0) -> Array:
    """Return the ``(sample,)`` 8 kHz speech `narrow` as float32 at 16 kHz, with the highband that `model` estimates."""
    return Extender(model, strength)(narrow, last=True)
