"""Computing the extended samples of recordings: a long one block by block, and short ones in batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import accumulate, batched
from typing import Any

import numpy as np

from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE, rescale_length
from highband.pipeline.errors import HighbandError
from highband.pipeline.inference.extender import Extender
from highband.pipeline.inference.passages.extender import PassageExtender
from highband.pipeline.inference.passages.tracking import PassageTracker, compute_median_bandwidth
from highband.pipeline.models.base import Model
from highband.pipeline.typing import Array
from highband.storage import outputs
from highband.storage.audio import encoding, tags
from highband.storage.audio.encoding import BlockWriter, OutputFormat
from highband.storage.audio.recording import Recording, mark_last_block
from highband.storage.corpora.files import NewAudio
from highband.storage.datasets import models
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.extend.report import RecordingMeasurements

# Passes a recording's extended ``(sample, channel)`` blocks to a function that writes them.
type WriteExtended = Callable[[BlockWriter], RecordingMeasurements]

MAX_SHORT_SAMPLES = 30 * NARROW_RATE  # over all channels, of a recording that is buffered for a batch
READ_AHEAD_COUNT = 64  # recordings in memory at once, among which the short ones are sorted by length
BATCH_SIZE = 16  # short recordings that are computed at once


class ExtendRequest(ExtendOptions, frozen=True, kw_only=True, dict=True):
    """The options of a run, with `model` named so that any machine finds it.

    Attributes
    ----------
    fingerprint
        The model's, by which a worker verifies that it has the same one.
    model_key
        The cache key of the audio that the model produces.
    work_directory
        The directory that holds unfinished outputs.
    """

    fingerprint: str
    model_key: str
    work_directory: str | None = None

    @classmethod
    def from_options(cls, options: ExtendOptions) -> ExtendRequest:
        """Return the request for `options`, whose model is loaded and verified."""
        if options.encoding:
            raise HighbandError(f"`encoding` applies only to a pipe, `extend - -`, got {options.encoding!r}")
        rate = options.rate if isinstance(options.rate, int) else WIDE_RATE
        encoding.validate_format(OutputFormat(options.format or "wav", rate, 1, options.bits))
        values: dict[str, Any] = {name: getattr(options, name) for name in ExtendOptions.__struct_fields__}
        values["model"] = model = models.get_reference(options.model)
        return cls(fingerprint=models.read_fingerprint(model), model_key=models.compute_extension_key(model), **values)

    @property
    def suffix(self) -> str:
        """The suffix of the new audio files."""
        return f".{self.format or 'wav'}"

    @cached_property
    def cache_key(self) -> str:
        """The key of everything that determines an output, apart from its input."""
        options = (float(self.strength), self.suffix, self.rate, self.input_rate, self.bits, self.split_channels)
        return outputs.compute_cache_key("extension", self.model_key, *options)

    def load_model(self) -> Model:
        """Return the model, which each process reads only once."""
        return models.load_cached_model(self.model, self.fingerprint)

    def get_output_rate(self, input_rate: int) -> int:
        """Return the output's rate in Hz. Even ``same`` raises an `input_rate` that has no room for a highband."""
        if self.rate is None:
            return max(input_rate, WIDE_RATE)
        if self.rate == "same":
            return input_rate if input_rate > NARROW_RATE else WIDE_RATE
        return self.rate

    def get_output_format(self, recording: Recording) -> OutputFormat:
        """Return the format of each output file of `recording`."""
        channel_count, channel_mask = (1, 0) if self.split_channels else (recording.channels, recording.channel_mask)
        return OutputFormat(
            self.format or "wav", self.get_output_rate(recording.rate), channel_count, self.bits, channel_mask
        )

    def describe_output(self, url: str, measurements: RecordingMeasurements) -> NewAudio:
        """Return what a manifest needs to know of the output at `url`."""
        rate = measurements.rate or NARROW_RATE
        return NewAudio(url, self.suffix, self.get_output_rate(rate), rate, measurements.samples or 0, self.bits)


def extend_stream(request: ExtendRequest, recording: Recording, write: BlockWriter) -> RecordingMeasurements:
    """Extend a `recording` of any length in bounded memory, and pass its blocks to `write`."""
    extender = _create_extender(request, recording)
    length = 0
    for block, is_last in mark_last_block(recording):
        length += len(block)
        write(extender(block.T, last=is_last).T)
    rates = recording.rate, request.get_output_rate(recording.rate)
    return RecordingMeasurements.from_channels(length, *rates, extender.extended_seconds, extender.bandwidth_hz)


