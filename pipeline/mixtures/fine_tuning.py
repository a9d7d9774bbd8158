"""Fine-tuning of a regression, and of the projection that feeds it, on the error of its estimates.

EM optimizes the likelihood of x as well as y. Gradient descent on the absolute estimation error optimizes the same
parameters for predicting y alone. The forward pass is `Regression.run_forward_pass`, as in inference.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from highband.pipeline.jit import compile_lazily
from highband.pipeline.mixtures.quadratic import get_product_indices
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.typing import Array

LOSS_SMOOTHING = 0.01  # the loss is sqrt(error ** 2 + this), in standardized units
INVERSE_TEMPERATURE = 0.3  # scales the scores: EM's posteriors are too sharp to pass gradients between components

# By checkpoint name, in the order of the fields of `FineTuningParameters` and of `AdamState`.
LEARNING_RATE_FACTORS = {"projection": 0.3, "coefficients": 0.4, "affine_maps": 1.0}
STATE_PREFIXES = ("parameters", "first_moments", "second_moments")

FIRST_MOMENT_RATE = np.float32(0.1)  # Adam's 1 - beta_1
SECOND_MOMENT_RATE = np.float32(0.005)  # Adam's 1 - beta_2
ADAM_EPSILON = np.float32(1e-7)
MOMENT_OFFSET = np.float32(1e-20)  # keeps the moments of an unused parameter from decaying into slow denormals


class FineTuningParameters(NamedTuple):
    """The trainable arrays, or their gradients: a ``(stacked, input)`` projection, and a `Regression`'s arrays."""

    projection: Array
    coefficients: Array
    affine_maps: Array

    @property
    def regression(self) -> Regression:
        """A regression that shares these arrays. Its variances are zero; see `compute_residual_variances`."""
        return Regression(self.coefficients, self.affine_maps, np.zeros(self.affine_maps.shape[:2], np.float32))


class AdamState(NamedTuple):
    """The parameters, and Adam's running means of their gradient and of its square."""

    parameters: FineTuningParameters
    first_moments: FineTuningParameters
    second_moments: FineTuningParameters

    @classmethod
    def from_regression(cls, projection: Array, regression: Regression) -> AdamState:
        """Return the initial state, for a ``(stacked, input)`` `projection` and the `regression` that EM fitted."""
        arrays = (projection, regression.coefficients * INVERSE_TEMPERATURE, regression.affine_maps)
        parameters = FineTuningParameters(*(np.array(array, np.float32, order="C") for array in arrays))
        first_moments = FineTuningParameters(*map(np.zeros_like, parameters))
        return cls(parameters, first_moments, deepcopy(first_moments))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> AdamState:
        """Invert `to_arrays`."""
        groups = ([arrays[f"{prefix}_{name}"] for name in LEARNING_RATE_FACTORS] for prefix in STATE_PREFIXES)
        return cls(*map(FineTuningParameters._make, groups))

    def to_arrays(self) -> dict[str, Array]:
        """Return every array, under a name such as ``first_moments_projection``."""
        return {
            f"{prefix}_{name}": values
            for prefix, group in zip(STATE_PREFIXES, self, strict=True)
            for name, values in zip(LEARNING_RATE_FACTORS, group, strict=True)
        }


def run_adamw_steps(
    start: AdamState,
    batches: Iterable[tuple[Array, Array]],
    learning_rates: Array,
    target_weights: Array,
    weight_decay: float,
) -> tuple[AdamState, float]:
    """Take one AdamW step on each batch.

    Parameters
    ----------
    start : AdamState
        Not modified.
    batches : iterable of ((point, stacked) array, (point, output) array)
        Standardized float32 inputs and targets.
    learning_rates : (batch,) array
    target_weights : (output,) array
        The weight of each output's error in the loss.
    weight_decay : float

    Returns
    -------
    state : AdamState
    loss : float
        The mean over the batches.
    """
    state = deepcopy(start)  # the updates are in place
    losses = []
    for (stacked, targets), learning_rate in zip(batches, learning_rates, strict=True):
        loss, gradient = compute_loss_and_gradient(state.parameters, stacked, targets, target_weights)
        losses.append(loss)
        for factor, *arrays in zip(LEARNING_RATE_FACTORS.values(), gradient, *state, strict=True):
            flat_arrays = (array.ravel() for array in arrays)
            _apply_adamw(np.float32(learning_rate * factor), np.float32(weight_decay), *flat_arrays)
    return state, float(np.mean(losses))


