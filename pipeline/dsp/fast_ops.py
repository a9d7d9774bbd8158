"""NumPy operations in the forms with the lowest call overhead, which dominates for a live stream's small blocks."""

import numpy as np

from highband.pipeline.typing import Array

MAX_UNBATCHED_ROWS = 3  # up to this count, one product per row is faster than packing the matrix for all rows


def make_scalar(value: float) -> Array:
    """Return `value` as a 0-d float32 array. NumPy would convert a Python number again in every operation."""
    return np.array(value, np.float32)


def clamp(values: Array, low: float, high: float) -> Array:
    """Return ``np.clip(values, low, high)``."""
    return np.minimum(np.maximum(values, low), high)


def compute_peak_magnitude(values: Array) -> float:
    """Return ``abs(values).max()`` for real `values` of any shape: 0 if there are none, and NaN if any is NaN."""
    flat = values.ravel(order="K")
    return max(flat.item(flat.argmax()), -flat.item(flat.argmin())) if flat.size else 0.0


def apply_matrix(values: Array, matrix: Array) -> Array:
    """Return ``values @ matrix`` for ``(frame, channel, input)`` `values`, which may be a NumPy or JAX array."""
    frame_count, channel_count, input_size = values.shape
    if frame_count * channel_count <= MAX_UNBATCHED_ROWS:
        return values @ matrix
    return (values.reshape(-1, input_size) @ matrix).reshape(frame_count, channel_count, -1)
