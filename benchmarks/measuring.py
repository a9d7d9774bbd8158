"""Helpers of the speed benchmarks: timing functions, measuring commands, and building inputs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import soundfile
from threadpoolctl import threadpool_limits

from highband.pipeline.simulation.channels import simulate_channel
from highband.pipeline.typing import Array
from highband.storage import corpora, paths
from highband.workflows.reporting import tables

HIGHBAND_PATH = str(Path(sys.executable).with_name("highband"))


class CommandCost(NamedTuple):
    """Wall time, and peak memory of the whole process tree with shared pages counted once."""

    seconds: float
    megabytes: float


def measure_min_seconds(function: Callable[[], Any], repeat_count: int = 5) -> float:
    """Return the minimum wall time of `repeat_count` calls of `function` on one core, after a warm-up call."""
    durations = []
    with threadpool_limits(1):
        for _ in range(repeat_count + 1):
            start_time = time.perf_counter()
            function()
            durations.append(time.perf_counter() - start_time)
    return min(durations[1:])


def measure_command(*argv: object, is_quiet: bool = True, env: dict[str, str] | None = None) -> CommandCost:
    """Run `argv` and return its cost. Memory is sampled every 50 ms at first, and less often later."""
    output = subprocess.DEVNULL if is_quiet else sys.stderr
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen(list(map(str, argv)), stdout=output, stderr=output, env=env)
    while True:
        try:
            status = process.wait(min(max(time.perf_counter() - start_time, 0.4) / 8, 1))
            break
        except psutil.TimeoutExpired:
            with suppress(psutil.Error):
                peak_bytes = max(
                    peak_bytes, sum(member.memory_full_info().pss for member in [process, *process.children(True)])
                )
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, argv))}")
    return CommandCost(time.perf_counter() - start_time, peak_bytes / 1e6)


def read_wideband(corpus: os.PathLike[str] | str) -> Iterator[Array]:
    """Yield the samples of each file of `corpus`, which must be at 16 kHz."""
    for file in corpora.list_recordings(paths.make_absolute(corpus)):
        yield soundfile.read(file.url, dtype="float32")[0]


def simulate_telephone_speech(corpus: os.PathLike[str] | str, seconds: int) -> Array:
    """Return `seconds` of `corpus` at 8 kHz after the `phone` telephone channel, repeated if it is too short."""
    narrowband_parts = []
    remaining_count = seconds * 8000
    for wide in read_wideband(corpus):
        narrowband_parts.append(simulate_channel(wide, "phone"))
        remaining_count -= len(narrowband_parts[-1])
        if remaining_count <= 0:
            break
    return np.resize(np.concatenate(narrowband_parts), seconds * 8000)


def print_table(*rows: tables.Row) -> None:
    """Print `rows` as a table."""
    print(tables.format_table(rows), end="\n\n", flush=True)