def compute_loss_and_gradient(
    parameters: FineTuningParameters, stacked: Array, targets: Array, target_weights: Array
) -> tuple[float, FineTuningParameters]:
    """Return the mean smoothed absolute error of one batch, and its gradient with respect to `parameters`.

    Parameters
    ----------
    parameters : FineTuningParameters
    stacked : (point, stacked) array
    targets : (point, output) array
    target_weights : (output,) array
    """
    regression = parameters.regression
    input_count = regression.input_count
    point_count = len(stacked)
    forward = regression.run_forward_pass(stacked @ parameters.projection)
    one_and_x = forward.quadratic_features[: 1 + input_count]
    errors = forward.estimates - targets.T
    magnitudes = np.sqrt(np.square(errors) + LOSS_SMOOTHING)
    loss = float((target_weights @ magnitudes).mean())

    # Backpropagation. Points lie along the last axis of each gradient.
    grad_estimates = errors / magnitudes * (target_weights[:, None] / point_count)
    grad_mean_maps = (grad_estimates[:, None] * one_and_x).reshape(-1, point_count)

    # Through the softmax: a score's gradient is proportional to its component's deviation from the mean estimate.
    grad_scores = regression.affine_maps.reshape(len(regression), -1) @ grad_mean_maps
    grad_scores -= (grad_estimates * forward.estimates).sum(axis=0)
    grad_scores *= forward.posteriors

    # The loss depends on x through the linear terms, the affine maps and the products.
    grad_terms = regression.coefficients.T @ grad_scores
    grad_x = grad_terms[1 : 1 + input_count] + np.einsum("oin,on->in", forward.mean_maps[:, 1:], grad_estimates)
    _add_product_gradients(grad_x, grad_terms[1 + input_count :], one_and_x[1:], *get_product_indices(input_count))

    return loss, FineTuningParameters(
        projection=stacked.T @ grad_x.T,
        coefficients=grad_scores @ forward.quadratic_features.T,
        affine_maps=(forward.posteriors @ grad_mean_maps.T).reshape(regression.affine_maps.shape),
    )


def compute_residual_sums(regression: Regression, points: Array, targets: Array) -> Array:
    """Return ``(component, 1 + output)`` sums over `points`: the posterior mass, then the weighted squared errors."""
    sums = np.zeros((len(regression), 1 + regression.output_count))
    for rows, forward in regression.iter_forward_passes(points):
        squared_errors = np.square(forward.estimates - targets[rows].T)
        sums += forward.posteriors @ np.vstack([np.ones_like(forward.log_density), squared_errors]).T
    return sums


def compute_residual_variances(sums: Array) -> Array:
    """Return ``(component, output)`` variances from `sums`, the total of `compute_residual_sums`.

    One pseudo-point with an error of 1 is added, so an unused component has the standardized targets' variance.
    """
    masses, squared_errors = np.hsplit(sums + 1, [1])
    return squared_errors / masses


@compile_lazily
def _add_product_gradients(grad_x: Array, grad_products: Array, x: Array, first: Array, second: Array) -> None:
    """Add to `grad_x` the gradient through each product ``x[first] * x[second]``."""
    for product in range(len(grad_products)):
        i = first[product]
        j = second[product]
        for point in range(x.shape[1]):
            grad_x[i, point] += grad_products[product, point] * x[j, point]
        for point in range(x.shape[1]):
            grad_x[j, point] += grad_products[product, point] * x[i, point]


@compile_lazily
def _apply_adamw(
    learning_rate: np.float32, weight_decay: np.float32, gradient: Array, values: Array, first: Array, second: Array
) -> None:
    """Update the flat `values`, and the `first` and `second` moments of their `gradient`, in place."""
    for n in range(len(values)):
        first[n] += FIRST_MOMENT_RATE * (gradient[n] + MOMENT_OFFSET - first[n])
        second[n] += SECOND_MOMENT_RATE * (gradient[n] * gradient[n] + MOMENT_OFFSET - second[n])
        values[n] -= learning_rate * (first[n] / (np.sqrt(second[n]) + ADAM_EPSILON) + weight_decay * values[n])
