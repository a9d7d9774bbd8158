"""Multi-resolution spectrogram discriminators, with least-squares (Mao et al., 2017) and feature-matching losses.

Scores against one reference reward the mean of all plausible highbands, which is smoother than any real one. A
discriminator penalizes that smoothness. Each is a stack of dilated convolutions along time, with the frequency bins as
input channels, so it knows what is natural at each frequency.
"""

import jax
import jax.numpy as jnp
import numpy as np

from highband.pipeline.models.network.loss import spectrograms
from highband.pipeline.models.network.loss.spectrograms import CUTOFF_HZ, EPSILON, Tensor, compute_bin_frequencies
from highband.pipeline.typing import Array

type Discriminator = list[tuple[Array, Array]]
"""The matrix and the bias of each convolution, and last those of the output."""

FRAME_SIZES = (128, 320, 1024)  # one discriminator each
DILATIONS = (1, 2, 4)
KERNEL_SIZE = 3
LEAKY_RELU_SLOPE = 0.2
LOG_POWER_MEAN = -12.0  # approximate, per sample, for speech at the training level
LOG_POWER_SCALE = 0.25  # approximately the reciprocal of the standard deviation
# The output's highband is brought to the reference's mean level before it is judged. A call does not reveal how bright
# its microphone was, and matching the average brightness costs PESQ without sounding more natural.
LEVEL_FRAME_SIZE = 320
LEVEL_BAND_HZ = (4200, CUTOFF_HZ)
LEVEL_FADE_HZ = (3400, 4200)  # over which the correction fades in
MAX_LOG_LEVEL_CORRECTION = 1.2  # of the amplitude: 10 dB


def initialize_discriminators(width: int, rng: np.random.Generator) -> list[Discriminator]:
    """Return random weights for one discriminator per frame size, with `width` channels in each layer."""

    def initialize_layer(input_size: int, output_size: int) -> tuple[Array, Array]:
        matrix = rng.normal(0, 1 / np.sqrt(input_size), (input_size, output_size))
        return matrix.astype(np.float32), np.zeros(output_size, np.float32)

    discriminators = []
    for frame_size in FRAME_SIZES:
        input_sizes = [_count_bins(frame_size)] + [width] * (len(DILATIONS) - 1)
        convolutions = [initialize_layer(KERNEL_SIZE * size, width) for size in input_sizes]
        discriminators.append([*convolutions, initialize_layer(width, 1)])
    return discriminators


def compute_losses(
    discriminators: list[Discriminator], reference: Tensor, degraded: Tensor, baseline: Tensor, min_hz: float
) -> dict[str, Tensor]:
    """Compute the losses of both players, as means over the discriminators.

    Parameters
    ----------
    discriminators
    reference, degraded, baseline : (segment, sample)
        The target, the network's output and the upsampled input, at 16 kHz.
    min_hz
        The discriminators judge the band above it, given `baseline` below it.

    Returns
    -------
    dict of scalars
        - ``discriminator``: the squared error of predicting 1 for `reference` and 0 for `degraded`. Chance is 0.5.
        - ``adversarial``: the squared distance from 1 of the predictions for `degraded`.
        - ``feature_matching``: the L1 distance between the two signals' activations, relative to the reference's.
    """
    log_gains = _measure_level_deficit(reference, degraded)
    losses = []
    for layers, frame_size in zip(discriminators, FRAME_SIZES, strict=True):
        condition = _compute_log_spectrogram(baseline, frame_size)
        is_judged = compute_bin_frequencies(frame_size)[: condition.shape[-1]] >= min_hz
        real_input = jnp.where(is_judged, _compute_log_spectrogram(reference, frame_size), condition)
        fake_input = jnp.where(is_judged, _compute_log_spectrogram(degraded, frame_size, log_gains), condition)
        *real_features, real_score = _apply_discriminator(layers, real_input)
        *fake_features, fake_score = _apply_discriminator(layers, fake_input)
        distances = [
            jnp.abs(fake - real).mean() / (jnp.abs(real).mean() + EPSILON)
            for real, fake in zip(real_features, fake_features, strict=True)
        ]
        losses.append(
            {
                "discriminator": jnp.square(1 - real_score).mean() + jnp.square(fake_score).mean(),
                "adversarial": jnp.square(1 - fake_score).mean(),
                "feature_matching": jnp.stack(distances).mean(),
            }
        )
    return {name: jnp.stack([loss[name] for loss in losses]).mean() for name in losses[0]}


def _count_bins(frame_size: int) -> int:
    return int((compute_bin_frequencies(frame_size) < CUTOFF_HZ).sum())


def _measure_level_deficit(reference: Tensor, degraded: Tensor) -> Tensor:
    """Return the ``(segment, 1, 1)`` mean log amplitude ratio of `reference` to `degraded` in speech's highband."""
    to_band = spectrograms.make_band_sum_matrix(LEVEL_FRAME_SIZE, np.array(LEVEL_BAND_HZ))[:, 0]
    reference_power = spectrograms.compute_spectrogram(reference, LEVEL_FRAME_SIZE)
    degraded_power = spectrograms.compute_spectrogram(degraded, LEVEL_FRAME_SIZE)
    log_ratios = jnp.log((reference_power @ to_band) / (degraded_power @ to_band)) / 2
    deficits = spectrograms.compute_weighted_mean(log_ratios, spectrograms.detect_active_frames(reference_power))
    return jnp.clip(deficits, -MAX_LOG_LEVEL_CORRECTION, MAX_LOG_LEVEL_CORRECTION)[:, None, None]


def _compute_log_spectrogram(samples: Tensor, frame_size: int, highband_log_gains: Tensor | float = 0.0) -> Tensor:
    """Return the standardized ``(segment, frame, bin)`` log power of `samples`, after `highband_log_gains`."""
    fade = np.interp(compute_bin_frequencies(frame_size), LEVEL_FADE_HZ, (0, 1))
    stft = spectrograms.compute_stft(samples, frame_size) * jnp.exp(highband_log_gains * fade.astype(np.float32))
    power = spectrograms.convert_to_power(stft)[..., : _count_bins(frame_size)]
    return (jnp.log(power / spectrograms.compute_window_energy(frame_size)) - LOG_POWER_MEAN) * LOG_POWER_SCALE


def _apply_discriminator(layers: Discriminator, spectrogram: Tensor) -> list[Tensor]:
    """Return the ``(segment, frame, channel)`` activations of each layer. The last is the score of each frame."""
    *convolutions, (output_matrix, output_bias) = layers
    activations = [spectrogram]
    for (matrix, bias), dilation in zip(convolutions, DILATIONS, strict=True):
        inputs = activations[-1]
        length = inputs.shape[1] - dilation * (KERNEL_SIZE - 1)
        taps = [inputs[:, tap * dilation : tap * dilation + length] for tap in range(KERNEL_SIZE)]
        activations.append(jax.nn.leaky_relu(jnp.concatenate(taps, axis=-1) @ matrix + bias, LEAKY_RELU_SLOPE))
    return [*activations[1:], activations[-1] @ output_matrix + output_bias]
