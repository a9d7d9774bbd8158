"""Gaussian noise with a fixed seed, so that an output depends only on its input."""

import copy
from functools import cache, cached_property

import numpy as np

from highband.pipeline.typing import Array

CACHED_SAMPLES = 1 << 19  # 33 s at 16 kHz: longer than most utterances


class NoiseGenerator:
    """A stream of white noise at unit power. Sampling is slow, so all instances share a cached prefix."""

    def __init__(self) -> None:
        self._buffer, _ = _generate_prefix()

    def __call__(self, count: int) -> Array:
        """Return the next `count` samples, as float32. The array may be read-only."""
        cached = self._buffer[:count]
        self._buffer = self._buffer[count:]
        if len(cached) == count:
            return cached
        return np.concatenate([cached, self._rng.standard_normal(count - len(cached), np.float32)])

    @cached_property
    def _rng(self) -> np.random.Generator:
        _, rng = _generate_prefix()
        return copy.deepcopy(rng)


@cache
def _generate_prefix() -> tuple[Array, np.random.Generator]:
    """Return the first `CACHED_SAMPLES` samples, and the generator in its state after them."""
    rng = np.random.default_rng(0)
    samples = rng.standard_normal(CACHED_SAMPLES, np.float32)
    samples.flags.writeable = False
    return samples, rng
