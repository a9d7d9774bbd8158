"""DistillMOS, a prediction of listeners' scores, on turns of real telephone calls before and after extension.

CORPUS is a checkout of the Harper Valley Bank corpus (M. Wu, J. Nafziger, A. Scodary and A. Maas, 2020; CC BY 4.0):
https://github.com/cricketclub/gridspace-stanford-harper-valley at 0bd721e877c4a85d8c13ff837e68661ea6200a98.
Each turn is cut from its call and then extended. The gain's 95% interval is paired, and resamples speakers.

uv run --extra mos python benchmarks/real_calls.py CORPUS --model default --model low-distortion
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import scoring
import soundfile
from matplotlib.figure import Figure
from measuring import print_table
from scipy import signal

import highband
from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_HOP, WIDE_RATE
from highband.pipeline.metrics.intervals import bootstrap_paired_difference
from highband.pipeline.metrics.mos import predict_mos
from highband.pipeline.simulation.channels import upsample_narrowband
from highband.pipeline.typing import Array

BASELINE = "upsampled"
SIDES = ("agent", "caller")
DEV_PREFIX = "0"  # of a call's id, which is random hexadecimal
MIN_SECONDS, MAX_SECONDS = 4, 7.5  # a turn fills more than half of the predictor's one window
NON_WORD_PATTERN = re.compile(r"\[.*?\]|\S+~")  # a tag such as [noise], or a word fragment such as thir~
UNTRANSCRIBED_TAGS = ("<unk>", "[unintelligible]")
PLOTTED_TURN_COUNT = 4
SPECTROGRAM_RANGE_DB = 80


class Turn(NamedTuple):
    """The 8 kHz `samples` of one speaker's turn, and its human `transcript` without tags."""

    name: str
    speaker: int
    transcript: str
    samples: Array


def iter_turns(corpus: Path, split: str, side: str, min_seconds: float, max_seconds: float) -> Iterator[Turn]:
    """Yield the fully transcribed turns of `side` in the calls of `split`, ordered by call id and then by time."""
    for path in sorted((corpus / "data" / "transcript").glob("*.json")):
        if path.name.startswith(DEV_PREFIX) != (split == "dev"):
            continue
        speaker = json.loads((corpus / "data" / "metadata" / path.name).read_bytes())[side]["speaker_id"]
        call, _ = soundfile.read(corpus / "data" / "audio" / side / f"{path.stem}.wav", dtype="float32")
        for segment in json.loads(path.read_bytes()):
            start, length = (segment[key] * NARROW_RATE // 1000 for key in ("offset_ms", "duration_ms"))
            samples = call[start : start + length]
            transcript = NON_WORD_PATTERN.sub("", segment["human_transcript"]).strip()
            if (
                segment["speaker_role"] == side
                and min_seconds <= len(samples) / NARROW_RATE <= max_seconds
                and transcript
                and not any(tag in segment["human_transcript"] for tag in UNTRANSCRIBED_TAGS)
            ):
                yield Turn(f"{path.stem} {side} {segment['index']}", speaker, transcript, samples)


def interleave_sides(corpus: Path, split: str, min_seconds: float, max_seconds: float) -> Iterator[Turn]:
    """Yield the agents' and the callers' turns alternately, so that the first N turns represent both equally."""
    sides = [iter_turns(corpus, split, side, min_seconds, max_seconds) for side in SIDES]
    return filter(None, chain.from_iterable(zip_longest(*sides)))


def extend_calls(calls: Sequence[Array], model_names: Sequence[str]) -> dict[str, list[Array]]:
    """Return the 8 kHz `calls` at 16 kHz and 16 bits, for the baseline and for each of `model_names`."""
    systems: dict[str, Callable[[Array], Array]] = {BASELINE: upsample_narrowband}
    systems |= {name: partial(highband.extend, model=highband.load(name)) for name in model_names}
    return {
        name: [scoring.quantize_to_pcm16(extend(call), 2 * len(call)) for call in calls]
        for name, extend in systems.items()
    }


def plot_spectrograms(turns: Sequence[Turn], outputs: dict[str, list[Array]], path: Path) -> None:
    """Write an image with a row for each of `turns` and a column for each system. A row has one color scale."""
    figure = Figure((7 * len(outputs), 3 * len(turns)), layout="constrained")
    stft = signal.ShortTimeFFT.from_window("hann", WIDE_RATE, 2 * WIDE_HOP, 3 * WIDE_HOP // 2)
    for index, row in enumerate(figure.subplots(len(turns), len(outputs), squeeze=False)):
        max_db = 10 * np.log10(stft.spectrogram(outputs[BASELINE][index]).max())
        extent = (0, len(turns[index].samples) / NARROW_RATE, 0, WIDE_RATE / 2000)
        for axes, (name, signals) in zip(row, outputs.items(), strict=True):
            levels_db = 10 * np.log10(stft.spectrogram(signals[index]) + 1e-20) - max_db
            axes.imshow(levels_db, "magma", vmin=-SPECTROGRAM_RANGE_DB, origin="lower", aspect="auto", extent=extent)
            axes.set(title=f"{turns[index].name}: {name}", xlabel="seconds", ylabel="kHz")
    figure.savefig(path, dpi=90)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the options that the benchmarks on real calls share."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", action="append", help="repeatable; default: the bundled model")
    parser.add_argument(
        "--split", choices=("dev", "test"), default="test", help="dev is the calls whose id starts with 0"
    )
    parser.add_argument("--cache", metavar="DIR", help="store each result under a hash of its audio, for later runs")
    return parser


def main() -> None:
    """Print each system's mean score, and its gain over the baseline."""
    parser = build_parser(__doc__)
    parser.add_argument("--count", type=int, default=150, help="the maximum number of turns; default: %(default)s")
    parser.add_argument("--spectrograms", type=Path, metavar="PNG", help="draw the first turns in this file")
    options = parser.parse_args()
    turns = list(islice(interleave_sides(options.corpus, options.split, MIN_SECONDS, MAX_SECONDS), options.count))
    if not turns:
        parser.error(f"{options.corpus}: data/transcript has no calls of the {options.split} split")
    outputs = extend_calls([turn.samples for turn in turns], options.model or ["default"])
    if options.spectrograms:
        plot_spectrograms(turns[:PLOTTED_TURN_COUNT], outputs, options.spectrograms)

    predict_cached = joblib.Memory(options.cache, verbose=0).cache(predict_mos)
    scores = {name: np.array(list(map(predict_cached, signals))) for name, signals in outputs.items()}
    speakers = np.array([turn.speaker for turn in turns])
    print(f"{len(turns)} turns by {len(set(speakers))} speakers, from the {options.split} split")
    rows = {name: {"system": name, "mos": values.mean()} for name, values in scores.items()}
    for name in scores.keys() - {BASELINE}:
        gain = bootstrap_paired_difference(scores[name], scores[BASELINE], np.ones(len(turns)), speakers)
        rows[name] |= {"gain ± 95%": gain, "turns improved": int((scores[name] > scores[BASELINE]).sum())}
    print_table(*rows.values())


if __name__ == "__main__":
    main()
