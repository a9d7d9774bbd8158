"""Attenuation of estimated subband levels in proportion to their uncertainty.

Overestimating the highband is heard as lisping or hiss, and underestimating it only as a muffled voice (section
2.3.4). So each level is lowered by a multiple of its posterior standard deviation: the *attenuation factor*. The
constants were tuned on PESQ, not learned.
"""

from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.fast_ops import clamp
from highband.pipeline.dsp.frames import DB_PER_LOG_POWER
from highband.pipeline.frontends.bands.layout import LOW_COLUMNS, TARGETS, TRANSITION_COLUMNS, BandsAnalysis
from highband.pipeline.typing import Array


class ChannelRule(NamedTuple):
    """Adds ``(target,)`` `extra_factors`, on a linear ramp from none at a cue of `off_db` to all at `on_db`."""

    off_db: float
    on_db: float
    extra_factors: Array


class FrameRule(NamedTuple):
    """Reduces a frame's factors by the fraction `discount`, on a tanh ramp of its estimated 4-7 kHz level.

    The ramp is centred on `threshold_db`, relative to the long-term speech level. A negative `width_db` selects the
    frames below the threshold.
    """

    threshold_db: float
    width_db: float
    discount: float


def _expand_regions(*, low: float = 0, transition: float = 0, to_7_khz: float = 0, to_8_khz: float = 0) -> Array:
    """Return a ``(target,)`` array from one value for each of four frequency regions."""
    values = np.array([to_7_khz if target.high_hz <= 7000 else to_8_khz for target in TARGETS], np.float32)
    values[LOW_COLUMNS] = low
    values[TRANSITION_COLUMNS] = transition
    return values


def _stack_fields(*rules: ChannelRule | FrameRule) -> list[Array]:
    """Return one ``(rule, ...)`` array for each field of `rules`."""
    return [np.array(field, np.float32) for field in zip(*rules, strict=True)]


BASE_FACTORS = _expand_regions(low=0.6, transition=0.6, to_7_khz=0.49, to_8_khz=0.4)

# A cutoff near 3 kHz. The cue is `BandsAnalysis.rolloff_3_khz`.
LOW_CUTOFF_RULE = ChannelRule(off_db=5, on_db=20, extra_factors=_expand_regions(to_7_khz=0.1, to_8_khz=0.1))
# Plain downsampling, after which highband errors are more audible than after G.712. The cue is `rolloff_4_khz`.
FULL_BAND_RULE = ChannelRule(off_db=8, on_db=5, extra_factors=_expand_regions(to_7_khz=0.39, to_8_khz=1.85))
# Background noise. The cue is `snr`.
LOW_SNR_RULE = ChannelRule(off_db=13, on_db=8, extra_factors=_expand_regions(transition=1, to_7_khz=1.2, to_8_khz=1.5))

WEAK_HIGHBAND_RULE = FrameRule(threshold_db=-40, width_db=-12, discount=1.15)  # too weak to be heard as lisping
FRICATIVE_RULE = FrameRule(threshold_db=-15, width_db=8, discount=0.4)

_OFF_DB, _ON_DB, _EXTRA_FACTORS = _stack_fields(LOW_CUTOFF_RULE, FULL_BAND_RULE, LOW_SNR_RULE)
_THRESHOLDS_DB, _WIDTHS_DB, _DISCOUNTS = _stack_fields(WEAK_HIGHBAND_RULE, FRICATIVE_RULE)
_RAMP_WIDTHS_DB = _ON_DB - _OFF_DB
_TO_4_7_KHZ_MEAN = (_expand_regions(to_7_khz=1) / _expand_regions(to_7_khz=1).sum())[:, None]


def compute_attenuation_factors(analysis: BandsAnalysis, estimates: Array) -> Array:
    """Compute the number of standard deviations to subtract from each estimate.

    Parameters
    ----------
    analysis
        Of the same frames as `estimates`.
    estimates : (frame, target)
        Levels relative to `analysis.reference_levels`.

    Returns
    -------
    (frame, target)
    """
    factors = _apply_frame_rules(analysis, estimates) * (BASE_FACTORS + _apply_channel_rules(analysis))
    factors[:, LOW_COLUMNS] = BASE_FACTORS[LOW_COLUMNS]
    return factors


def _apply_channel_rules(analysis: BandsAnalysis) -> Array:
    """Return the ``(frame, target)`` sum of the extra factors for the cues in `analysis`."""
    cues_db = np.concatenate([analysis.rolloff_3_khz, analysis.rolloff_4_khz, analysis.snr], axis=1) * DB_PER_LOG_POWER
    activations = clamp((cues_db - _OFF_DB) / _RAMP_WIDTHS_DB, 0, 1)
    return activations @ _EXTRA_FACTORS


def _apply_frame_rules(analysis: BandsAnalysis, estimates: Array) -> Array:
    """Return the ``(frame, 1)`` multiplier of the factors: 1 minus the discounts that apply to `estimates`."""
    highband_db = (estimates @ _TO_4_7_KHZ_MEAN + analysis.loudness) * DB_PER_LOG_POWER
    activations = (1 + np.tanh((highband_db - _THRESHOLDS_DB) / _WIDTHS_DB)) / 2
    return 1 - activations @ _DISCOUNTS[:, None]