def is_batchable(request: ExtendRequest, recording: Recording) -> bool:
    """Return whether `recording` suits `extend_batches`: by its header it is short, and it needs no resampling."""
    is_short = 0 < recording.sample_count * recording.channels <= MAX_SHORT_SAMPLES
    has_native_rates = recording.rate == NARROW_RATE and request.get_output_rate(NARROW_RATE) == WIDE_RATE
    return is_short and has_native_rates and request.load_model().batches_channels


def extend_batches(request: ExtendRequest, recordings: Sequence[Array]) -> Iterator[tuple[int, WriteExtended]]:
    """Yield the index and the result of each of the 8 kHz ``(sample, channel)`` `recordings`, shortest first.

    Those of similar length pass through the model as the channels of one recording, padded with silence.
    """
    by_length = sorted(range(len(recordings)), key=lambda index: len(recordings[index]))
    for indices in batched(by_length, BATCH_SIZE, strict=False):
        batch = [recordings[index] for index in indices]
        first_rows = list(accumulate((narrow.shape[1] for narrow in batch), initial=0))
        row_ranges = [np.s_[row : row + narrow.shape[1]] for row, narrow in zip(first_rows, batch, strict=False)]
        stacked = np.zeros((first_rows[-1], len(batch[-1])), np.float32)
        for rows, narrow in zip(row_ranges, batch, strict=True):
            stacked[rows, : len(narrow)] = narrow.T
        wide = Extender(request.load_model(), request.strength, channels=len(stacked))(stacked, last=True)
        for index, rows, narrow in zip(indices, row_ranges, batch, strict=True):
            yield index, partial(_write_computed, narrow, wide[rows, : 2 * len(narrow)].T)


def encode_outputs(
    request: ExtendRequest, recording: Recording, write_extended: WriteExtended, file_tags: tags.Tags, paths: list[str]
) -> RecordingMeasurements:
    """Encode the extended `recording` to one local path or, if channels are split, to one of `paths` for each."""
    output_format = request.get_output_format(recording)
    file_tags = tags.rescale_time_reference(file_tags, recording.rate, output_format.rate)
    length = recording.sample_count * output_format.rate // recording.rate
    if not request.split_channels:
        with encoding.open_writer(paths[0], output_format, file_tags, length) as write:
            return write_extended(write)
    with ExitStack() as stack:
        writers = [stack.enter_context(encoding.open_writer(path, output_format, file_tags, length)) for path in paths]

        def write_channels(block: Array) -> None:
            for channel, write in enumerate(writers):
                write(block[:, channel, None])

        return write_extended(write_channels)


def measure_recording(request: ExtendRequest, recording: Recording) -> RecordingMeasurements:
    """Read `recording` to its end for a dry run, and raise whatever extending it would.

    A recording that may be wideband is extended only until a narrowband passage has been found.
    """
    extender = _create_extender(request, recording) if recording.rate > NARROW_RATE else None
    length = 0
    for block, is_last in mark_last_block(recording):
        length += len(block)
        if extender:
            extender(block.T, last=is_last)
            extender = None if any(extender.extended_seconds) else extender
    output_format = request.get_output_format(recording)
    encoding.validate_format(output_format, length)
    return RecordingMeasurements(
        seconds=length / recording.rate,
        rate=recording.rate,
        channels=recording.channels,
        samples=rescale_length(length, recording.rate, output_format.rate),
        wideband_channels=tuple(range(recording.channels)) if extender and length else (),
    )


def _create_extender(request: ExtendRequest, recording: Recording) -> PassageExtender:
    output_rate = request.get_output_rate(recording.rate)
    return PassageExtender(
        request.load_model(), request.strength, rate=recording.rate, out_rate=output_rate, channels=recording.channels
    )


def _write_computed(narrow: Array, wide: Array, write: BlockWriter) -> RecordingMeasurements:
    write(wide)
    bandwidths = []
    for samples in narrow.T:
        tracker = PassageTracker(NARROW_RATE)
        tracker.add(samples, extended=True)
        bandwidths.append(compute_median_bandwidth(tracker.passages))
    seconds = [len(narrow) / NARROW_RATE] * len(bandwidths)
    return RecordingMeasurements.from_channels(len(narrow), NARROW_RATE, WIDE_RATE, seconds, bandwidths)
