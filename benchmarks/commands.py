"""The time and memory of each command, compared with its Python function.

    uv run python benchmarks/commands.py CORPUS [--files 10] [--recipe demo] [--repeats 3] [--only prepare train ...]

The function is given a running local cluster. The command starts its own, with a worker for each core, if it needs one.
So with few files, their difference is the cost of starting. `--files` above the corpus's count repeats its files.
"""

import argparse
import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import soundfile
from measuring import HIGHBAND_PATH, measure_command, measure_min_seconds, print_table, read_wideband

from highband import workflows
from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.simulation.channels import simulate_channel
from highband.workflows.reporting.tables import Row

COMMANDS = ("extend", "prepare", "train", "evaluate", "certainty")


class Workload(NamedTuple):
    """A command's arguments, and the equivalent Python call."""

    argv: list[Any]
    function: Callable[..., Any]


def write_inputs(corpus: str, file_count: int, directory: Path) -> float:
    """Write `file_count` files to each of `speech` and `calls` in `directory`, and return the seconds in each."""
    (directory / "speech").mkdir()
    (directory / "calls").mkdir()
    seconds = 0.0
    for index, wide in enumerate(itertools.islice(itertools.cycle(read_wideband(corpus)), file_count)):
        soundfile.write(directory / "speech" / f"{index}.flac", wide, WIDE_RATE)
        soundfile.write(directory / "calls" / f"{index}.wav", simulate_channel(wide, "phone"), NARROW_RATE, "ULAW")
        seconds += len(wide) / WIDE_RATE
    return seconds


def build_workload(name: str, input_directory: Path, output: Path, recipe: str) -> Workload:
    """Return the workload of the command `name` on the files from `write_inputs`."""
    speech, calls = input_directory / "speech", input_directory / "calls"
    match name:
        case "extend":
            return Workload([calls, output], partial(workflows.extend, calls, output))
        case "prepare" | "train":
            function = partial(getattr(workflows, name), speech, output, recipe=recipe)
            return Workload([speech, output, "--recipe", recipe], function)
        case "evaluate":
            return Workload([speech], partial(workflows.evaluate, speech))
        case _:
            return Workload([speech, "--test", speech], partial(workflows.certainty, speech, speech))


def measure_workload(name: str, input_directory: Path, recipe: str, repeat_count: int) -> Row:
    """Time the function and the command `name`. Outputs are removed before each run, so that none is skipped."""
    work_directory = input_directory / "scratch"
    workload = build_workload(name, input_directory, work_directory / "output", recipe)
    argv = [HIGHBAND_PATH, name, *workload.argv]

    def run_from_scratch[T](function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        shutil.rmtree(work_directory, ignore_errors=True)
        work_directory.mkdir()
        return function(*arguments, **options)

    with workflows.connect() as client:
        function_seconds = measure_min_seconds(lambda: run_from_scratch(workload.function, client=client), repeat_count)
    megabytes = run_from_scratch(measure_command, *argv).megabytes  # a separate run: sampling memory takes time
    command_seconds = measure_min_seconds(
        lambda: run_from_scratch(subprocess.run, argv, check=True, capture_output=True), repeat_count
    )
    return {
        "work": name,
        "function s": function_seconds,
        "command s": command_seconds,
        "more than the function": command_seconds - function_seconds,
        "MB, all processes": megabytes,
    }


def main() -> None:
    """Print a row for each command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="speech at 16 kHz")
    parser.add_argument("--files", type=int, default=10)
    parser.add_argument("--recipe", default="demo", help="for prepare and train")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        seconds = write_inputs(options.corpus, options.files, Path(directory))
        rows = [measure_workload(name, Path(directory), options.recipe, options.repeats) for name in options.only]
    print(f"{options.files:,} files, {seconds:,.0f} s of audio")
    print_table(*rows)


if __name__ == "__main__":
    main()
