"""Routing one channel to the output rate: through the model where it is narrowband, and a resampler elsewhere."""

from collections.abc import Callable
from functools import cache

import numpy as np

from highband.pipeline.dsp.filters import FirFilterbank, design_filter
from highband.pipeline.dsp.frames import BAND_HZ, NARROW_RATE, WIDE_RATE, rescale_length
from highband.pipeline.dsp.queues import SampleQueue
from highband.pipeline.dsp.resampling import Resampler, pad_or_trim
from highband.pipeline.inference.passages.tracking import PassageTracker
from highband.pipeline.models.base import Processor
from highband.pipeline.typing import Array
lazy from highband.pipeline.inference.passages.detector import FrameRun, PassageDetector
lazy from highband.pipeline.inference.passages.features import HOP
lazy from highband.pipeline.inference.passages.mixing import TrackMixer


class _DecimatingProcessor:
    """Extends one narrowband passage at 16 kHz, first removing anything above 4 kHz.

    A general resampler rolls off from 3.7 kHz, and models predict a duller highband without that band edge. This
    half-band filter is flat to 3.9 kHz. The little that it aliases is a resampler's image of the same edge.
    """

    def __init__(self, processor: Processor) -> None:
        self._odd_filter = FirFilterbank(_design_odd_taps())
        self._even_samples = SampleQueue()  # a half-band filter only halves these
        self._processor = processor

    def __call__(self, wide: Array, last: bool) -> Array:
        """Return the output that `wide` completes. Only the last non-empty block may have an odd length."""
        even_samples = wide[0::2]
        self._even_samples.put(even_samples)
        filtered = self._odd_filter(pad_or_trim(wide[1::2], len(even_samples)), last=last)
        return self._processor(filtered + self._even_samples.take(filtered.shape[1]) / 2, last)[0]


@cache
def _design_odd_taps() -> Array:
    """Return the polyphase component of the half-band filter that applies to the odd samples."""
    taps = design_filter(((BAND_HZ - 1, 0), (BAND_HZ, -6), (BAND_HZ + 1, -120)), tap_count=255)
    return np.pad(taps[0::2], (1, 0))


class NarrowbandRouter:
    """Extends all of one channel. It replaces `PassageRouter` at rates that cannot contain a highband."""

    def __init__(self, create_processor: Callable[[], Processor], rate: int, out_rate: int) -> None:
        self.tracker = PassageTracker(rate)
        self._input_resampler = Resampler(rate, NARROW_RATE)
        self._processor = create_processor()
        self._output_resampler = Resampler(WIDE_RATE, out_rate)

    def __call__(self, samples: Array, last: bool) -> Array:
        """Return the output at `out_rate` that `samples` complete."""
        self.tracker.add(samples, extended=True)
        (wide,) = self._processor(self._input_resampler(samples, last=last)[None], last)
        return self._output_resampler(wide, last=last)


class PassageRouter:
    """Crossfades between two tracks of one channel: the original, and its narrowband passages extended.

    Each narrowband passage gets a new processor, so wideband audio neither affects the model nor costs it time.
    """

    def __init__(self, create_processor: Callable[[], Processor], rate: int, out_rate: int) -> None:
        self.tracker = PassageTracker(rate)
        self._create_processor = create_processor
        self._rate = rate
        self._wide_resampler = Resampler(rate, WIDE_RATE)
        self._original_resampler = None if out_rate == WIDE_RATE else Resampler(rate, out_rate)
        self._extended_resampler = Resampler(WIDE_RATE, out_rate)
        self._detector = PassageDetector()
        self._mixer = TrackMixer(out_rate)

        self._pending = SampleQueue()  # unclassified samples at `rate`
        self._pending_wide = SampleQueue()  # the same at 16 kHz
        self._classified_count = 0  # samples at 16 kHz
        self._processor: _DecimatingProcessor | None = None  # set during a narrowband passage

    def __call__(self, samples: Array, last: bool) -> Array:
        """Return the output at `out_rate` that `samples` complete."""
        samples = samples.copy()  # they are queued, and the caller may reuse its array
        wide = self._wide_resampler(samples, last=last)
        self._pending.put(samples)
        self._pending_wide.put(wide)

        outputs = [self._process_run(run) for run in self._detector(wide, last)]
        outputs.append(self._flush_processor() if last else np.empty(0, np.float32))
        extended = self._extended_resampler(np.concatenate(outputs), last=last)
        original = wide if self._original_resampler is None else self._original_resampler(samples, last=last)
        return self._mixer(original, extended, last)

    def _process_run(self, run: FrameRun) -> Array:
        """Return the 16 kHz samples of the extended track that `run` completes. They are zero in wideband runs."""
        start = self._classified_count
        end = start + run.frame_count * HOP
        wide = self._pending_wide.take(end - start)
        self._classified_count += len(wide)
        input_count = rescale_length(end, WIDE_RATE, self._rate) - rescale_length(start, WIDE_RATE, self._rate)
        self.tracker.add(self._pending.take(input_count), extended=run.is_narrowband)

        self._mixer.extended_gate.set_state(start / WIDE_RATE, is_open=run.is_narrowband)
        self._mixer.background_gate.set_state(start / WIDE_RATE, is_open=run.has_background)
        if not run.is_narrowband:
            return np.concatenate([self._flush_processor(), np.zeros_like(wide)])
        if self._processor is None:
            self._processor = _DecimatingProcessor(self._create_processor())
        return self._processor(wide, last=False)

    def _flush_processor(self) -> Array:
        """End the current narrowband passage, if any, and return its remaining samples."""
        empty = np.empty(0, np.float32)
        remainder = empty if self._processor is None else self._processor(empty, last=True)
        self._processor = None
        return remainder
