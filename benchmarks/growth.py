"""The time and memory of `evaluate` and `certainty` on a small corpus, and on ten copies of it. Each has one worker.

Certainty's estimates take a sample of bounded size. The bound is set below the corpus's size here, as it is below
a large corpus's by default.

    uv run python benchmarks/growth.py CORPUS
"""

import json
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import HIGHBAND_PATH, measure_command, print_table

COPY_COUNTS = (1, 10)
CERTAINTY_SIZE = {"seeds": 1, "mixture_frames": 5000, "codebook_frames": 5000, "spans": [8], "search_spans": [8]}


def measure_highband(*argv: object) -> dict[str, float]:
    """Return the wall time, CPU time and peak megabytes of `highband` with the arguments `argv`."""
    initial_cpu_seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    seconds, megabytes = measure_command(HIGHBAND_PATH, *argv, "--workers", 1)
    return {
        "seconds": seconds,
        "CPU": resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - initial_cpu_seconds,
        "MB": megabytes,
    }


def print_costs(corpus: str, copy_count: int, directory: Path) -> None:
    """Print each command's cost on `copy_count` copies of `corpus`. Certainty's test set is one copy."""
    speech = directory / "speech"
    for index in range(copy_count):
        shutil.copytree(corpus, speech / str(index))
    step = {"do": "certainty", "source": str(speech), "test": str(speech / "0"), "size": CERTAINTY_SIZE}
    workflow = directory / "certainty.yaml"
    workflow.write_text(json.dumps({"folder": str(directory / "run"), "steps": [step]}))
    print_table(
        {"command": "evaluate", "copies": copy_count}
        | measure_highband("evaluate", speech, "--report", directory / "scores"),
        {"command": "certainty", "copies": copy_count} | measure_highband("run", workflow),
    )


if __name__ == "__main__":
    for copy_count in COPY_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            print_costs(sys.argv[1], copy_count, Path(directory))
