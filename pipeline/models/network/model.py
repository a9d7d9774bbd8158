"""The network's implementation of the `Model` protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from highband.pipeline.models.base import ArraySource
from highband.pipeline.models.network import estimator
from highband.pipeline.models.network.processor import NetworkProcessor
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """A trained network: its `recipe`, its `weights` by name, and its training provenance, `about`."""

    recipe: Recipe
    weights: dict[str, Array] = field(repr=False)
    about: dict[str, Any] = field(default_factory=dict)

    batches_channels = True

    @classmethod
    def from_arrays(cls, recipe: Recipe, arrays: ArraySource, attributes: Mapping[str, Any]) -> Self:
        """Rebuild a network from the results of `to_arrays` and `to_attributes`."""
        assert recipe.network is not None
        matrices = {name: arrays[f"network_{name}"] for name in estimator.get_dense_shapes(recipe.network)}
        return cls(recipe, estimator.unpack_weights(matrices), attributes["about"])

    def to_arrays(self) -> dict[str, Array]:
        """Return each dense layer's matrix, with its bias as the last row."""
        return {f"network_{name}": matrix for name, matrix in estimator.pack_weights(self.weights).items()}

    def to_attributes(self) -> dict[str, Any]:
        """Return the training provenance."""
        return {"about": self.about}

    def create_processor(self, strength: float, channel_count: int) -> NetworkProcessor:
        """Create a processor that computes `channel_count` channels in one batch."""
        assert self.recipe.network is not None
        return NetworkProcessor(self.recipe.network, self.weights, strength, channel_count)

    def describe(self) -> dict[str, Any]:
        """Return the number of weights."""
        return {"weights": sum(values.size for values in self.weights.values()), "levels": []}

    def truncate(self, level: int) -> Self:
        """Return this model: a network has no tree levels."""
        return self

    def estimate_envelopes(self, narrow: Array) -> None:
        """Return None: a network estimates no LP models."""
