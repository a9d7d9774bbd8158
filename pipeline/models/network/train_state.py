"""The state of a network's training, as NumPy arrays that can be sent, averaged and stored without JAX."""

from typing import NamedTuple

from highband.pipeline.typing import Array


class TrainState(NamedTuple):
    """The `weights` after `step_count` steps, and the leaves of all other state: optax's, and any discriminators'.

    `optimizer_state` is empty at step 0.
    """

    weights: dict[str, Array]
    optimizer_state: list[Array]
    step_count: int
