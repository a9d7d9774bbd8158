"""Train the passage classifier, and write it to pipeline/inference/passages/data/classifier.npz.

Training takes about five minutes on one core, and needs the `train` extra. The bundled weights continue from those of
commit 3919d22, which were trained on the directory that ``corpus/build.py`` creates. Their TRAIN_CORPUS was two hours
of LibriSpeech, VCTK and speechocean762, without the speakers of the test corpus. From the repository's root:

    git show 3919d22:pipeline/passages/data/classifier.npz > initial.npz
    uv run python -m corpus.train_passage_classifier TRAIN_CORPUS --from initial.npz
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.random import Generator

from corpus import recordings
from corpus.recordings import SIGNAL_CHAINS, SignalChain
from highband.pipeline.dsp.filters import apply_filter, design_filter
from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.inference.passages import classifier
from highband.pipeline.inference.passages.classifier import DILATIONS, ClassifierWeights
from highband.pipeline.inference.passages.features import PassageFeatureExtractor
from highband.pipeline.simulation.codecs import apply_codec
from highband.pipeline.typing import Array

RECORDING_COUNT = 2400
TURN_SECONDS = (1, 3.5)
NOISE_PROBABILITY = 0.015  # per turn
MUSIC_PROBABILITY = 0.035
BACKGROUND_PROBABILITY = 0.25  # per recording
UNIT_COUNT = 32
STEP_COUNT = 16_000
BATCH_SIZE = 16
SEGMENT_FRAMES = 128  # segments are drawn across recordings, which adds changes of speaker
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.05
FEATURE_JITTER = 0.05  # standard deviation of a segment's random feature offsets, so that no feature dominates
PAUSE_WEIGHT = 0.3  # in the loss, relative to a frame of speech
WIDEBAND_WEIGHT = 2.5  # altering wideband speech is the more costly error, except over music, whose highband is kept
GENUINE_WEIGHTS = (0.5, 0.05)  # of the second output in narrowband frames, and in wideband ones, where it is unused

OUTPUT_PATH = Path(classifier.__file__).parent / "data" / "classifier.npz"


class LabelledFrames(NamedTuple):
    """The concatenated frames of many recordings, separated by frames of zero weight."""

    features: Array
    labels: Array  # (frame, 2): narrowband, genuine
    weight: Array


def simulate_dull_channel(wide: Array, rng: Generator) -> Array:
    """Return `wide` at 8 kHz after a telephone channel whose early, gentle roll-off resembles a dull microphone."""
    cutoff = rng.uniform(2450, 3300)
    stop = min(cutoff + rng.uniform(100, 1500), 4000)
    low_cutoff = rng.choice([0, rng.uniform(100, 350)])
    response = ((low_cutoff - 90, -60), (low_cutoff, 0), (cutoff, 0), (stop, -rng.uniform(50, 90)), (4100, -100))
    return apply_codec(apply_filter(wide, design_filter(response))[::2], rng.choice(["none", "ulaw", "alaw", "gsm"]))


def limit_bandwidth(wide: Array, rng: Generator) -> Array:
    """Low-pass `wide` at 5 to 7.5 kHz, as in an 11 kHz file or a wideband call. It still counts as wideband."""
    edge = rng.uniform(5000, 7500)
    return apply_filter(wide, design_filter(((edge, 0), (edge + 300, -90)), tap_count=255))


def remove_bass(wide: Array, rng: Generator) -> Array:
    """High-pass `wide` like a small microphone, so that missing bass does not imply a telephone."""
    return apply_filter(wide, design_filter(((50, -50), (rng.uniform(150, 400), 0))))


def reduce_level(samples: Array, rng: Generator) -> Array:
    """Attenuate `samples` by up to 25 dB, and sometimes add a DC offset."""
    return samples * 10 ** (-rng.uniform(0, 25) / 20) + rng.choice([0, rng.normal(0, 0.01)])


def store_as_float(samples: Array, rng: Generator) -> Array:
    """Return `samples` unquantized, at their own level or attenuated by up to 40 dB."""
    return samples * 10 ** (-rng.choice([0, rng.uniform(0, 40)]) / 20)


def apply_effects(samples: Array, rng: Generator, *, effects: Sequence[recordings.Effect]) -> Array:
    """Apply each of `effects` to `samples` in order."""
    for effect in effects:
        samples = effect(samples, rng)
    return samples


def draw_signal_chain(rng: Generator) -> SignalChain:
    """Draw a random signal chain, from more kinds than the benchmark scores."""
    upsamplers = [recordings.upsample_with_filter, recordings.upsample_by_interpolation, recordings.upsample_by_packet]
    microphones = [recordings.pass_through, recordings.attenuate_treble, limit_bandwidth, remove_bass]
    degradations = [
        recordings.pass_through,
        reduce_level,
        recordings.apply_clipping,
        recordings.add_clicks,
        recordings.add_white_noise,
    ]
    formats = [recordings.quantize_to_pcm16, recordings.apply_companding]
    codecs = [SIGNAL_CHAINS[name].medium for name in ("16-bit PCM", "G.711 at 16 kHz", "G.722")]
    codecs += [SIGNAL_CHAINS[f"{name}, 16-32 kbit/s"].medium for name in ("MP3", "Opus", "AAC")]
    codecs += [partial(recordings.store_at_rate, rates=recordings.LOW_RATES, quantize=quantize) for quantize in formats]
    codecs += [signal_chain.medium for name, signal_chain in SIGNAL_CHAINS.items() if name.startswith("8-bit")]
    degradation = rng.choice(degradations, p=[0.54, 0.08, 0.17, 0.07, 0.14])
    codec = rng.choice(codecs, p=[0.36, 0.14, 0.08, 0.08, 0.02, 0.02, 0.02, 0.02, 0.08, 0.06, 0.06, 0.06])
    return SignalChain(
        telephone_channel=rng.choice([recordings.simulate_telephone_channel, simulate_dull_channel], p=[0.88, 0.12]),
        upsampler=rng.choice(upsamplers, p=[0.72, 0.14, 0.14]),
        microphone=rng.choice(microphones, p=[0.56, 0.3, 0.07, 0.07]),
        background=recordings.generate_background_music if rng.random() < BACKGROUND_PROBABILITY else None,
        medium=partial(apply_effects, effects=[degradation, codec]),
        sample_format=rng.choice([recordings.quantize_to_pcm16, store_as_float], p=[0.75, 0.25]),
    )


def draw_turn(path: Path, rng: Generator) -> Array:
    """Draw a few seconds of the utterance at `path` or of a non-speech sound, sometimes padded with zeros."""
    generate_sound = rng.choice(
        [recordings.generate_noise, recordings.generate_music, None],
        p=[NOISE_PROBABILITY, MUSIC_PROBABILITY, 1 - NOISE_PROBABILITY - MUSIC_PROBABILITY],
    )
    wide = generate_sound(2 * WIDE_RATE, rng) if generate_sound else recordings.read_wideband(path)
    length = int(rng.uniform(*TURN_SECONDS) * WIDE_RATE)
    start = rng.integers(max(len(wide) - length, 0) + 1)
    silence = rng.integers(WIDE_RATE, size=2) * (rng.random(2) < 0.08)
    return np.pad(wide[start : start + length], silence)


def build_training_set(files: Sequence[Path], count: int, rng: Generator) -> LabelledFrames:
    """Simulate `count` recordings of four turns each from `files`, and return their labelled frames."""
    examples = []
    gap = (0, max(DILATIONS))
    for _ in range(count):
        turns = [draw_turn(files[index], rng) for index in rng.integers(len(files), size=4)]
        signal_chain = draw_signal_chain(rng)
        recording = recordings.simulate_recording(turns, rng.random(4) < 0.5, signal_chain, rng)
        features = PassageFeatureExtractor()(recording.samples, last=True)
        weight = np.where(recording.speech, 1, PAUSE_WEIGHT)
        if not signal_chain.background:
            weight[~recording.narrowband] *= WIDEBAND_WEIGHT
        labels = np.c_[recording.narrowband, recording.genuine]
        examples.append(
            LabelledFrames(np.pad(features, (gap, (0, 0))), np.pad(labels, (gap, (0, 0))), np.pad(weight, gap))
        )
    return LabelledFrames(*map(np.concatenate, zip(*examples, strict=True)))


def compute_log_odds(weights: ClassifierWeights, features: jax.Array, mask: jax.Array) -> jax.Array:
    """Compute what `FrameClassifier` does for ``(segment, frame, feature)`` `features`, with zeros where not `mask`."""
    hidden = jax.nn.relu(features @ weights.input_kernel + weights.input_bias) * mask
    for kernel, bias, dilation in zip(weights.layer_kernels, weights.layer_biases, DILATIONS, strict=True):
        padded = jnp.pad(hidden, ((0, 0), (dilation, dilation), (0, 0)))
        context = jnp.concatenate([padded[:, : -2 * dilation], hidden, padded[:, 2 * dilation :]], axis=-1)
        hidden = (hidden + jax.nn.relu(context @ kernel + bias)) * mask
    return hidden @ weights.output_kernel


def compute_loss(weights: ClassifierWeights, batch: LabelledFrames) -> jax.Array:
    """Return the weighted mean cross-entropy of `batch`."""
    log_odds = compute_log_odds(weights, batch.features, batch.weight[..., None] > 0)
    losses = optax.sigmoid_binary_cross_entropy(log_odds, batch.labels)
    genuine_weights = jnp.where(batch.labels[..., 0], *GENUINE_WEIGHTS)
    return jnp.average(losses[..., 0] + genuine_weights * losses[..., 1], weights=batch.weight)


def initialize_weights(feature_count: int, rng: Generator) -> ClassifierWeights:
    """Return small random weights for `feature_count` inputs."""
    weights = ClassifierWeights(
        input_kernel=rng.normal(0, feature_count**-0.5, (feature_count, UNIT_COUNT)),
        input_bias=np.zeros(UNIT_COUNT),
        layer_kernels=rng.normal(0, 0.5 * (3 * UNIT_COUNT) ** -0.5, (len(DILATIONS), 3 * UNIT_COUNT, UNIT_COUNT)),
        layer_biases=np.zeros((len(DILATIONS), UNIT_COUNT)),
        output_kernel=rng.normal(0, 0.05, (UNIT_COUNT, 2)),
    )
    return jax.tree.map(np.float32, weights)


def fold_standardization(weights: ClassifierWeights, mean: Array, scale: Array) -> ClassifierWeights:
    """Return float32 weights that compute from x what `weights` compute from ``(x - mean) / scale``."""
    input_kernel = np.asarray(weights.input_kernel) / scale[:, None]
    folded = weights._replace(input_kernel=input_kernel, input_bias=weights.input_bias - mean @ input_kernel)
    return ClassifierWeights(*(np.asarray(array, np.float32) for array in folded))


def train_weights(data: LabelledFrames, initial: ClassifierWeights | None, rng: Generator) -> ClassifierWeights:
    """Train on `data` with AdamW, from the hidden layers of `initial` if it is given."""
    mean = data.features[data.weight > 0].mean(axis=0, dtype=float)
    scale = data.features[data.weight > 0].std(axis=0, dtype=float)
    data = data._replace(features=((data.features - mean) / scale).astype(np.float32))
    schedule = optax.cosine_onecycle_schedule(STEP_COUNT, LEARNING_RATE, pct_start=0.05)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, weight_decay=WEIGHT_DECAY))

    @jax.jit
    def run_step(
        weights: ClassifierWeights, state: optax.OptState, batch: LabelledFrames
    ) -> tuple[ClassifierWeights, optax.OptState]:
        updates, state = optimizer.update(jax.grad(compute_loss)(weights, batch), state, weights)
        return optax.apply_updates(weights, updates), state

    weights = initialize_weights(len(mean), rng)
    if initial:
        weights = fold_standardization(initial, -mean / scale, 1 / scale)._replace(output_kernel=weights.output_kernel)
    state = optimizer.init(weights)
    for _ in range(STEP_COUNT):
        rows = rng.integers(len(data.weight) - SEGMENT_FRAMES, size=(BATCH_SIZE, 1)) + np.arange(SEGMENT_FRAMES)
        batch = LabelledFrames(*(array[rows] for array in data))
        shifts = FEATURE_JITTER * rng.standard_normal((BATCH_SIZE, 1, len(mean)), np.float32)
        weights, state = run_step(weights, state, batch._replace(features=batch.features + shifts))
    return fold_standardization(weights, mean, scale)


def main(argv: Sequence[str] | None = None) -> None:
    """Train as the command line `argv` specifies, and overwrite the bundled weights."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+", help="directories of wideband speech")
    parser.add_argument("--from", dest="initial_path", help="weights whose hidden layers initialize training")
    arguments = parser.parse_args(argv)
    initial = ClassifierWeights(*np.load(arguments.initial_path).values()) if arguments.initial_path else None
    data = build_training_set(recordings.list_audio_files(arguments.corpora), RECORDING_COUNT, np.random.default_rng(0))
    np.savez(OUTPUT_PATH, **train_weights(data, initial, np.random.default_rng(1))._asdict())


if __name__ == "__main__":
    main()
