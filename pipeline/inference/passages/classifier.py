"""A small dilated convolutional network that classifies each frame's bandwidth, and the origin of its highband.

``corpus/train_passage_classifier.py`` trains the weights in ``data/classifier.npz``.
"""

from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from highband.pipeline.typing import Array

DILATIONS = (1, 2, 4, 8, 16)  # in frames, one per layer; every kernel has three taps


class ClassifierWeights(NamedTuple):
    """A pointwise input layer, one residual layer per dilation, and a linear output layer.

    Attributes
    ----------
    input_kernel : (feature, unit)
    input_bias : (unit,)
    layer_kernels : (layer, 3 * unit, unit)
        The taps before, at and after a frame, concatenated.
    layer_biases : (layer, unit)
    output_kernel : (unit, 2)
        To the log odds that the speech is narrowband, and that the highband is genuine rather than an artefact.
    """

    input_kernel: Array
    input_bias: Array
    layer_kernels: Array
    layer_biases: Array
    output_kernel: Array


@cache
def load_bundled_weights() -> ClassifierWeights:
    """Load the weights that ship with highband."""
    with (resources.files(__package__) / "data" / "classifier.npz").open("rb") as file:
        return ClassifierWeights(**np.load(file))


class FrameClassifier:
    """Evaluates the network on one stream, with a lookahead of ``sum(DILATIONS)`` frames."""

    def __init__(self, weights: ClassifierWeights) -> None:
        self._weights = weights
        self._layers = list(map(_ResidualLayer, weights.layer_kernels, weights.layer_biases, DILATIONS, strict=True))

    def __call__(self, features: Array, last: bool) -> Array:
        """Return the ``(frame, 2)`` log odds of the frames whose context ``(frame, feature)`` `features` complete."""
        hidden = np.maximum(features @ self._weights.input_kernel + self._weights.input_bias, 0)
        for layer in self._layers:
            hidden = layer(hidden, last)
        return hidden @ self._weights.output_kernel


class _ResidualLayer:
    """A streaming dilated convolution with a ReLU and a residual connection, zero-padded at both ends."""

    def __init__(self, kernel: Array, bias: Array, dilation: int) -> None:
        self._kernel = kernel
        self._bias = bias
        self._dilation = dilation
        self._padding = np.zeros((dilation, len(bias)), np.float32)
        self._buffer = self._padding

    def __call__(self, hidden: Array, last: bool) -> Array:
        buffered = np.concatenate([self._buffer, hidden, self._padding] if last else [self._buffer, hidden])
        frame_count = max(len(buffered) - 2 * self._dilation, 0)
        self._buffer = buffered[frame_count:]
        before = buffered[:frame_count]
        current = buffered[self._dilation :][:frame_count]
        after = buffered[2 * self._dilation :][:frame_count]
        return current + np.maximum(np.concatenate([before, current, after], axis=1) @ self._kernel + self._bias, 0)
