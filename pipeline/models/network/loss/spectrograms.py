"""Spectrograms of ``(segment, sample)`` audio at 16 kHz in JAX, and the reductions that the scores share."""

import jax
import jax.numpy as jnp
import numpy as np

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.dsp.windows import make_hann_window
from highband.pipeline.typing import Array

type Tensor = jax.Array

PERCEPTUAL_FRAME_SIZE = 512  # PESQ's 32 ms. ViSQOL and ESTOI use the same frames, which saves two transforms.
QUANTIZATION_NOISE_POWER = 2.0**-30 / 12  # per sample, at 16 bits
CUTOFF_HZ = 7400  # above it, most recordings are dominated by the anti-aliasing filter, not by speech
SPEECH_THRESHOLD = 1e-4  # -40 dB, relative to a segment's loudest frame
EPSILON = 1e-12  # keeps the gradients of roots and ratios finite in silence


def compute_bin_frequencies(frame_size: int) -> Array:
    """Return the frequency in Hz of each bin of a frame of `frame_size` samples."""
    return np.fft.rfftfreq(frame_size, 1 / WIDE_RATE)


def compute_window_energy(frame_size: int) -> np.float32:
    """Return the sum of squares of the Hann window of `frame_size` samples."""
    return np.square(make_hann_window(frame_size)).sum()


def make_band_sum_matrix(frame_size: int, edges_hz: Array) -> Array:
    """Return the ``(bin, band)`` matrix that sums the bins of a `frame_size` frame between consecutive `edges_hz`."""
    frequencies_hz = compute_bin_frequencies(frame_size)[:, None]
    return ((edges_hz[:-1] <= frequencies_hz) & (frequencies_hz < edges_hz[1:])).astype(np.float32)


def compute_stft(samples: Tensor, frame_size: int) -> Tensor:
    """Return the complex ``(segment, frame, bin)`` STFT of `samples`, with Hann windows of `frame_size` at 50% overlap.

    Bins from `CUTOFF_HZ` up are zero, so that no score trains the network to imitate an anti-aliasing filter.
    """
    hops = samples.reshape(len(samples), -1, frame_size // 2)
    frames = jnp.concatenate([hops[:, :-1], hops[:, 1:]], axis=-1)
    return jnp.fft.rfft(frames * make_hann_window(frame_size)) * (compute_bin_frequencies(frame_size) < CUTOFF_HZ)


def convert_to_power(stft: Tensor) -> Tensor:
    """Return the power in each bin of `stft`, plus the expected power of 16-bit quantization noise."""
    noise_power = QUANTIZATION_NOISE_POWER * float(compute_window_energy(2 * (stft.shape[-1] - 1)))
    return jnp.square(stft.real) + jnp.square(stft.imag) + noise_power


def compute_spectrogram(samples: Tensor, frame_size: int) -> Tensor:
    """Return the ``(segment, frame, bin)`` power of ``compute_stft(samples, frame_size)``."""
    return convert_to_power(compute_stft(samples, frame_size))


def detect_active_frames(power: Tensor, threshold: float = SPEECH_THRESHOLD) -> Tensor:
    """Return a ``(segment, frame)`` mask of the frames of `power` above `threshold` times the segment's loudest."""
    energy = power.sum(axis=-1)
    return energy > threshold * energy.max(axis=1, keepdims=True)


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` along the last axis, or zero where all `weights` are zero."""
    return (values * weights).sum(axis=-1) / (weights.sum(axis=-1) + EPSILON)
