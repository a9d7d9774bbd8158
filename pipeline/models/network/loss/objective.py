"""The scores of a batch, and their weighted sum."""

from collections.abc import Mapping

import jax.numpy as jnp

from highband.pipeline.models.network.loss import estoi, pesq, spectral, visqol
from highband.pipeline.models.network.loss.spectrograms import PERCEPTUAL_FRAME_SIZE, Tensor, compute_spectrogram

PESQ_MARGIN = 0.1  # an improvement on upsampling of less than this is penalized too
MAX_SCORES = {
    "pesq": pesq.MAX_RAW_SCORE,
    "visqol": visqol.MAX_MOS,
    "estoi": 1.0,
    "kept_db": spectral.MAX_PASSBAND_SNR_DB,
}
"""The optimum of each score for which higher is better. Every other score has its optimum at zero."""


def compute_scores(reference: Tensor, degraded: Tensor, baseline: Tensor) -> dict[str, Tensor]:
    """Compute every term of the loss.

    Parameters
    ----------
    reference, degraded, baseline : (segment, sample)
        The target, the network's output and the upsampled input, at 16 kHz. The length is a multiple of 5120.

    Returns
    -------
    dict of (segment,)
        One entry for each field of `LossWeights`. ``pesq`` is the raw P.862 score. A *degradation* is the hinge loss
        of a score against that of `baseline`. `spectral.compute_band_scores` defines the scores in dB.
    """
    reference_power = compute_spectrogram(reference, PERCEPTUAL_FRAME_SIZE)
    degraded_power = compute_spectrogram(degraded, PERCEPTUAL_FRAME_SIZE)
    baseline_power = compute_spectrogram(baseline, PERCEPTUAL_FRAME_SIZE)
    quality = pesq.compute_raw_score(reference_power, degraded_power)
    intelligibility = estoi.compute_score(reference_power, degraded_power)
    baseline_quality = pesq.compute_raw_score(reference_power, baseline_power)
    return {
        "pesq": quality,
        "pesq_degradation": jnp.maximum(baseline_quality + PESQ_MARGIN - quality, 0),
        "estoi": intelligibility,
        "estoi_degradation": jnp.maximum(estoi.compute_score(reference_power, baseline_power) - intelligibility, 0),
        "visqol": visqol.compute_score(reference_power, degraded_power),
        "lsd": spectral.compute_lsd(reference, degraded),
        "tone_db": spectral.compute_tone_distortion(reference, degraded, baseline),
        **spectral.compute_band_scores(reference, degraded),
    }


def combine_scores(scores: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """Return the scalar loss: the batch mean of the distances of `scores` from their optima, summed with `weights`."""
    distances = {name: MAX_SCORES[name] - values if name in MAX_SCORES else values for name, values in scores.items()}
    terms = [weights[name] * distance for name, distance in distances.items()]
    return jnp.stack(terms).sum(axis=0).mean()
