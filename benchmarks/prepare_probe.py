"""The timed part of `prepare.py`. It uses only the public interface, so any installation can run it.

Each line of its input names a recipe, and is answered with the seconds that preparing the listed files took.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
from distributed import Client

from highband.workflows import prepare


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its descendants."""
    current_process = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [current_process, *current_process.children(recursive=True)])


def main(list_path: str) -> None:
    first_file = Path(list_path).read_text().splitlines()[0]
    with Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        for recipe in map(str.strip, sys.stdin):
            with tempfile.TemporaryDirectory() as directory:
                prepare(first_file, f"{directory}/warm-up", recipe=recipe, client=client)
                initial_cpu_seconds = get_cpu_seconds()
                start_time = time.perf_counter()
                prepare(list_path, f"{directory}/store", recipe=recipe, client=client)
                seconds = {
                    "clock": time.perf_counter() - start_time,
                    "processor": get_cpu_seconds() - initial_cpu_seconds,
                }
            print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
