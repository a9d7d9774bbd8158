"""Accuracy of bandwidth segmentation, for each signal chain by which speech is stored above 8 kHz.

Each signal chain gets recordings of four utterances: a call, a wideband recording, and one whose talkers alternate.
They are judged from the audio that `highband.extend` returns. A 20 ms frame of wideband speech is *altered* if the
change to it is within 40 dB of its own level. A frame of narrowband speech is *extended* if its output differs from its
input. A *switch* is on time if it falls between the speech of the two talkers, within 200 ms.

The last two columns use the detector's decisions on narrowband speech. *Artefacts* are kept if it takes a highband of
images or noise for a background. *Music* is kept if it does not remove a highband that is mostly music.

    uv run python -m benchmarks.passages CORPUS... [--utterances 60] [--match TEXT]
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from pathlib import Path

import numpy as np

import highband
from benchmarks.measuring import print_table
from corpus import recordings
from corpus.recordings import SIGNAL_CHAINS, LabelledRecording, SignalChain
from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.inference.passages.detector import PassageDetector
from highband.pipeline.inference.passages.features import HOP
from highband.pipeline.typing import Array

ALTERED_THRESHOLD_DB = -40
SWITCH_TOLERANCE_FRAMES = 10
NARROWBAND_TURNS = ([True] * 4, [False] * 4, [True, False, True, False], [False, True, False, True])


def simulate_recordings(files: Sequence[Path], signal_chain: SignalChain) -> Iterator[LabelledRecording]:
    """Yield recordings in which each of `files` occurs once as narrowband and once as wideband."""
    rng = np.random.default_rng(0)
    for index, paths in enumerate(batched(files, 4, strict=True)):
        utterances = [recordings.read_wideband(path) for path in paths]
        for turns in NARROWBAND_TURNS[2:] if index % 3 else NARROWBAND_TURNS[:2]:
            yield recordings.simulate_recording(utterances, turns, signal_chain, rng)


def compute_frame_energies(samples: Array) -> Array:
    """Return the energy of each 20 ms frame of `samples`."""
    return np.square(samples).reshape(-1, HOP).sum(axis=1)


def find_late_switches(recording: LabelledRecording, is_modified: Array) -> Iterator[bool]:
    """Yield, for each change of bandwidth in `recording`, whether `is_modified` fails to change with it."""
    changes = 1 + np.flatnonzero(np.diff(is_modified))
    speech = np.flatnonzero(recording.speech)
    for previous_frame, next_frame in pairwise(speech):
        if recording.narrowband[previous_frame] != recording.narrowband[next_frame]:
            first, last = previous_frame + 1 - SWITCH_TOLERANCE_FRAMES, next_frame + SWITCH_TOLERANCE_FRAMES
            nearby_changes = changes[(first <= changes) & (changes <= last)]
            yield not any(is_modified[nearby_changes] == recording.narrowband[next_frame])


def count_outcomes(recording: LabelledRecording) -> Counter[str]:
    """Count the speech frames and the switches of `recording`, and those that were handled correctly or not."""
    change_energies = compute_frame_energies(highband.extend(recording.samples, rate=WIDE_RATE) - recording.samples)
    is_modified = change_energies > 0
    is_altered = change_energies > compute_frame_energies(recording.samples) * 10 ** (ALTERED_THRESHOLD_DB / 10)
    late_flags = list(find_late_switches(recording, is_modified))
    runs = PassageDetector()(recording.samples, last=True)
    has_background = np.repeat([run.has_background for run in runs], [run.frame_count for run in runs])
    is_caller = recording.speech & recording.narrowband
    return Counter(
        narrowband=np.sum(is_caller),
        extended=np.sum(is_caller & is_modified),
        music=np.sum(is_caller & recording.genuine),
        music_kept=np.sum(is_caller & recording.genuine & (has_background | ~is_modified)),
        artefacts=np.sum(is_caller & ~recording.genuine),
        artefacts_kept=np.sum(is_caller & ~recording.genuine & has_background),
        wideband=np.sum(recording.speech & ~recording.narrowband),
        altered=np.sum(recording.speech & ~recording.narrowband & is_altered),
        switches=len(late_flags),
        late=sum(late_flags),
    )


def main() -> None:
    """Print a row for each signal chain."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+", help="directories of wideband speech")
    parser.add_argument("--utterances", type=int, default=60, help="the maximum number, drawn at random")
    parser.add_argument("--match", default="", help="score only the signal chains whose names contain this text")
    arguments = parser.parse_args()
    files = recordings.list_audio_files(arguments.corpora)
    file_count = min(arguments.utterances, len(files)) // 4 * 4
    selected_files = [files[index] for index in np.random.default_rng(0).permutation(len(files))[:file_count]]
    rows = []
    for name, signal_chain in SIGNAL_CHAINS.items():
        if arguments.match not in name:
            continue
        total = sum(map(count_outcomes, simulate_recordings(selected_files, signal_chain)), Counter())
        rows.append(
            {
                "storage": name,
                "narrowband extended, %": 100 * total["extended"] / total["narrowband"],
                "wideband altered, %": 100 * total["altered"] / total["wideband"],
                "switches on time, %": 100 - 100 * total["late"] / max(total["switches"], 1),
                "artefacts kept, %": 100 * total["artefacts_kept"] / max(total["artefacts"], 1),
                "music kept, %": 100 * total["music_kept"] / total["music"] if total["music"] else np.nan,
            }
        )
    print_table(*rows)


if __name__ == "__main__":
    main()
