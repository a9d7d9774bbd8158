"""End-to-end training through the synthesiser, on a loss of the output waveform. This module needs JAX."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax

from highband.pipeline.dsp.excitation import NOISE_PERIOD_FRAMES, make_noise_spectra
from highband.pipeline.dsp.frames import WIDE_HOP
from highband.pipeline.models.network import loss
from highband.pipeline.models.network.analysis import FrameAnalysis
from highband.pipeline.models.network.batching import TrainingBatch
from highband.pipeline.models.network.estimator import RecurrentState, Weights, estimate_parameters
from highband.pipeline.models.network.loss import adversarial
from highband.pipeline.models.network.synthesis import NetworkSynthesiser, list_parameter_names
from highband.pipeline.models.network.train_state import TrainState
from highband.pipeline.network_config import AdversarialConfig, LossWeights, NetworkConfig, OptimizerConfig
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array

MAX_WARM_UP_STEPS = 100
MAX_WARM_UP_FRACTION = 0.1  # of all steps
ADAM_BETA_2 = 0.99
MAX_GRADIENT_NORM = 2.0
MUON_UPDATE_RMS = 0.2  # matches Adam's, so that both use one learning rate
ADVERSARIAL_RAMP = (0.08, 0.33)  # fractions of all steps. The discriminators learn alone before the first.


class _Schedule(NamedTuple):
    """One optimizer's hyperparameters."""

    step_count: float
    peak_learning_rate: float
    weight_decay: float


class _Hyperparameters(NamedTuple):
    """Values from the recipe. JAX traces them, so one compilation serves all configurations."""

    schedule: _Schedule
    score_weights: dict[str, float]
    discriminator_schedule: _Schedule
    adversarial_weights: dict[str, float]
    min_judged_hz: float


class _OptimizerState(NamedTuple):
    """All that training updates besides the network's weights. Its leaves are `TrainState.optimizer_state`."""

    network: Any
    discriminators: list[adversarial.Discriminator]
    discriminator_optimizer: Any


def run_training_steps(
    state: TrainState, training_batches: Iterable[TrainingBatch], recipe: Recipe, seed: int
) -> tuple[TrainState, dict[str, float]]:
    """Take one optimizer step on each batch, on the device that JAX selects.

    Parameters
    ----------
    state
        The state to continue from. It is not modified.
    training_batches
        One or more.
    recipe
        Its ``optimizer.step_count`` is the length of the complete learning-rate schedule, not of this call.
    seed
        Of the discriminators' initial weights. Replicas that are averaged need the same one.

    Returns
    -------
    state
        After the last step.
    mean_losses
        Over these steps: ``loss``, the weighted sum of the scores, and with discriminators their own loss,
        ``discriminator``.
    """
    config, adversarial_config = recipe.network, recipe.adversarial
    hyperparameters = _collect_hyperparameters(recipe.loss, recipe.optimizer, adversarial_config)
    weights = state.weights
    discriminators = []
    if adversarial_config:
        discriminators = adversarial.initialize_discriminators(adversarial_config.width, np.random.default_rng(seed))
    optimizer = _build_optimizer(hyperparameters.schedule)
    initial_state = _OptimizerState(optimizer.init(weights), discriminators, optimizer.init(discriminators))
    initial_leaves, structure = jax.tree.flatten(jax.device_get(initial_state))
    optimizer_state = jax.tree.unflatten(structure, state.optimizer_state or initial_leaves)
    judged_count = adversarial_config.segment_count if adversarial_config else 0
    step_losses = []
    for step, batch in enumerate(training_batches, state.step_count):
        weights, optimizer_state, losses = _take_step(
            weights, optimizer_state, batch, step, hyperparameters, config, judged_count
        )
        step_losses.append(losses)
        jax.block_until_ready(step_losses[-2:-1])  # the next batch is analysed during this step, but no further ahead
    weights, leaves, step_losses = jax.device_get((weights, jax.tree.leaves(optimizer_state), step_losses))
    mean_losses = {name: float(np.mean([losses[name] for losses in step_losses])) for name in reversed(step_losses[0])}
    return TrainState(weights, leaves, state.step_count + len(step_losses)), mean_losses


def extend_batch(weights: Weights, config: NetworkConfig, batch: TrainingBatch) -> Any:
    """Return the ``(segment, sample)`` 16 kHz output for `batch`, between the centres of frames 0 and -2."""
    analysis = batch.analysis
    state = RecurrentState.from_zeros(config, channel_count=analysis.features.shape[1])
    synthesis_parameters, _ = estimate_parameters(weights, analysis.features, analysis.amplitude, state, _scan_in_jax)
    noise_indices = (np.arange(len(synthesis_parameters))[:, None] + batch.noise_offsets) % NOISE_PERIOD_FRAMES
    noise: Any = jnp.asarray(make_noise_spectra())[noise_indices]
    return _overlap_add(NetworkSynthesiser(config)(analysis, synthesis_parameters, noise))


def _upsample_batch(analysis: FrameAnalysis) -> Any:
    """Return the input in `analysis` at 16 kHz, without extension, over the same interval as `extend_batch`."""
    config = NetworkConfig()
    synthesis_parameters: Any = jnp.zeros((*analysis.features[:-1].shape[:2], len(list_parameter_names(config))))
    return _overlap_add(NetworkSynthesiser(config, strength=0)(analysis, synthesis_parameters, None))


