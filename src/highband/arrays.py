"""Extending an array in one call. This connects the pipeline, which reads no files, to the bundled model."""

from functools import cache

from numpy.typing import ArrayLike

from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.errors import HighbandError
from highband.pipeline.inference.passages.extender import PassageExtender
from highband.pipeline.models.base import Model
from highband.pipeline.samples import convert_to_array, validate_int32_scale
from highband.pipeline.typing import Array
lazy from highband.storage.datasets.models import load

MAX_TYPICAL_CHANNELS = 8  # an array with more rows than this, and more rows than columns, is taken to be transposed


def extend(
    audio: ArrayLike,
    model: Model | None = None,
    strength: float = 1.0,
    *,
    rate: int = NARROW_RATE,
    out_rate: int = WIDE_RATE,
) -> Array:
    """Restore the highband of the passages that came through a telephone. Other passages are only resampled.

    Parameters
    ----------
    audio : (sample,) or (channel, sample)
        Floats with full scale at 1, or int16 or int32 PCM.
    model
        A result of `highband.load`. By default the bundled model, which each process reads once.
    strength
        The level of the highband: 0 adds nothing, 1 is the model's estimate, and 2 is the brightest.
    rate, out_rate
        The sample rates of `audio` and of the result, from 1,000 to 384,000 Hz.

    Returns
    -------
    (sample,) or (channel, sample)
        float32 samples that are aligned with `audio` and have the same duration.

    Raises
    ------
    HighbandError
        If an argument is out of range, or `audio` is not finite, is on the wrong scale, or appears to be transposed.
    """
    samples = convert_to_array(audio)
    validate_int32_scale(samples)
    model = _load_bundled_model() if model is None else model
    extender = PassageExtender(model, strength, rate=rate, out_rate=out_rate, channels=_count_channels(samples.shape))
    return extender(samples, last=True)


@cache
def _load_bundled_model() -> Model:
    return load()


def _count_channels(shape: tuple[int, ...]) -> int | None:
    """Return the number of channels of an array of `shape`, or None if it is one-dimensional."""
    if len(shape) == 1:
        return None
    if len(shape) != 2:
        raise HighbandError(f"audio must have shape (samples,) or (channels, samples), got {shape}")
    rows, columns = shape
    if rows > max(columns, MAX_TYPICAL_CHANNELS):
        raise HighbandError(f"audio must have shape (channels, samples), got {shape}: pass its transpose")
    return rows
