"""A smoke test of the thesis's full size: every experiment once, with small models.

Its scores are not meaningful. TRAIN needs seven minutes of speech, for the largest mixtures, and TEST may be one file.

    uv run python benchmarks/thesis/rehearsal.py TRAIN TEST DIRECTORY
"""

import sys

import msgspec
from msgspec.structs import replace

from highband.storage import paths
from highband.workflows.commands.certainty.grid import CERTAINTY_GRIDS
from highband.workflows.commands.thesis.command import run_thesis
from highband.workflows.commands.thesis.experiments import EXPERIMENT_GRIDS
from highband.workflows.commands.thesis.options import ThesisOptions
from highband.workflows.execution import open_job

CERTAINTY_GRID = replace(
    CERTAINTY_GRIDS["full"], seeds=1, components=2, tolerance=0.01, mixture_frames=4000, codebook_frames=4000
)
EXPERIMENT_GRID = replace(
    EXPERIMENT_GRIDS["full"],
    seeds=1,
    tables={"mixture.components": 4, "mixture.max_iterations": 2},
    trees={"mixture.max_frames": 8000, "memory.fuzziness": 1, "memory.min_rows": 1000},  # so that few states split
    levels=1,  # the trees that reach 400 ms have their own depth
    variations=EXPERIMENT_GRIDS["full"].variations
    | {"mixture.components": [4, 8, 16, 32]},  # what so few frames can fit
    certainty=CERTAINTY_GRID,
)

if __name__ == "__main__":
    train, test, directory = map(paths.make_absolute, sys.argv[1:])
    size = msgspec.to_builtins(EXPERIMENT_GRID)
    options = ThesisOptions(source=train, test=test, size=size, report=directory, cache=paths.join(directory, "cache"))
    with open_job("rehearsal") as job:
        print(job.run(run_thesis(job, options))["report"])
