"""FIFO buffers of samples, which align streams that have different delays."""

import numpy as np

from highband.pipeline.typing import Array


class SampleQueue:
    """A FIFO of ``(sample,)`` float32 arrays. It keeps references to them, not copies."""

    def __init__(self) -> None:
        self._blocks: list[Array] = []
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def put(self, samples: Array) -> None:
        """Append `samples`."""
        if len(samples):
            self._blocks.append(samples)
            self._length += len(samples)

    def take(self, count: int) -> Array:
        """Remove and return the oldest `count` samples, or all if there are fewer."""
        if count <= 0 or not self._blocks:
            return np.empty(0, np.float32)
        buffered = self._blocks[0] if len(self._blocks) == 1 else np.concatenate(self._blocks)
        self._blocks = []
        self._length = 0
        self.put(buffered[count:])
        return buffered[:count]


def take_aligned(queues: list[SampleQueue]) -> Array:
    """Remove as many samples from each of `queues` as the shortest has, and return them as ``(queue, sample)``."""
    if len(queues) == 1:
        return queues[0].take(len(queues[0]))[None]
    count = min(map(len, queues))
    return np.stack([queue.take(count) for queue in queues])
