"""The speed of extension on one core: arrays, live calls and files, with start-up and memory.

Arrays and 20 ms blocks are timed in CPU time, and commands in wall time. `--beside` names the Python of another
installation, such as an earlier release's, which is timed in the same run with the same `--model`. By default each
uses its own bundled model.

    uv run python benchmarks/speed.py CORPUS [--model MODEL] [--beside OTHER/.venv/bin/python]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from measuring import CommandCost, measure_command, print_table, simulate_telephone_speech

PROBE_PATH = Path(__file__).with_name("speed_probe.py")
ARRAY_SECONDS = 120
SHORT_SECONDS = 3
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def measure_extend(python: str, source: Path, model: str, environment: dict[str, str]) -> CommandCost:
    """Return the cost of `highband extend` on `source`, in the installation of `python`."""
    output = source.with_name("output.wav")
    cost = measure_command(
        Path(python).with_name("highband"), "extend", source, output, "--model", model, env=environment
    )
    output.unlink()
    return cost


def measure_installation(python: str, directory: Path, model: str, long_seconds: int) -> dict[str, float]:
    """Return every figure for the installation of `python`."""
    environment = os.environ | SINGLE_THREAD_ENVIRONMENT
    if python != sys.executable:
        environment.pop("PYTHONPATH", None)
    probe_figures = json.loads(subprocess.check_output([python, PROBE_PATH, directory, model], env=environment))
    short_cost = min(measure_extend(python, directory / "short.wav", model, environment) for _ in range(3))
    long_cost = measure_extend(python, directory / "long.wav", model, environment)
    file_speed = long_seconds / long_cost.seconds
    stft_speed = (
        probe_figures["long array, times real time"] / probe_figures["long array, over the speed of an STFT round trip"]
    )
    return probe_figures | {
        "long file, times real time": file_speed,
        "long file, over the speed of an STFT round trip": file_speed / stft_speed,
        "long file, peak MB": long_cost.megabytes,
        f"a {SHORT_SECONDS} s file with start-up, s": short_cost.seconds,
        f"a {SHORT_SECONDS} s file, peak MB": short_cost.megabytes,
    }


def main() -> None:
    """Print a row for each figure, and a column for each installation."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", help="a directory of speech at 16 kHz")
    parser.add_argument("--model", default="default")
    parser.add_argument("--beside", metavar="PYTHON")
    parser.add_argument("--minutes", type=int, default=60, help="of the long file")
    arguments = parser.parse_args()
    narrow = simulate_telephone_speech(arguments.corpus, ARRAY_SECONDS)
    long_seconds = 60 * arguments.minutes

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        np.save(directory / "narrow.npy", narrow)
        soundfile.write(directory / "short.wav", narrow[: SHORT_SECONDS * 8000], 8000, "ULAW")
        soundfile.write(directory / "long.wav", np.resize(narrow, long_seconds * 8000), 8000, "ULAW")
        figures = measure_installation(sys.executable, directory, arguments.model, long_seconds)
        rows = {name: {"figure": name, "this": value} for name, value in figures.items()}
        if arguments.beside:
            audio = np.load(directory / "extended.npy")
            for name, value in measure_installation(arguments.beside, directory, arguments.model, long_seconds).items():
                rows[name] |= {"beside": value, "ratio": figures[name] / value}
            difference = np.abs(audio - np.load(directory / "extended.npy")).max()
            rows["audio"] = {
                "figure": "largest difference in the audio, 16-bit steps",
                "this": 32768 * float(difference),
            }
    print_table(*rows.values())


if __name__ == "__main__":
    main()
