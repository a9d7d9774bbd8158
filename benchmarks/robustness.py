"""Scores of noisy, lossy and low-bit-rate calls, upsampled and extended, against the clean speech.

uv run python benchmarks/robustness.py CORPUS
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scoring
from measuring import print_table

import highband
from highband.pipeline.simulation import augmentation, channels, codecs
from highband.pipeline.typing import Array

METRIC_NAMES = ("pesq", "estoi")
PACKET_LOSS_RATE = 0.05

type NoiseGenerator = Callable[[int, np.random.Generator], Array]


def simulate_noisy_call(generate_noise: NoiseGenerator, snr_db: float, wide: Array, rng: np.random.Generator) -> Array:
    """Return the call of `wide` mixed with noise from `generate_noise` at `snr_db`."""
    noise = generate_noise(len(wide), rng)
    gain = wide.std() / noise.std() / 10 ** (snr_db / 20)
    return channels.simulate_channel(wide + noise * gain, "phone")


def simulate_packet_loss(wide: Array, rng: np.random.Generator) -> Array:
    """Return the call of `wide` with lost packets set to zero."""
    narrow = channels.simulate_channel(wide, "phone")
    is_received = rng.random(len(narrow) // augmentation.PACKET_SAMPLES + 1) > PACKET_LOSS_RATE
    return narrow * np.repeat(is_received, augmentation.PACKET_SAMPLES)[: len(narrow)]


def simulate_codec(codec: str, wide: Array, rng: np.random.Generator) -> Array:
    """Return `wide` after a G.712 telephone channel and `codec`."""
    return codecs.apply_codec(channels.simulate_channel(wide, "g712"), codec)


CONDITIONS = {
    "noise at 20 dB": partial(simulate_noisy_call, augmentation.generate_coloured_noise, 20),
    "noise at 10 dB": partial(simulate_noisy_call, augmentation.generate_coloured_noise, 10),
    "white noise at 15 dB": partial(simulate_noisy_call, lambda length, rng: rng.standard_normal(length), 15),
    "music at 15 dB": partial(simulate_noisy_call, augmentation.generate_music, 15),
    "5% of packets dropped": simulate_packet_loss,
    **{codec: partial(simulate_codec, codec) for codec in ("g726-24", "g723.1", "opus-8")},
}


def main() -> None:
    """Print the scores for each condition."""
    options = scoring.build_parser(__doc__, default_stride=4).parse_args()
    references = [scoring.read_reference(file) for file in scoring.list_test_files(options.corpus)[:: options.every]]
    systems = {
        "upsampled": channels.upsample_narrowband,
        "extended": partial(highband.extend, model=highband.load(options.model)),
    }
    rng = np.random.default_rng(1)
    rows = []
    for name, simulate in CONDITIONS.items():
        calls = [simulate(wide, rng) for wide in references]
        means = {
            system: scoring.compute_mean_scores(references, map(process, calls), METRIC_NAMES)
            for system, process in systems.items()
        }
        cells = {f"{score}, {system}": means[system][score] for score in METRIC_NAMES for system in systems}
        rows.append({"call": name} | cells)
    print_table(*rows)


if __name__ == "__main__":
    main()
