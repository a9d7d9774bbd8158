"""Differentiable versions of the scores of `metrics.spectral`, and scores for fricatives and for tones."""

import jax.numpy as jnp
import numpy as np

from highband.pipeline.dsp.filterbanks import select_bins
from highband.pipeline.dsp.frames import DB_PER_LOG_POWER, WIDE_HOP
from highband.pipeline.models.network.loss import spectrograms
from highband.pipeline.models.network.loss.spectrograms import EPSILON, Tensor, compute_spectrogram, convert_to_power
from highband.pipeline.typing import Array

FRAME_SIZE = 2 * WIDE_HOP
LSD_FRAME_SIZE = 2048
POWER_FLOOR = 1e-8
QUIET_QUANTILE = 0.1  # of frame energy; hiss is measured below it
MAX_PASSBAND_SNR_DB = 42.0  # a soft limit
FRICATIVE_POWER_RATIO = 3.0  # of the highband to the narrowband, above which a frame is a fricative
TYPICAL_FRICATIVE_FRAMES = 10  # per segment
MAX_TONE_FLATNESS_DB = -44.0  # the spectral flatness of a steady tone is below it, and that of speech above
MAX_TONE_SNR_DB = 60.0  # a soft limit


def _make_band_mean_matrix(edges_hz: Array) -> Array:
    sums = spectrograms.make_band_sum_matrix(FRAME_SIZE, edges_hz)
    return sums / sums.sum(axis=0)


_TO_ENVELOPE_BANDS = _make_band_mean_matrix(np.arange(4000, 7001, 500))
_TO_TRANSITION_BANDS = _make_band_mean_matrix(np.arange(3100, 4301, 300))
_TO_HALF_BANDS = _make_band_mean_matrix(np.array([0, 4000, 8000]))
_TO_PASSBAND = spectrograms.make_band_sum_matrix(FRAME_SIZE, np.array([400, 2850]))[:, 0]
_TONE_BINS = select_bins(300, 3500)


def compute_lsd(reference: Tensor, degraded: Tensor) -> Tensor:
    """Return the ``(segment,)`` log-spectral distance, in bels, of ``(segment, sample)`` `degraded` to `reference`."""
    ratios = compute_spectrogram(degraded, LSD_FRAME_SIZE) / compute_spectrogram(reference, LSD_FRAME_SIZE)
    return jnp.sqrt(jnp.square(jnp.log10(ratios)).mean(axis=-1) + 1e-4).mean(axis=1)


def compute_tone_distortion(reference: Tensor, degraded: Tensor, baseline: Tensor) -> Tensor:
    """Return the ``(segment,)`` mean, over all frames, of the change that extension makes to steady tones.

    In a frame where `reference` is a tone, that is the SNR of `degraded` against `baseline`, in dB below
    `MAX_TONE_SNR_DB`. In any other frame it is zero.
    """
    reference_power = compute_spectrogram(reference, FRAME_SIZE)
    bins = reference_power[..., _TONE_BINS]
    flatness_db = DB_PER_LOG_POWER * (jnp.log(bins).mean(axis=-1) - jnp.log(bins.mean(axis=-1)))
    is_tone = spectrograms.detect_active_frames(reference_power) & (flatness_db < MAX_TONE_FLATNESS_DB)
    error_ratio = compute_spectrogram(degraded - baseline, FRAME_SIZE).sum(axis=-1) / reference_power.sum(axis=-1)
    return (DB_PER_LOG_POWER * jnp.log1p(error_ratio * 10 ** (MAX_TONE_SNR_DB / 10)) * is_tone).mean(axis=1)


def compute_band_scores(reference: Tensor, degraded: Tensor) -> dict[str, Tensor]:
    """Compare the band levels of two signals.

    Parameters
    ----------
    reference, degraded : (segment, sample)
        At 16 kHz.

    Returns
    -------
    dict of (segment,), in dB
        - ``envelope_db``, ``join_db``: the RMS error of band levels in speech, at 4-7 kHz and at 3.1-4.3 kHz.
        - ``hiss_db``: the excess of the highband's level in the quietest frames.
        - ``kept_db``: the SNR of the passband, 400-2800 Hz.
        - ``fricative_db``: the deficit of the highband's level in fricatives.
    """
    reference_stft = spectrograms.compute_stft(reference, FRAME_SIZE)
    degraded_stft = spectrograms.compute_stft(degraded, FRAME_SIZE)
    reference_power = convert_to_power(reference_stft)
    degraded_power = convert_to_power(degraded_stft)
    is_speech = spectrograms.detect_active_frames(reference_power)

    def compute_excess_db(band_matrix: Array) -> Tensor:
        ratios = (degraded_power @ band_matrix + POWER_FLOOR) / (reference_power @ band_matrix + POWER_FLOOR)
        return DB_PER_LOG_POWER * jnp.log(ratios)

    def compute_rms_error_db(band_matrix: Array) -> Tensor:
        errors_db = jnp.sqrt(jnp.square(compute_excess_db(band_matrix)).mean(axis=-1) + 0.01)
        return spectrograms.compute_weighted_mean(errors_db, is_speech)

    narrowband_power, highband_power = jnp.moveaxis(reference_power @ _TO_HALF_BANDS, -1, 0)
    _, highband_excess_db = jnp.moveaxis(compute_excess_db(_TO_HALF_BANDS), -1, 0)
    energy = reference_power.sum(axis=-1)
    is_quiet = energy <= jnp.quantile(energy, QUIET_QUANTILE, axis=1, keepdims=True)
    is_fricative = is_speech & (highband_power > FRICATIVE_POWER_RATIO * narrowband_power)
    error_energy = (convert_to_power(degraded_stft - reference_stft) @ _TO_PASSBAND).sum(axis=1)
    relative_error = error_energy / ((reference_power @ _TO_PASSBAND).sum(axis=1) + EPSILON)
    return {
        "envelope_db": compute_rms_error_db(_TO_ENVELOPE_BANDS),
        "join_db": compute_rms_error_db(_TO_TRANSITION_BANDS),
        "hiss_db": spectrograms.compute_weighted_mean(jnp.maximum(highband_excess_db, 0), is_quiet),
        "kept_db": -DB_PER_LOG_POWER * jnp.log(relative_error + 10 ** (-MAX_PASSBAND_SNR_DB / 10)),
        "fricative_db": (jnp.maximum(-highband_excess_db, 0) * is_fricative).sum(axis=1) / TYPICAL_FRICATIVE_FRAMES,
    }