def _overlap_add(windowed_frames: Any) -> Any:
    """Return the ``(segment, sample)`` sum of ``(frame, segment, sample)`` frames, without inference's limiter."""
    hops = windowed_frames[:-1, :, WIDE_HOP:] + windowed_frames[1:, :, :WIDE_HOP]
    return hops.transpose(1, 0, 2).reshape(hops.shape[1], -1)


def _scan_in_jax(decay: Array, inputs: Array, initial: Array) -> Any:
    """Compute `recurrence.scan_recurrence` in JAX: sequentially on a CPU, and as a parallel scan on an accelerator."""

    def advance_state(state: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        frame_decay, frame_input = frame
        state = frame_decay * state + frame_input
        return state, state

    def compose_steps(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    if jax.default_backend() == "cpu":
        return jax.lax.scan(advance_state, initial, (decay, inputs))[1]
    total_decay, responses = jax.lax.associative_scan(compose_steps, (decay, inputs))
    return total_decay * initial + responses


def _collect_hyperparameters(
    loss_weights: LossWeights, optimizer_config: OptimizerConfig, adversarial_config: AdversarialConfig | None
) -> _Hyperparameters:
    adversarial_config = adversarial_config or AdversarialConfig()
    step_count = optimizer_config.step_count
    hyperparameters = _Hyperparameters(
        _Schedule(step_count, optimizer_config.learning_rate, optimizer_config.weight_decay),
        msgspec.structs.asdict(loss_weights),
        _Schedule(step_count, adversarial_config.learning_rate, 0),
        {"adversarial": adversarial_config.weight, "feature_matching": adversarial_config.feature_matching_weight},
        adversarial_config.min_hz,
    )
    return jax.tree.map(float, hyperparameters)


def _build_optimizer(schedule: _Schedule) -> optax.GradientTransformation:
    """Return Muon for the matrices and Adam for the biases, with linear warm-up and linear decay to zero."""
    step_count, peak_learning_rate, weight_decay = schedule
    warm_up_steps = jnp.minimum(MAX_WARM_UP_STEPS, MAX_WARM_UP_FRACTION * step_count)

    def compute_learning_rate(step: Any) -> Any:
        return peak_learning_rate * jnp.minimum((step + 1) / warm_up_steps, 1 - step / step_count)

    muon = optax.contrib.muon(
        compute_learning_rate, weight_decay=weight_decay, consistent_rms=MUON_UPDATE_RMS, adam_b2=ADAM_BETA_2
    )
    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(MAX_GRADIENT_NORM), muon)


def _apply_gradients(schedule: _Schedule, weights: Any, gradients: Any, optax_state: Any) -> tuple[Any, Any]:
    updates, optax_state = _build_optimizer(schedule).update(gradients, optax_state, weights)
    return optax.apply_updates(weights, updates), optax_state


@partial(jax.jit, static_argnames=("config", "judged_count"))
def _take_step(
    weights: Weights,
    state: _OptimizerState,
    batch: TrainingBatch,
    step: int,
    hyperparameters: _Hyperparameters,
    config: NetworkConfig,
    judged_count: int,
) -> Any:
    """Return `weights` and `state` after a step on `batch`, and the losses before it.

    The discriminators see the first `judged_count` segments, and are updated simultaneously with the network.
    """
    reference = jnp.asarray(batch.targets)
    baseline = _upsample_batch(batch.analysis)
    ramp = jnp.interp(step / hyperparameters.schedule.step_count, jnp.array(ADVERSARIAL_RAMP), jnp.array([0.0, 1.0]))

    def compute_adversarial_losses(discriminators: list[adversarial.Discriminator], output: Any) -> dict[str, Any]:
        real, fake, condition = (samples[:judged_count] for samples in (reference, output, baseline))
        return adversarial.compute_losses(discriminators, real, fake, condition, hyperparameters.min_judged_hz)

    def compute_network_loss(weights: Weights) -> Any:
        output = extend_batch(weights, config, batch)
        total = loss.combine_scores(loss.compute_scores(reference, output, baseline), hyperparameters.score_weights)
        losses = {"loss": total}
        if judged_count:
            terms = compute_adversarial_losses(state.discriminators, output)
            losses["discriminator"] = terms["discriminator"]
            total += ramp * sum(weight * terms[name] for name, weight in hyperparameters.adversarial_weights.items())
        return total, (output, losses)

    gradients, (output, losses) = jax.grad(compute_network_loss, has_aux=True)(weights)
    weights, network_state = _apply_gradients(hyperparameters.schedule, weights, gradients, state.network)
    if not judged_count:
        return weights, state._replace(network=network_state), losses
    gradients = jax.grad(lambda layers: compute_adversarial_losses(layers, output)["discriminator"])(
        state.discriminators
    )
    discriminator_state = _apply_gradients(
        hyperparameters.discriminator_schedule, state.discriminators, gradients, state.discriminator_optimizer
    )
    return weights, _OptimizerState(network_state, *discriminator_state), losses
