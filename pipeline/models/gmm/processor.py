"""Block-wise extension of one channel with a front end and mixtures: analysis, estimation and synthesis."""

from collections.abc import Callable

import numpy as np

from highband.pipeline.dsp.fast_ops import clamp
from highband.pipeline.dsp.frames import WIDE_HOP
from highband.pipeline.frontends.base import BLOCK_SAMPLES, Analysis, Synthesiser, concatenate_analyses, split_analysis
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.typing import Array


class GmmProcessor:
    """A `ChannelProcessor`. Each frame is synthesized as soon as the last frame of its context has arrived.

    Parameters
    ----------
    transform : FeatureTransform
    estimate_targets : callable
        The model's `GmmModel.estimate_targets`.
    strength : float
        From 0 (adds nothing) to 2 (bright).
    """

    def __init__(
        self,
        transform: FeatureTransform,
        estimate_targets: Callable[[Array, Array], tuple[Array, Array]],
        strength: float,
    ) -> None:
        self._transform = transform
        self._estimate_targets = estimate_targets
        self._front_end = transform.recipe.front_end
        self._analyze = self._front_end.analyser()
        self._synthesize: Synthesiser = self._front_end.synthesiser(strength)
        self._offsets = transform.recipe.memory.get_context_offsets()
        self._lookahead_frames = int(self._offsets.max())
        self._context_frames = int(np.ptp(self._offsets)) + 1

        self._feature_buffer = np.empty((0, len(self._front_end.feature_columns)), np.float32)  # standardized
        self._analysis_buffer: Analysis | None = None  # of the frames whose lookahead has not arrived
        self._analyzed_frames = 0
        self._synthesized_frames = 0
        self._input_samples = 0
        self._output_samples = 0

    @property
    def delay(self) -> int:
        """The maximum number of 16 kHz samples by which the output lags the input: one frame plus all lookahead."""
        return 2 * WIDE_HOP + self._lookahead_frames * WIDE_HOP + 2 * self._front_end.latency

    def __call__(self, narrow: Array, last: bool) -> Array:
        """Return the 16 kHz samples that the 8 kHz block `narrow` completes, or all that remain if it is `last`."""
        self._input_samples += len(narrow)
        outputs = []
        while len(narrow) > BLOCK_SAMPLES:
            outputs.append(self._extend_block(narrow[:BLOCK_SAMPLES], last=False))
            narrow = narrow[BLOCK_SAMPLES:]
        if last:
            narrow = np.concatenate([narrow, self._front_end.make_padding(self._input_samples)])
        outputs.append(self._extend_block(narrow, last))

        wide = np.concatenate(outputs) if len(outputs) > 1 else outputs[0]
        wide = wide[: 2 * self._input_samples - self._output_samples]  # drops the output of the padding
        self._output_samples += len(wide)
        return wide

    def _extend_block(self, narrow: Array, last: bool) -> Array:
        features, analysis = self._analyze(narrow)
        standardized = self._transform.feature_standardizer.standardize_points(features)
        self._feature_buffer = np.concatenate([self._feature_buffer, standardized])
        self._analyzed_frames += len(features)

        end = self._analyzed_frames if last else self._analyzed_frames - self._lookahead_frames
        positions = np.arange(self._synthesized_frames, end)
        if self._lookahead_frames:
            analysis = self._delay_analysis(analysis, len(positions))
        if not len(positions):
            return np.empty(0, np.float32)
        self._synthesized_frames = end
        return self._synthesize(analysis, *self._estimate_targets(self._compute_inputs(positions), positions))

    def _delay_analysis(self, analysis: Analysis, frame_count: int) -> Analysis:
        """Append `analysis` to the buffer, and remove and return its first `frame_count` frames."""
        pending = analysis if self._analysis_buffer is None else concatenate_analyses([self._analysis_buffer, analysis])
        ready, self._analysis_buffer = split_analysis(pending, frame_count)
        return ready

    def _compute_inputs(self, positions: Array) -> Array:
        """Return the inputs of the frames at `positions`. Context is clipped at both ends of the call (Eq. 5.26)."""
        buffer = self._feature_buffer
        rows = (positions - (self._analyzed_frames - len(buffer)))[:, None] + self._offsets
        self._feature_buffer = buffer[-self._context_frames :]
        return self._transform.compute_inputs(buffer, clamp(rows, 0, len(buffer) - 1))
