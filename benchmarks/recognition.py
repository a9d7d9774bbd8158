"""Word error rates of a public speech recognizer on upsampled and on extended calls.

CORPUS is either the directory of real calls that real_calls.py describes, or a CSV manifest of wideband speech, which
is passed through the telephone channel `phone`. A manifest has the columns `path` and `transcript`, and optionally
`split` and `speaker`. The 95% interval of the change is paired, and resamples speakers, or else utterances.

uv run --with torchaudio --with transformers python benchmarks/recognition.py CORPUS --model default --cache DIR
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import real_calls
import soundfile
import transformers
from measuring import print_table
from real_calls import BASELINE, Turn
from torchaudio.functional import edit_distance

from highband.pipeline.metrics.intervals import bootstrap_paired_difference
from highband.pipeline.simulation.channels import simulate_channel
from highband.pipeline.typing import Array

DEFAULT_RECOGNIZER = "facebook/wav2vec2-base-960h"
MIN_SECONDS, MAX_SECONDS = 1, 30  # of a real call's turn; the maximum is Whisper's input length


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without punctuation. A hyphen separates words."""
    return re.findall(r"\w+", re.sub("['\u2019]", "", text.lower()))


def read_manifest(path: Path, split: str) -> tuple[list[Turn], list[Array]]:
    """Return the utterances of `split` in the manifest `path` after the telephone channel, and their originals."""
    manifest = pd.read_csv(path)
    if "split" in manifest:
        manifest = manifest[manifest.split == split]
    originals = [soundfile.read(path.parent / name, dtype="float32")[0] for name in manifest.path]
    calls = [simulate_channel(original, "phone") for original in originals]
    speakers, _ = pd.factorize(manifest.get("speaker", manifest.path))
    return list(map(Turn, manifest.path, speakers, manifest.transcript, calls, strict=True)), originals


def take_words(turns: Iterable[Turn], word_count: int) -> Iterator[Turn]:
    """Yield the first of `turns`, until their transcripts have at least `word_count` words."""
    for turn in turns:
        yield turn
        word_count -= len(split_words(turn.transcript))
        if word_count <= 0:
            return


@cache
def load_recognizer(name: str) -> Any:
    """Return the pipeline of the Hugging Face model `name`."""
    return transformers.pipeline("automatic-speech-recognition", name)


def transcribe_speech(recognizer_name: str, samples: Array) -> str:
    """Return the greedy transcript of the 16 kHz `samples`."""
    options = {"generate_kwargs": {"language": "en", "num_beams": 1}} if "whisper" in recognizer_name else {}
    return load_recognizer(recognizer_name)(samples.astype(np.float32), **options)["text"]


def main() -> None:
    """Print each system's word error rate, and its change from the baseline's."""
    parser = real_calls.build_parser(__doc__)
    parser.add_argument("--recognizer", default=DEFAULT_RECOGNIZER, help="on Hugging Face; default: %(default)s")
    parser.add_argument("--words", type=int, default=5000, help="stop at this many words; default: %(default)s")
    options = parser.parse_args()
    if options.corpus.is_dir():
        all_turns, originals = real_calls.interleave_sides(options.corpus, options.split, MIN_SECONDS, MAX_SECONDS), []
    else:
        all_turns, originals = read_manifest(options.corpus, options.split)
    turns = list(take_words(all_turns, options.words))
    if not turns:
        parser.error(f"{options.corpus}: has no utterances of the {options.split} split")
    outputs = real_calls.extend_calls([turn.samples for turn in turns], options.model or ["default"])
    if originals:
        outputs["original"] = originals[: len(turns)]

    transcribe_cached = joblib.Memory(options.cache, verbose=0).cache(transcribe_speech)
    references = [split_words(turn.transcript) for turn in turns]
    word_counts = np.array(list(map(len, references)))
    speakers = np.array([turn.speaker for turn in turns])
    print(f"{options.recognizer}: {word_counts.sum():,} words in {len(turns)} turns by {len(set(speakers))} speakers")
    error_rates = {}
    rows = []
    for name, signals in outputs.items():
        hypotheses = [split_words(transcribe_cached(options.recognizer, samples)) for samples in signals]
        error_counts = np.array(list(map(edit_distance, references, hypotheses, strict=True)))
        error_rates[name] = 100 * error_counts / word_counts
        row = {
            "system": name,
            "errors": int(error_counts.sum()),
            "WER, %": np.average(error_rates[name], weights=word_counts),
        }
        if name != BASELINE:
            row["change ± 95%"] = bootstrap_paired_difference(
                error_rates[name], error_rates[BASELINE], word_counts, speakers
            )
        rows.append(row)
    print_table(*rows)


if __name__ == "__main__":
    main()
