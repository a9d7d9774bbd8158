"""Telephone channels, which turn wideband speech into narrowband inputs for training and evaluation.

Each class is one `kind` of the recipe section ``channel``. `simulate_channel` gives the conditions of evaluation.
"""

from functools import cache
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from highband.pipeline.dsp.filters import LOWPASS, MagnitudeResponse, apply_filter, design_filter, insert_zeros
from highband.pipeline.settings import Settings
from highband.pipeline.simulation import augmentation, impairments, responses
from highband.pipeline.simulation.augmentation import AMPLITUDE_FLOOR, convert_db_to_amplitude
from highband.pipeline.simulation.codecs import apply_codec
from highband.pipeline.typing import Array

PEAK_RANGE_DBFS = (-26, 1)  # at the codec's input
TARGET_RMS = 0.05  # -26 dBFS, the nominal level of recorded speech
BASIC_CODEC_PROBABILITIES = {"none": 0.33, "ulaw": 0.27, "alaw": 0.13, "gsm": 0.22, "adpcm": 0.05}
DIVERSE_CODEC_PROBABILITIES = {
    "none": 0.25,
    "ulaw": 0.28,
    "alaw": 0.15,
    "gsm": 0.17,
    "adpcm": 0.01,
    "g726-16": 0.01,
    "g726-24": 0.01,
    "g726-32": 0.02,
    "g723.1": 0.04,
    "opus-6": 0.02,
    "opus-8": 0.02,
    "opus-12": 0.02,
}
MIN_ADAPTATION_COPIES = 16  # enough responses and codecs for an adapted model to stay independent of them
SPEAKER_PERTURBATION_PROBABILITY = 0.7
INTERPOLATION_LOWPASS: MagnitudeResponse = ((3999, 0), (4001, -200))

_design_cached_filter = cache(design_filter)


