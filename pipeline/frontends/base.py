"""The interface of a front end.

An analyser returns two results for each block of frames. The *features* are the model's input. The *analysis* is what
the same front end's synthesiser needs, such as the frames' spectra: a named tuple of arrays with one row per frame,
which is opaque to all other code.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from highband.pipeline.dsp.frames import NARROW_HOP
from highband.pipeline.settings import Settings
from highband.pipeline.typing import Array

BLOCK_FRAMES = 400  # the block size of analysis and synthesis, whose arrays then fit in the CPU cache
BLOCK_SAMPLES = BLOCK_FRAMES * NARROW_HOP

type Analysis = Any  # each front end defines its own named tuple


class Column(NamedTuple):
    """One feature or target: its unique name, and the edges of the band that it describes, or NaN if there is none."""

    name: str
    low_hz: float = np.nan
    high_hz: float = np.nan


class Analyser(Protocol):
    """Extracts features from one stream of 8 kHz speech."""

    def __call__(self, narrowband: Array, /) -> tuple[Array, Analysis]:
        """Analyse the next block.

        Parameters
        ----------
        narrowband : (sample,) float32
            Any number of samples up to `BLOCK_SAMPLES`, plus the padding at the end of the stream.

        Returns
        -------
        features : (frame, feature) float32
            Of the frames that `narrowband` completes, which may be none.
        analysis
            Of the same frames.
        """


class Synthesiser(Protocol):
    """Synthesizes one stream of 16 kHz speech."""

    def __call__(self, analysis: Analysis, estimates: Array, standard_deviations: Array, /) -> Array:
        """Synthesize the next frames.

        Parameters
        ----------
        analysis
            From the front end's analyser, for one or more frames.
        estimates, standard_deviations : (frame, target)
            The posterior mean and standard deviation of each target.

        Returns
        -------
        (sample,) float32
            The output up to the centre of the last frame.
        """


class FrontEnd(Settings, frozen=True, tag_field="kind"):
    """A parameterization of the narrowband and of the highband. The fields of a subclass are recipe keys."""

    latency: ClassVar[int] = 0
    """The analyser's lookahead beyond the end of a frame, in 8 kHz samples."""

    algorithm_version: ClassVar[int | None] = None
    """For a plug-in: increment it when its numerics change, to invalidate caches. None uses its package's version."""

    @property
    def feature_columns(self) -> tuple[Column, ...]:
        """The narrowband features of a frame, in order."""
        raise NotImplementedError

    @property
    def target_columns(self) -> tuple[Column, ...]:
        """The highband targets of a frame, in order."""
        raise NotImplementedError

    @property
    def heads(self) -> dict[str, range]:
        """The target columns that each mixture estimates, by the mixture's name."""
        raise NotImplementedError

    def analyser(self) -> Analyser:
        """Create an analyser for a new stream."""
        raise NotImplementedError

    def create_training_analyser(self) -> Analyser:
        """Create an analyser with the same features, whose analysis may omit what only synthesis needs."""
        return self.analyser()

    def targets(self, wideband: Array, analysis: Analysis, /) -> Array:
        """Compute the training targets of an utterance.

        Parameters
        ----------
        wideband : (sample,) float32
            The utterance at 16 kHz.
        analysis
            Of its narrowband version, from `analyse_utterance`.

        Returns
        -------
        (frame, target) float32
            One row for each frame of `analysis`.
        """
        raise NotImplementedError

    def synthesiser(self, strength: float) -> Synthesiser:
        """Create a synthesiser for a new stream. `strength` is from 0 (adds nothing) through 1 (default) to 2."""
        raise NotImplementedError

    @property
    def column_counts(self) -> tuple[int, int]:
        """The number of features and the number of targets per frame."""
        return len(self.feature_columns), len(self.target_columns)

    @property
    def frame_feature_count(self) -> int:
        """The number of leading features that are not long-term averages. Only these are stacked across frames."""
        return len(self.feature_columns)

    @property
    def target_weights(self) -> Array:
        """The ``(target,)`` relative weights of estimation errors in fine-tuning."""
        return np.ones(len(self.target_columns))

    def make_padding(self, sample_count: int) -> Array:
        """Return the zeros that complete the last frame of an 8 kHz signal of `sample_count` samples."""
        return np.zeros(-sample_count % NARROW_HOP + NARROW_HOP + self.latency, np.float32)

    def analyse_utterance(self, narrowband: Array) -> tuple[Array, Analysis]:
        """Analyse a complete utterance for training, block by block as extension does.

        Parameters
        ----------
        narrowband : (sample,) float32
            At 8 kHz.

        Returns
        -------
        features : (frame, feature) float32
        analysis
            From the training analyser, for the same frames.
        """
        analyser = self.create_training_analyser()
        padded = np.concatenate([narrowband, self.make_padding(len(narrowband))])
        starts = range(0, len(padded), BLOCK_SAMPLES)
        features, analyses = zip(*(analyser(padded[start : start + BLOCK_SAMPLES]) for start in starts), strict=True)
        return np.concatenate(features), concatenate_analyses(analyses)


def concatenate_analyses(analyses: Sequence[Analysis]) -> Analysis:
    """Concatenate `analyses` along the frame axis."""
    if len(analyses) == 1:
        return analyses[0]
    return analyses[0]._make(map(np.concatenate, zip(*analyses, strict=True)))


def split_analysis(analysis: Analysis, frame_count: int) -> tuple[Analysis, Analysis]:
    """Split `analysis` into its first `frame_count` frames and the remainder."""
    first = analysis._make([array[:frame_count] for array in analysis])
    remainder = analysis._make([array[frame_count:] for array in analysis])
    return first, remainder
