"""The gain from `train --from`. The model is adapted to about 25 s of each speaker, that is, of each directory.

It is then scored on that speaker's other files, over a G.712 telephone channel with µ-law.

uv run python benchmarks/adaptation.py CORPUS
"""

import itertools
import posixpath
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scoring
from measuring import print_table

import highband
from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.simulation.channels import simulate_channel
from highband.storage.corpora import AudioSource
from highband.workflows import connect, train

MAX_ADAPTATION_SECONDS = 25
MIN_TEST_FILES = 2  # per speaker


def split_speaker_files(files: Sequence[AudioSource]) -> tuple[Sequence[AudioSource], Sequence[AudioSource]]:
    """Split one speaker's `files` into an adaptation set and a test set."""
    seconds = np.cumsum([len(scoring.read_reference(file)) / WIDE_RATE for file in files])
    adaptation_count = min(int(np.searchsorted(seconds, MAX_ADAPTATION_SECONDS)), len(files) - MIN_TEST_FILES)
    return files[:adaptation_count], files[adaptation_count:]


def main() -> None:
    """Adapt to each speaker, and print the mean scores before and after."""
    options = scoring.build_parser(__doc__, default_stride=1).parse_args()
    files_by_speaker = itertools.groupby(
        scoring.list_test_files(options.corpus), lambda file: posixpath.dirname(file.name)
    )
    speakers = [split_speaker_files(list(files)) for _, files in files_by_speaker][:: options.every]
    speakers = [(adaptation_files, test_files) for adaptation_files, test_files in speakers if adaptation_files]
    base_model = highband.load(options.model)
    references = []
    outputs = {"before": [], "after": []}
    with tempfile.TemporaryDirectory() as work_directory, connect(workers=1) as client:
        for index, (adaptation_files, test_files) in enumerate(speakers):
            list_path = Path(work_directory, f"{index}.txt")
            list_path.write_text("\n".join(file.url for file in adaptation_files))
            train(list_path, list_path.with_suffix(".zarr"), start=options.model, client=client)
            adapted_model = highband.load(list_path.with_suffix(".zarr"))
            for wide in map(scoring.read_reference, test_files):
                references.append(wide)
                outputs["before"].append(highband.extend(simulate_channel(wide, "phone"), base_model))
                outputs["after"].append(highband.extend(simulate_channel(wide, "phone"), adapted_model))
    seconds = (
        sum(len(scoring.read_reference(file)) for adaptation_files, _ in speakers for file in adaptation_files)
        / WIDE_RATE
        / len(speakers)
    )
    print(f"{len(speakers)} speakers, adapted to {seconds:.0f} s each, and scored on {len(references)} files")
    print_table(
        *(
            {"model": name} | scoring.compute_mean_scores(references, samples, ["pesq", "mos"])
            for name, samples in outputs.items()
        )
    )


if __name__ == "__main__":
    main()
