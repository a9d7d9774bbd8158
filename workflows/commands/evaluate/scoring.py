"""Scoring every system on one reference file. These functions run on the workers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.dsp.resampling import Resampler, pad_or_trim
from highband.pipeline.inference.extender import extend_narrowband
from highband.pipeline.metrics import definitions, distortions, perceptual, spectral
from highband.pipeline.metrics.intervals import compute_weighted_mean
from highband.pipeline.samples import convert_to_float, quantize_pcm16
from highband.pipeline.simulation import channels
from highband.pipeline.typing import Array
from highband.storage import corpora
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import AudioSource
from highband.workflows.commands.evaluate.references import ReferenceFile
from highband.workflows.commands.evaluate.systems import BASELINE, ORIGINAL, EvaluationConfig

type SystemScores = dict[str, dict[str, float]]  # by system label, then by score name

LENGTH_TOLERANCE_SAMPLES = WIDE_RATE // 10  # for an external system's output, since codecs pad to complete blocks
EXCERPT_SAMPLES = 6 * WIDE_RATE


class FileScores(NamedTuple):
    """Every system's scores on one reference `file`, and under `ORIGINAL` any that need no reference."""

    file: AudioSource
    seconds: float
    scores: SystemScores


class _SegmentSignals(NamedTuple):
    """At most 20 s of a reference, the telephone channel's 8 kHz output, and each system's 16 kHz output."""

    wideband: Array
    narrowband: Array
    outputs: dict[str, Array]


def score_file(config: EvaluationConfig, reference: ReferenceFile) -> FileScores:
    """Score every system on `reference`. A long file is scored in segments, which are weighted by duration."""
    lengths = []
    segment_scores = []
    for segment in _iter_segments(config, reference):
        lengths.append(len(segment.wideband))
        segment_scores.append(_score_segment(config, segment))

    def average_segments(system: str, name: str) -> float:
        values = np.array([scores[system][name] for scores in segment_scores])
        return compute_weighted_mean(values, np.array(lengths), rms=definitions.get_definition(name).is_rms)

    means = {
        system: {name: average_segments(system, name) for name in names} for system, names in segment_scores[0].items()
    }
    return FileScores(reference.file, sum(lengths) / WIDE_RATE, means)


def extract_excerpts(
    config: EvaluationConfig, reference: ReferenceFile, systems: list[str]
) -> dict[str, tuple[Array, int]]:
    """Return the first `EXCERPT_SAMPLES` of the baseline, each of `systems` and the original, as (samples, rate)."""
    selected_models = {label: model for label, model in config.models.items() if label in systems}
    segment = next(_iter_segments(config._replace(models=selected_models), reference))
    signals = segment.outputs | {ORIGINAL: segment.wideband}
    return {label: (signals[label][:EXCERPT_SAMPLES], WIDE_RATE) for label in (BASELINE, *systems, ORIGINAL)}


def _iter_segments(config: EvaluationConfig, reference: ReferenceFile) -> Iterator[_SegmentSignals]:
    wideband_segments: Iterable[Array] = corpora.read_wideband_segments(reference.file, perceptual.MAX_SAMPLES)
    external_segments = {}
    if reference.outputs:
        wideband_segments = list(wideband_segments)
        lengths = [len(wideband) for wideband in wideband_segments]
        external_segments = {label: _read_external_output(file, lengths) for label, file in reference.outputs.items()}
    for index, wideband in enumerate(wideband_segments):
        narrowband = channels.simulate_channel(wideband, config.condition)
        extended = {BASELINE: channels.upsample_narrowband(narrowband)} if config.has_baseline else {}
        extended |= {
            label: extend_narrowband(narrowband, model, config.strength)
            for label, model in config.load_models().items()
        }
        outputs = {label: _quantize_to_16_bits(samples[: len(wideband)]) for label, samples in extended.items()}
        outputs |= {label: segments[index] for label, segments in external_segments.items()}
        yield _SegmentSignals(wideband, narrowband, outputs)


def _quantize_to_16_bits(samples: Array) -> Array:
    """Round `samples` as a saved file would. The quantization noise is the baseline's only highband."""
    return convert_to_float(quantize_pcm16(samples))


def _read_external_output(file: AudioSource, lengths: list[int]) -> list[Array]:
    """Read `file` at 16 kHz, as segments of `lengths` samples. An 8 kHz file gets the baseline's upsampler."""
    with corpora.open_source(file) as recording:
        if recording.channels > 1:
            raise DecodeError(file.label, f"must be mono, got {recording.channels} channels")
        samples = recording.read_all()[:, 0]
    if recording.rate == NARROW_RATE:
        samples = _quantize_to_16_bits(channels.upsample_narrowband(samples))
    else:
        samples = Resampler(recording.rate, WIDE_RATE)(samples, last=True)
    expected_length = sum(lengths)
    if abs(len(samples) - expected_length) > LENGTH_TOLERANCE_SAMPLES:
        durations = f"expected {expected_length / WIDE_RATE:.2f} s, got {len(samples) / WIDE_RATE:.2f} s"
        raise DecodeError(file.label, f"must be as long as its reference, which must be mono: {durations}")
    return np.split(pad_or_trim(samples, expected_length), np.cumsum(lengths[:-1], dtype=int))


def _score_segment(config: EvaluationConfig, segment: _SegmentSignals) -> SystemScores:
    reference_spectrograms = spectral.Spectrograms.from_samples(segment.wideband)
    reference_envelopes = distortions.compute_lp_envelopes(segment.wideband)
    scores_by_system = {}
    for label, output in segment.outputs.items():
        spectrograms = spectral.Spectrograms.from_samples(output)
        scores = {name: perceptual.SCORES[name](segment.wideband, output) for name in config.metrics}
        scores |= {name: compute(reference_spectrograms, spectrograms) for name, compute in spectral.SCORES.items()}
        scores |= distortions.compute_mean_distortions(reference_envelopes, distortions.compute_lp_envelopes(output))
        scores_by_system[label] = scores
    if names := [name for name in config.metrics if not definitions.SCORES[name].needs_reference]:
        scores_by_system[ORIGINAL] = {
            name: perceptual.SCORES[name](segment.wideband, segment.wideband) for name in names
        }
    for label, model in config.load_models().items():
        # The thesis measures distortion between LP models, before synthesis.
        if (envelopes := model.estimate_envelopes(segment.narrowband)) is not None:
            scores = distortions.compute_mean_distortions(
                reference_envelopes, envelopes, model.recipe.distortion_max_hz
            )
            scores_by_system[label] |= {definitions.MODEL_PREFIX + name: value for name, value in scores.items()}
    return scores_by_system
