"""Differentiable ViSQOL v3 in speech mode (Chinen et al., QoMEX 2020). Its "dB" is 10 log10 of an amplitude."""

import jax.numpy as jnp
import numpy as np

from highband.pipeline.models.network.loss import spectrograms
from highband.pipeline.models.network.loss.spectrograms import PERCEPTUAL_FRAME_SIZE, Tensor
from highband.pipeline.typing import Array

GAMMATONE_COUNT = 21
GAMMATONE_RANGE_HZ = (50, 8000)
EAR_Q = 9.26449  # with MIN_BANDWIDTH_HZ, it defines the equivalent rectangular bandwidth (ERB)
MIN_BANDWIDTH_HZ = 24.7
HANN_MEAN_SQUARE = 0.375
LONG_WINDOW_TAPS = (0.01, 0.235, 0.51, 0.235, 0.01)  # the power of ViSQOL's 80 ms window, distributed over frames
NSIM_TAPS = (0.1065, 0.787, 0.1065)  # the local window of the similarity, along time and along frequency
FLOOR_DB = -45.0  # both absolute and relative to each frame's peak
PATCH_FRAMES = 25  # 400 ms
VAD_THRESHOLD = 0.15  # relative to the loudest frame's power; it approximates ViSQOL's voice activity detector
MOS_SLOPE = 5.07  # of ViSQOL's nearly linear mapping from similarity to mean opinion score
MAX_MOS = 5.0


def _make_gammatone_matrix() -> Array:
    """Return the ``(bin, band)`` map from power spectra to the output power of ERB-spaced fourth-order gammatones."""
    corner_hz = EAR_Q * MIN_BANDWIDTH_HZ
    low_hz, high_hz = GAMMATONE_RANGE_HZ
    centres_hz = np.geomspace(low_hz + corner_hz, high_hz + corner_hz, GAMMATONE_COUNT + 1)[:-1] - corner_hz
    bandwidths_hz = 1.019 * (centres_hz / EAR_Q + MIN_BANDWIDTH_HZ)
    offsets_hz = spectrograms.compute_bin_frequencies(PERCEPTUAL_FRAME_SIZE)[:, None] - centres_hz
    responses = (1 + np.square(offsets_hz / bandwidths_hz)) ** -4
    window_energy = spectrograms.compute_window_energy(PERCEPTUAL_FRAME_SIZE)
    return (responses * HANN_MEAN_SQUARE * 2 / PERCEPTUAL_FRAME_SIZE / window_energy).astype(np.float32)


_TO_GAMMATONES = _make_gammatone_matrix()


def compute_score(reference: Tensor, degraded: Tensor) -> Tensor:
    """Compute the neurogram similarity (NSIM) of gammatone spectrograms, as a mean opinion score.

    Parameters
    ----------
    reference, degraded : (segment, frame, bin)
        Power spectrograms with frames of `PERCEPTUAL_FRAME_SIZE` samples.

    Returns
    -------
    (segment,)
        At most `MAX_MOS`.
    """
    level_gain = reference.sum(axis=(1, 2), keepdims=True) / degraded.sum(axis=(1, 2), keepdims=True)
    reference_db = 5 * jnp.log10(_smooth_along_axis(reference @ _TO_GAMMATONES, LONG_WINDOW_TAPS, 1))
    degraded_db = 5 * jnp.log10(_smooth_along_axis(degraded @ _TO_GAMMATONES * level_gain, LONG_WINDOW_TAPS, 1))
    floor_db = jnp.maximum(reference_db.max(axis=-1, keepdims=True) + FLOOR_DB, FLOOR_DB)
    reference_db = jnp.maximum(reference_db, floor_db)
    degraded_db = jnp.maximum(degraded_db, floor_db)
    has_signal = reference_db.max(axis=-1, keepdims=True) > FLOOR_DB + 1  # excludes a short segment's zero padding
    min_db = jnp.where(has_signal, reference_db, 0).min(axis=(1, 2), keepdims=True)
    similarity = _compute_nsim(jnp.maximum(reference_db - min_db, 0), jnp.maximum(degraded_db - min_db, 0))
    return MAX_MOS - MOS_SLOPE * spectrograms.compute_weighted_mean(
        1 - similarity, _estimate_patch_probability(reference)
    )


def _compute_nsim(reference: Tensor, degraded: Tensor) -> Tensor:
    """Return the ``(segment, frame)`` similarity of ``(segment, frame, band)`` levels `reference` and `degraded`."""

    def compute_local_mean(values: Tensor) -> Tensor:
        return _smooth_along_axis(_smooth_along_axis(values, NSIM_TAPS, 1), NSIM_TAPS, 2)

    reference_mean = compute_local_mean(reference)
    degraded_mean = compute_local_mean(degraded)
    reference_variance = jnp.maximum(compute_local_mean(reference**2) - reference_mean**2, 0)
    degraded_variance = jnp.maximum(compute_local_mean(degraded**2) - degraded_mean**2, 0)
    covariance = compute_local_mean(reference * degraded) - reference_mean * degraded_mean
    intensity = (2 * reference_mean * degraded_mean + 1e-4) / (reference_mean**2 + degraded_mean**2 + 1e-4)
    structure = (covariance + 0.01) / jnp.sqrt((reference_variance + 0.01) * (degraded_variance + 0.01))
    return (intensity * structure).mean(axis=-1)


def _smooth_along_axis(values: Tensor, taps: tuple[float, ...], axis: int) -> Tensor:
    """Convolve `values` with the symmetric `taps` along `axis`, with edge padding."""
    size = values.shape[axis]
    neighbours = np.clip(np.arange(size)[:, None] + np.arange(len(taps)) - len(taps) // 2, 0, size - 1)
    matrix = np.einsum("k,nkm->mn", taps, np.eye(size)[neighbours]).astype(np.float32)
    return jnp.moveaxis(jnp.moveaxis(values, axis, -1) @ matrix, -1, axis)


def _estimate_patch_probability(power: Tensor) -> Tensor:
    """Return the ``(segment, frame)`` probability that a frame of `power` is in a patch with speech, and so scored."""
    is_active = spectrograms.detect_active_frames(power, VAD_THRESHOLD)
    indices = np.arange(power.shape[1])
    shared_patch_probability = np.maximum(1 - np.abs(indices[:, None] - indices) / PATCH_FRAMES, 0).astype(np.float32)
    return (is_active[:, None] * shared_patch_probability).max(axis=-1)
