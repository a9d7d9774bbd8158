"""The time of `prepare` on one warm worker, relative to decoding the same files.

`--beside` names the Python of another installation, which alternates with this one on the same files. Where that
has another name for a recipe, write both: `bands=default`. Processor time is that of every process involved.

    uv run python benchmarks/prepare.py CORPUS [RECIPE ...] [--beside OTHER/.venv/bin/python]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import soundfile
from measuring import print_table

PROBE_PATH = Path(__file__).with_name("prepare_probe.py")


class Installation:
    """A probe process of one installation, which prepares the listed files with each recipe that it is sent."""

    def __init__(self, stack: ExitStack, python: str, list_path: Path) -> None:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        argv = [python, "-P", str(PROBE_PATH), str(list_path)]
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=None if python == sys.executable else environment,
        )
        self._process = stack.enter_context(process)

    def time_prepare(self, recipe: str) -> dict[str, float]:
        """Return the wall (`clock`) and CPU (`processor`) seconds of one `prepare` with `recipe`."""
        print(recipe, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


def main() -> None:
    """Print a row for each recipe, with the minimum over `--turns` runs."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("recipes", nargs="*", default=["mfcc", "lsf"])
    parser.add_argument("--beside", metavar="PYTHON")
    parser.add_argument("--files", type=int, default=800)
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()
    corpus = Path(arguments.corpus).absolute()
    files = sorted(path for path in corpus.rglob("*") if path.suffix in (".flac", ".wav"))
    files = files[:: max(len(files) // arguments.files, 1)]
    start_time = time.process_time()
    speech_seconds = sum(
        len(samples) / sample_rate for samples, sample_rate in (soundfile.read(file, dtype="float32") for file in files)
    )
    decoding_seconds = time.process_time() - start_time
    print(f"decoding {speech_seconds / 60:.0f} min in {len(files)} files: {decoding_seconds:.2f} s")

    rows = []
    with ExitStack() as stack:
        list_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "files.txt")
        list_path.write_text("\n".join(map(str, files)))
        installation = Installation(stack, sys.executable, list_path)
        other_installation = arguments.beside and Installation(stack, arguments.beside, list_path)
        for recipe in arguments.recipes:
            name, _, other_name = recipe.partition("=")
            timings = [
                (
                    installation.time_prepare(name),
                    other_installation and other_installation.time_prepare(other_name or name),
                )
                for _ in range(arguments.turns)
            ]
            seconds = min(timing["clock"] for timing, _ in timings)
            row = {
                "recipe": recipe,
                "times real time": speech_seconds / seconds,
                "decodings": seconds / decoding_seconds,
            }
            for kind in ("clock", "processor") if other_installation else ():
                min_seconds = min(timing[kind] for timing, _ in timings)
                row[f"times as fast, by {kind}"] = min(other_timing[kind] for _, other_timing in timings) / min_seconds
            rows.append(row)
    print_table(*rows)


if __name__ == "__main__":
    main()
