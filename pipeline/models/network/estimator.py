"""The recurrent network, which maps features to synthesis parameters, for NumPy and JAX arrays.

Each residual layer is a minimal GRU (Feng et al., *Were RNNs All We Needed?*, 2024) followed by a ReLU perceptron. The
gates depend only on the layer's input, so each matrix product covers a block of frames, and only an elementwise
recurrence is sequential. The decay per frame is at most `MAX_DECAY`: under 2% of any state remains after two seconds.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.fast_ops import apply_matrix, make_scalar
from highband.pipeline.models.network.analysis import FEATURE_COUNT
from highband.pipeline.models.network.synthesis import (
    HIGH_LEVELS,
    NOISE_LEVELS,
    list_parameter_names,
    list_parameter_values,
)
from highband.pipeline.network_config import NetworkConfig
from highband.pipeline.typing import Array

type Weights = dict[str, Array]
"""``NAME_matrix`` and ``NAME_bias`` for each dense layer NAME of `get_dense_shapes`."""
type ScanFunction = Callable[[Array, Array, Array], Array]

MAX_DECAY = 0.98
AMPLITUDE_DECAYS = np.array([0.8, 0.94, MAX_DECAY], np.float32)  # of three exponential averages of the amplitude
FEATURE_MEAN = make_scalar(-3)  # approximate
FEATURE_SCALE = make_scalar(0.25)  # approximately the reciprocal of the features' standard deviation
MAX_LOG_AMPLITUDE_RATIO = make_scalar(3)  # 26 dB, a soft limit
INPUT_SIZE = 2 * FEATURE_COUNT + 1 + len(AMPLITUDE_DECAYS)  # two frames' features, and four amplitude ratios

_ZERO = make_scalar(0)
_ONE = make_scalar(1)
_HALF_MAX_DECAY = make_scalar(MAX_DECAY / 2)
_AMPLITUDE_INPUT_GAINS = 1 - AMPLITUDE_DECAYS


class RecurrentState(NamedTuple):
    """The state that the network carries from one frame to the next.

    Attributes
    ----------
    mean_amplitudes : (channel, 3)
        Exponential averages, with `AMPLITUDE_DECAYS`.
    layer_states : tuple of (channel, recurrent_size)
    """

    mean_amplitudes: Array
    layer_states: tuple[Array, ...]

    @classmethod
    def from_zeros(cls, config: NetworkConfig, channel_count: int) -> RecurrentState:
        """Return the state of `channel_count` streams before their first frame."""
        shape = (channel_count, config.recurrent_size)
        layer_states = tuple(np.zeros(shape, np.float32) for _ in range(config.layer_count))
        return cls(np.zeros((channel_count, len(AMPLITUDE_DECAYS)), np.float32), layer_states)


def get_dense_shapes(config: NetworkConfig) -> dict[str, tuple[int, int]]:
    """Return the (input size, output size) of each dense layer for `config`, by name, in order of evaluation."""
    dense_shapes = {"input": (INPUT_SIZE, config.width)}
    for layer in range(config.layer_count):
        dense_shapes[f"layer_{layer}_gate"] = (config.width, 2 * config.recurrent_size)
        dense_shapes[f"layer_{layer}_hidden"] = (config.width + config.recurrent_size, config.hidden_size)
        dense_shapes[f"layer_{layer}_update"] = (config.hidden_size, config.width)
    return dense_shapes | {"output": (config.width, len(list_parameter_names(config)))}


def initialize_weights(config: NetworkConfig, seed: int) -> Weights:
    """Return random weights for `config` whose gains are near unity, and whose highband is weak."""
    rng = np.random.default_rng(seed)
    weights = {}
    for name, (input_size, output_size) in get_dense_shapes(config).items():
        standard_deviation = (0.05 if name == "output" else 0.7) / np.sqrt(input_size)
        weights[f"{name}_matrix"] = rng.normal(0, standard_deviation, (input_size, output_size)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(output_size, np.float32)
        if name.endswith("gate"):  # time constants from short to long
            weights[f"{name}_bias"][: config.recurrent_size] = np.linspace(-0.5, 2.5, config.recurrent_size)
    return weights | {"output_bias": list_parameter_values(config, "initial_value")}


def convert_weights(weights: Weights, source: NetworkConfig, target: NetworkConfig) -> Weights:
    """Return the `weights` of a network with config `source` as a starting point for one with `target`.

    The two differ at most in their synthesisers. New noise levels start equal to the replicated band's, each at half
    the power that it had, before the gate. Any other new output starts at its initial value.
    """
    source_columns = dict(zip(list_parameter_names(source), pack_weights(weights)["output"].T, strict=True))
    output = pack_weights(initialize_weights(target, seed=0))["output"]
    adds_noise = target.has_noise_excitation and not source.has_noise_excitation
    for column, name in zip(output.T, list_parameter_names(target), strict=True):
        source_name = name.replace(NOISE_LEVELS.name, HIGH_LEVELS.name) if adds_noise else name
        column[:] = source_columns.get(source_name, column)
        if adds_noise and source_name.startswith(HIGH_LEVELS.name):
            column[-1] -= np.log(2) / 2
    return weights | unpack_weights({"output": output})


def pack_weights(weights: Weights) -> dict[str, Array]:
    """Return the stored form of `weights`: each matrix with its bias as the last row. Fewer arrays load faster."""
    names = [key.removesuffix("_bias") for key in weights if key.endswith("_bias")]
    return {name: np.vstack([weights[f"{name}_matrix"], weights[f"{name}_bias"]]) for name in names}


def unpack_weights(packed: Mapping[str, Array]) -> Weights:
    """Invert `pack_weights`: split each array of `packed` into a matrix and a bias."""
    matrices = {f"{name}_matrix": rows[:-1] for name, rows in packed.items()}
    biases = {f"{name}_bias": rows[-1] for name, rows in packed.items()}
    return matrices | biases


def estimate_parameters(
    weights: Weights, features: Array, amplitude: Array, state: RecurrentState, scan: ScanFunction
) -> tuple[Array, RecurrentState]:
    """Run the network over a block of frames.

    Parameters
    ----------
    weights
    features : (frame + 1, channel, FEATURE_COUNT)
    amplitude : (frame + 1, channel, 1)
        Both from a `FrameAnalysis`. The last frame is only the lookahead, so the next block must begin with it.
    state
        Before the first frame.
    scan
        `recurrence.scan_recurrence`, or its equivalent for JAX.

    Returns
    -------
    synthesis_parameters : (frame, channel, parameter)
    state
        After the last frame before the lookahead.
    """
    xp = features.__array_namespace__()

    def apply_dense(name: str, inputs: Array) -> Array:
        outputs = apply_matrix(inputs, weights[name + "_matrix"])
        outputs += weights[name + "_bias"]
        return outputs

    current_amplitude = amplitude[:-1]
    increments = current_amplitude * _AMPLITUDE_INPUT_GAINS
    mean_amplitudes = scan(xp.zeros(increments.shape, np.float32) + AMPLITUDE_DECAYS, increments, state.mean_amplitudes)
    log_ratios = xp.log(xp.concatenate([amplitude[1:], mean_amplitudes], axis=-1) / current_amplitude)
    saturated_ratios = xp.tanh(log_ratios / MAX_LOG_AMPLITUDE_RATIO)
    normalized = (features - FEATURE_MEAN) * FEATURE_SCALE
    inputs = [normalized[:-1], normalized[1:], MAX_LOG_AMPLITUDE_RATIO * saturated_ratios]
    residual = apply_dense("input", xp.concatenate(inputs, axis=-1))

    final_states = []
    for layer, initial_state in enumerate(state.layer_states):
        gate_and_candidate = xp.tanh(apply_dense(f"layer_{layer}_gate", residual))
        size = initial_state.shape[-1]
        decay = (gate_and_candidate[..., :size] + _ONE) * _HALF_MAX_DECAY
        states = scan(decay, (_ONE - decay) * gate_and_candidate[..., size:], initial_state)
        hidden = xp.maximum(apply_dense(f"layer_{layer}_hidden", xp.concatenate([residual, states], axis=-1)), _ZERO)
        residual += apply_dense(f"layer_{layer}_update", hidden)
        final_states.append(states[-1])
    return apply_dense("output", residual), RecurrentState(mean_amplitudes[-1], tuple(final_states))
