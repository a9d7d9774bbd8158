"""Segmenting per-frame log odds into passages, as the best path through two states with a transition cost."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.fast_ops import clamp
from highband.pipeline.inference.passages.classifier import FrameClassifier, load_bundled_weights
from highband.pipeline.inference.passages.features import PassageFeatureExtractor, is_silent
from highband.pipeline.typing import Array

# These were tuned with the passage benchmark on the development splits.
MAX_LOG_ODDS = 6.0  # per frame, so that a single click cannot outweigh a transition
TRANSITION_COST = 65.0  # in log odds
LOG_ODDS_OFFSETS = np.array([0, 1], np.float32)  # recorded music is less distinct than the synthetic music of training

MAX_PENDING_FRAMES = 1000  # 20 s; the likelier state is then chosen, which bounds memory


class FrameRun(NamedTuple):
    """Consecutive 20 ms frames of one class. A passage may consist of several runs.

    A narrowband run `has_background` if its highband is genuine, as that of wideband music under a caller is.
    """

    is_narrowband: bool
    has_background: bool
    frame_count: int


class PassageDetector:
    """Segments one 16 kHz stream into narrowband and wideband runs, in a single pass."""

    def __init__(self) -> None:
        self._extractor = PassageFeatureExtractor()
        self._classifier = FrameClassifier(load_bundled_weights())
        self._bandwidth_decoder = ViterbiDecoder(TRANSITION_COST, MAX_PENDING_FRAMES)
        self._background_decoder = ViterbiDecoder(TRANSITION_COST, MAX_PENDING_FRAMES)
        self._narrowband_flags: list[bool] = []  # of the frames that only one decoder has decided
        self._genuine_flags: list[bool] = []
        self._pending_silence = np.empty(0, bool)  # one flag per frame in the classifier's lookahead

    def __call__(self, wide: Array, last: bool) -> list[FrameRun]:
        """Return the runs that the samples `wide` decide. After the `last` block, the runs cover every sample."""
        features = self._extractor(wide, last)
        log_odds = clamp(self._classifier(features, last) + LOG_ODDS_OFFSETS, -MAX_LOG_ODDS, MAX_LOG_ODDS)
        silence = np.concatenate([self._pending_silence, is_silent(features)])
        silence, self._pending_silence = np.split(silence, [len(log_odds)])
        log_odds[silence] = 0  # digital silence favours neither class, however long it lasts
        self._narrowband_flags += self._bandwidth_decoder(log_odds[:, 0], last)
        self._genuine_flags += self._background_decoder(log_odds[:, 1], last)
        decisions = list(zip(self._narrowband_flags, self._genuine_flags, strict=False))
        del self._narrowband_flags[: len(decisions)], self._genuine_flags[: len(decisions)]
        return [
            FrameRun(is_narrowband, is_narrowband and is_genuine, len(list(frames)))
            for (is_narrowband, is_genuine), frames in groupby(decisions)
        ]


class ViterbiDecoder:
    """Online Viterbi decoding of two states, which needs only the difference between their best paths' scores.

    Once that difference exceeds `transition_cost`, both best paths pass through the leading state, which decides all
    pending frames. A tie is decided as false, so that digital silence is wideband and is left unchanged.
    """

    def __init__(self, transition_cost: float, max_pending_frames: int) -> None:
        self._transition_cost = transition_cost
        self._max_pending_frames = max_pending_frames
        self._score_difference = 0.0
        self._pending_count = 0

    def __call__(self, log_odds: Array, last: bool) -> list[bool]:
        """Return the state of each frame that is decided by `log_odds`, the ``(frame,)`` log odds of true."""
        decisions: list[bool] = []
        for frame_log_odds in log_odds.tolist():
            self._score_difference += frame_log_odds
            self._pending_count += 1
            if abs(self._score_difference) > self._transition_cost:
                self._score_difference = math.copysign(self._transition_cost, self._score_difference)
            elif self._pending_count < self._max_pending_frames:
                continue
            decisions += [self._score_difference > 0] * self._pending_count
            self._pending_count = 0
        if last:
            decisions += [self._score_difference > 0] * self._pending_count
        return decisions
