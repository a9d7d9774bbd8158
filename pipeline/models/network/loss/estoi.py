"""Differentiable ESTOI, the extended short-time objective intelligibility (Jensen and Taal, IEEE/ACM TASLP 2016)."""

import jax.numpy as jnp
import numpy as np

from highband.pipeline.models.network.loss import spectrograms
from highband.pipeline.models.network.loss.spectrograms import EPSILON, PERCEPTUAL_FRAME_SIZE, Tensor

THIRD_OCTAVE_EDGES_HZ = 150 * 2 ** ((np.arange(16) - 0.5) / 3)
WINDOW_FRAMES = 24  # 384 ms; the windows overlap by half

_TO_THIRD_OCTAVES = spectrograms.make_band_sum_matrix(PERCEPTUAL_FRAME_SIZE, THIRD_OCTAVE_EDGES_HZ)


def compute_score(reference: Tensor, degraded: Tensor) -> Tensor:
    """Compute the mean spectral correlation of third-octave envelopes, over the reference's speech frames.

    Parameters
    ----------
    reference, degraded : (segment, frame, bin)
        Power spectrograms with frames of `PERCEPTUAL_FRAME_SIZE` samples.

    Returns
    -------
    (segment,)
        From about 0 to 1, which is best.
    """
    segment_count, frame_count, _ = reference.shape
    starts = np.arange(0, frame_count - WINDOW_FRAMES + 1, WINDOW_FRAMES // 2)
    frame_indices = starts[:, None] + np.arange(WINDOW_FRAMES)
    is_speech = spectrograms.detect_active_frames(reference)[:, frame_indices, None]

    def normalize_envelopes(power: Tensor) -> Tensor:
        """Return ``(segment, window, frame, band)`` envelopes at zero mean and unit norm: over time, then bands."""
        envelopes = jnp.sqrt(power @ _TO_THIRD_OCTAVES)[:, frame_indices]
        mean = (envelopes * is_speech).sum(axis=2, keepdims=True) / (is_speech.sum(axis=2, keepdims=True) + EPSILON)
        normalized = _scale_to_unit_norm((envelopes - mean) * is_speech, axis=2)
        return _scale_to_unit_norm(normalized - normalized.mean(axis=3, keepdims=True), axis=3)

    correlations = (normalize_envelopes(reference) * normalize_envelopes(degraded)).sum(axis=3)
    return 1 - spectrograms.compute_weighted_mean(
        1 - correlations.reshape(segment_count, -1), is_speech.reshape(segment_count, -1)
    )


def _scale_to_unit_norm(values: Tensor, axis: int) -> Tensor:
    return values / jnp.sqrt(jnp.square(values).sum(axis=axis, keepdims=True) + 1e-7)
