"""The time and the memory of `highband prepare` on one worker, for a corpus and for ten times as much speech.

python benchmarks/prepare_scale.py CORPUS [RECIPE]
"""

import sys
import tempfile
from pathlib import Path

from measuring import HIGHBAND_PATH, measure_command, print_table

from highband.workflows import info


def measure_prepare(corpus: Path, copy_count: int, recipe: str) -> dict[str, float]:
    """Return the cost of preparing a directory of `copy_count` links to `corpus`."""
    with tempfile.TemporaryDirectory() as directory:
        links = Path(directory, "corpus")
        store = Path(directory, "store")
        links.mkdir()
        for index in range(copy_count):
            (links / str(index)).symlink_to(corpus)
        cost = measure_command(HIGHBAND_PATH, "prepare", links, store, "--recipe", recipe, "--workers", 1)
        return {"hours": info(store)["hours"], "seconds": cost.seconds, "MB": cost.megabytes}


def main(corpus: str, recipe: str = "mfcc") -> None:
    print_table(*(measure_prepare(Path(corpus).absolute(), copy_count, recipe) for copy_count in (1, 10)))


if __name__ == "__main__":
    main(*sys.argv[1:])
