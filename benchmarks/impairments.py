"""Measure how far hum, a room, storage at a higher rate, tones and noise move a model's output.

    python benchmarks/impairments.py TEST_CORPUS

Every call is sent over `phone`. Highband levels are means from 4.5 to 7 kHz over a file. The results are in dB, and
those of speech are given as the mean and the worst of the speakers' means.
"""

import numpy as np
import soxr
from scipy import signal
lazy import pandas as pd
lazy import scoring
lazy from measuring import print_table

import highband
from highband.pipeline.models.base import Model
from highband.pipeline.simulation.channels import simulate_channel
from highband.pipeline.simulation.codecs import apply_codec
from highband.pipeline.typing import Array

TONE_FREQUENCIES_HZ = (350, 3000, 3400)
RT60_SAMPLES = 9600  # 0.6 s


def measure_highband_db(samples: Array) -> float:
    """Return the mean power of 16 kHz `samples` from 4.5 to 7 kHz."""
    frequencies_hz, power = signal.welch(samples, 16000, "blackmanharris", nperseg=256)
    return float(10 * np.log10(power[(frequencies_hz >= 4500) & (frequencies_hz < 7000)].mean()))


def measure_highband_losses(wideband: Array, model: Model) -> dict[str, float]:
    """Return by how much each impairment of the call made from `wideband` weakens the extended highband.

    For the room, that is how much further it falls below the original's than it does for dry speech.
    """

    def extend_and_measure(call: Array, rate: int = 8000) -> float:
        return measure_highband_db(highband.extend(call, model, rate=rate))

    call = simulate_channel(wideband, "phone")
    clean_db = extend_and_measure(call)
    phases = 2 * np.pi * 50 / 8000 * np.arange(len(call))
    hum = np.sin(phases) + 0.3 * np.sin(3 * phases)
    response = np.random.default_rng(0).standard_normal(RT60_SAMPLES) * np.geomspace(1, 1e-3, RT60_SAMPLES)
    response[0] = np.linalg.norm(response) / 2
    room = signal.oaconvolve(wideband, response / np.linalg.norm(response))[: len(wideband)].astype(np.float32)
    room_deficit_db = measure_highband_db(room) - extend_and_measure(simulate_channel(room, "phone"))
    stored = soxr.resample(call, 8000, 16000)
    return {
        "hum at -10 dB": clean_db - extend_and_measure(call + hum * call.std() / hum.std() / np.sqrt(10)),
        "room": room_deficit_db - (measure_highband_db(wideband) - clean_db),
        "stored at 16 kHz": clean_db - extend_and_measure(stored, 16000),
        "stored at 44.1 kHz": clean_db - extend_and_measure(soxr.resample(call, 8000, 44100), 44100),
        "A-law at 16 kHz": clean_db - extend_and_measure(apply_codec(stored, "alaw"), 16000),
    }


def measure_tone(frequency_hz: int, model: Model) -> tuple[float, float]:
    """Return the gain of a steady tone, and the power of all other output relative to it."""
    tone = 0.1 * np.sin(2 * np.pi * frequency_hz / 8000 * np.arange(16_000))
    one_second = highband.extend(tone, model)[8000:24_000].astype(float)
    power = np.abs(np.fft.rfft(one_second) / 8000) ** 2
    spurious_power = np.delete(power, frequency_hz).sum()
    return 10 * np.log10(power[frequency_hz] / 0.1**2), 10 * np.log10(spurious_power / power[frequency_hz])


def measure_noise_onset(model: Model, seed: int) -> Array:
    """Return the excess highband level in the first 0.3 s and the next 1 s of noise that follows digital silence."""
    noise = signal.lfilter([0.002], [1, -0.7], np.random.default_rng(seed).standard_normal(96_000)).astype(np.float32)
    output = highband.extend(np.pad(simulate_channel(noise, "phone"), (8000, 0)), model)[16_000:]
    onset_db = [measure_highband_db(output[:4800]), measure_highband_db(output[4800:20_800])]
    return np.subtract(onset_db, measure_highband_db(output[64_000:]))


def main() -> None:
    """Print the three tables."""
    options = scoring.build_parser(__doc__, default_stride=1).parse_args()
    model = highband.load(options.model)
    files = scoring.list_test_files(options.corpus)[:: options.every]
    losses = pd.DataFrame([measure_highband_losses(scoring.read_reference(file), model) for file in files])
    by_speaker = losses.groupby([file.url.rpartition("/")[0] for file in files]).mean()
    print_table(*({"call": name, "mean": row.mean(), "worst": row.max()} for name, row in by_speaker.items()))
    tones = {frequency_hz: measure_tone(frequency_hz, model) for frequency_hz in TONE_FREQUENCIES_HZ}
    print_table(*({"tone, Hz": hz, "gain": gain, "side tones": rest} for hz, (gain, rest) in tones.items()))
    first_db, later_db = np.mean([measure_noise_onset(model, seed) for seed in range(8)], axis=0)
    print_table({"hiss after silence, to 0.3 s": first_db, "0.3 to 1.3 s": later_db})


if __name__ == "__main__":
    main()