class FixedChannel(Settings, frozen=True, tag="g712", tag_field="kind"):
    """The G.712 filter of section 3.2.3, followed by `codec`."""

    codec: Literal["none", "ulaw", "alaw", "gsm"] = "none"

    @property
    def copy_count(self) -> int:
        """The number of times that each utterance is transmitted: once, because the result is deterministic."""
        return 1

    def to_adaptation_channel(self) -> Self:
        """Return the telephone channel for adapting a model that was trained on this one: the same."""
        return self

    def transmit(self, wideband: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Make one training pair.

        Parameters
        ----------
        wideband : (sample,) float32
            An utterance at 16 kHz.
        rng
            The source of all randomness. This class uses none.

        Returns
        -------
        narrowband : (ceil(len(target) / 2),) float32
            The received signal, at 8 kHz.
        target : (sample,) float32
            The aligned 16 kHz signal that extension should produce. Here it is `wideband` itself.
        """
        return apply_codec(_decimate_by_two(wideband, _design_cached_filter(responses.G712)), self.codec), wideband


class RandomChannel(Settings, frozen=True, tag="varied", tag_field="kind"):
    """A random response, level and codec for each transmission, with occasional interference and packet loss.

    Attributes
    ----------
    copy_count
        The number of times that each utterance is transmitted.
    perturb_speakers
        Whether to apply `augmentation.perturb_speaker` first.
    """

    copy_count: Annotated[int, msgspec.Meta(ge=1, le=100)] = msgspec.field(default=6, name="copies")
    perturb_speakers: bool = msgspec.field(default=True, name="talkers")

    def to_adaptation_channel(self) -> Self:
        """Return a copy without speaker perturbation, because adaptation is to the given speakers and microphones."""
        return msgspec.structs.replace(self, perturb_speakers=False)

    def transmit(self, wideband: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Make one training pair, as `FixedChannel.transmit` does. Its duration may differ from that of `wideband`."""
        if self.perturb_speakers:
            wideband = augmentation.perturb_speaker(wideband, rng)
        channel_input, target = augmentation.add_interference(wideband, rng)
        narrowband = _decimate_by_two(channel_input, design_filter(responses.draw_typical_response(rng)))
        return _apply_random_codec(narrowband, target, BASIC_CODEC_PROBABILITIES, rng)


class AugmentedChannel(RandomChannel, frozen=True, tag="calls"):
    """A `RandomChannel` with cutoffs down to 2.5 kHz, more codecs, background noise or music, and `impairments`.

    Each pair is scaled so that its target has `TARGET_RMS`, and a loss on waveforms weights all pairs equally.
    """

    def to_adaptation_channel(self) -> Self:
        """Return a copy without speaker perturbation, and with at least `MIN_ADAPTATION_COPIES` copies."""
        return type(self)(copy_count=max(self.copy_count, MIN_ADAPTATION_COPIES), perturb_speakers=False)

    def transmit(self, wideband: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Make one training pair, as `FixedChannel.transmit` does. Its duration may differ from that of `wideband`."""
        if self.perturb_speakers and rng.random() < SPEAKER_PERTURBATION_PROBABILITY:
            wideband = augmentation.perturb_speaker(wideband, rng)
        channel_input, target = augmentation.add_interference(impairments.add_reverberation(wideband, rng), rng)
        channel_input = augmentation.add_background(channel_input, rng)
        channel_input, target = impairments.prepend_tone(channel_input, target, rng)
        narrowband = _decimate_by_two(channel_input, design_filter(responses.draw_diverse_response(rng)))
        narrowband = impairments.add_hum(narrowband, rng)
        narrowband, target = _apply_random_codec(narrowband, target, DIVERSE_CODEC_PROBABILITIES, rng)
        narrowband = impairments.store_at_higher_rate(narrowband, rng)
        gain = np.float32(TARGET_RMS / max(target.std(), AMPLITUDE_FLOOR))
        return impairments.prepend_silence(narrowband * gain, target * gain, rng)


TelephoneChannel = FixedChannel | RandomChannel | AugmentedChannel
Condition = Literal["phone", "g712", "gsm", "narrow", "lowpass"]
_CONDITIONS: dict[Condition, tuple[MagnitudeResponse, str]] = {
    "phone": (responses.G712, "ulaw"),
    "g712": (responses.G712, "none"),
    "gsm": (responses.G712, "gsm"),
    "narrow": (responses.NARROW_BANDPASS, "alaw"),
    "lowpass": (LOWPASS, "none"),  # plain downsampling, as in the literature on neural bandwidth extension
}


def simulate_channel(wideband: Array, condition: Condition) -> Array:
    """Transmit speech over one of the fixed telephone channels of evaluation.

    Parameters
    ----------
    wideband : (sample,)
        At 16 kHz.
    condition
        Selects the magnitude response and the codec.

    Returns
    -------
    (ceil(len(wideband) / 2),) float32
        The received signal at 8 kHz, aligned with `wideband`.
    """
    response, codec = _CONDITIONS[condition]
    return apply_codec(_decimate_by_two(wideband, _design_cached_filter(response)), codec)


def upsample_narrowband(narrowband: Array) -> Array:
    """Interpolate the ``(sample,)`` signal `narrowband` from 8 to 16 kHz, without delay: the baseline of evaluation."""
    return apply_filter(insert_zeros(narrowband), _design_cached_filter(INTERPOLATION_LOWPASS))


def _decimate_by_two(wideband: Array, taps: Array) -> Array:
    return apply_filter(wideband, taps)[::2]


def _apply_random_codec(
    narrowband: Array, target: Array, codec_probabilities: dict[str, float], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Scale `narrowband` and `target` by one random gain, code `narrowband`, and simulate packet loss."""
    gain = convert_db_to_amplitude(rng.uniform(*PEAK_RANGE_DBFS)) / max(np.abs(narrowband).max(), AMPLITUDE_FLOOR)
    codec = str(rng.choice(list(codec_probabilities), p=list(codec_probabilities.values())))
    return augmentation.drop_packets(apply_codec(narrowband * gain, codec), target * np.float32(gain), rng)
