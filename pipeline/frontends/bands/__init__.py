"""The front end ``bands``: subband levels of the STFT, independent of input level and telephone channel.

Every feature and target is a log power ratio, so the recording's level cancels. Long-term spectra of speech and of
pauses characterize the telephone channel, the speaker and the noise. The targets cover all that a telephone channel
may attenuate: the lowband below 300 Hz, the transition band from 3 to 4 kHz, and the highband.
"""

import numpy as np

from highband.pipeline.dsp.frames import DB_PER_LOG_POWER, WIDE_BIN_COUNT, WIDE_HOP, compute_spectra, frames
from highband.pipeline.frontends.bands import layout
from highband.pipeline.frontends.bands.analysis import FRAME_FEATURES, LONG_TERM_FEATURES, BandsAnalyser
from highband.pipeline.frontends.bands.layout import LOW_COLUMNS, TARGETS, BandsAnalysis
from highband.pipeline.frontends.bands.synthesis import BandsSynthesiser
from highband.pipeline.frontends.base import Column, FrontEnd
from highband.pipeline.typing import Array

# Targets are clipped to the range that synthesis can use, so that outliers do not affect the mixture.
TARGET_RANGE_DB = (-65, 45)
LOW_TARGET_RANGE_DB = (-3, 24)

# A 16 kHz frame has twice the samples, and so four times the power per bin, of an 8 kHz frame.
_TO_TARGET_POWERS = layout.stack_band_matrices(*layout.TARGET_EDGES_HZ, bin_count=WIDE_BIN_COUNT) / 4


class BandsFrontEnd(FrontEnd, frozen=True, tag="bands"):
    """The levels of 18 subbands, estimated from the frame's spectrum and long-term spectra. It has no settings."""

    @property
    def feature_columns(self) -> tuple[Column, ...]:
        """The frame's features, then the long-term features."""
        return FRAME_FEATURES + LONG_TERM_FEATURES

    @property
    def target_columns(self) -> tuple[Column, ...]:
        """The subbands of the lowband, the transition band and the highband."""
        return TARGETS

    @property
    def frame_feature_count(self) -> int:
        """The number of features before the long-term features."""
        return len(FRAME_FEATURES)

    @property
    def heads(self) -> dict[str, range]:
        """One mixture for all targets."""
        return {"levels": range(len(TARGETS))}

    @property
    def target_weights(self) -> Array:
        """The ``(target,)`` weights of errors: highest from 4 to 7 kHz, and lowest in the top subband."""
        weights = np.array([1.0 if 4000 <= target.low_hz < 7000 else 0.6 for target in TARGETS])
        weights[-1] = 0.3
        return weights

    def analyser(self) -> BandsAnalyser:
        """Create an analyser for a new stream."""
        return BandsAnalyser()

    def synthesiser(self, strength: float) -> BandsSynthesiser:
        """Create a synthesiser for a new stream. `strength` is from 0 (adds nothing) to 2 (no attenuation)."""
        return BandsSynthesiser(strength)

    def targets(self, wideband: Array, analysis: BandsAnalysis) -> Array:
        """Return the ``(frame, 18)`` subband levels of `wideband`, relative to `analysis.reference_levels`."""
        windowed_frames = frames(wideband, WIDE_HOP)[: len(analysis.reference_levels)] * layout.WIDE_WINDOW
        power = layout.compute_power_without_dc(compute_spectra(windowed_frames))
        levels = np.log(power @ _TO_TARGET_POWERS + layout.POWER_FLOOR) - analysis.reference_levels
        levels[:, LOW_COLUMNS] = _clip_levels(levels[:, LOW_COLUMNS], *LOW_TARGET_RANGE_DB)
        return _clip_levels(levels, *TARGET_RANGE_DB)


def _clip_levels(levels: Array, min_db: float, max_db: float) -> Array:
    return np.clip(levels, min_db / DB_PER_LOG_POWER, max_db / DB_PER_LOG_POWER)
