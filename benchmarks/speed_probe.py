"""The timings of `speed.py` that run inside one installation. It uses only the public interface.

    python speed_probe.py DIRECTORY MODEL

It reads DIRECTORY/narrow.npy, writes the extended audio to DIRECTORY/extended.npy, and prints its figures as JSON.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal

import highband

PACKET_LENGTH = 160  # samples: 20 ms
CALL_COUNT = 200
REPEAT_COUNT = 3


def measure_cpu_times(function: Callable[[Any], Any], arguments: Iterable[Any]) -> np.ndarray:
    """Return the CPU seconds of `function(argument)` for each of `arguments`."""
    durations = []
    for argument in arguments:
        start_time = time.thread_time()
        function(argument)
        durations.append(time.thread_time() - start_time)
    return np.array(durations)


def measure_speed(function: Callable[[np.ndarray], Any], samples: np.ndarray, rate: int) -> float:
    """Return the best speed of `function(samples)`, as a multiple of real time at `rate` Hz."""
    return len(samples) / rate / measure_cpu_times(function, [samples] * REPEAT_COUNT).min()


def run_stft_round_trip(wide: np.ndarray) -> np.ndarray:
    """Run an STFT and its inverse, with 20 ms frames at 50% overlap: the minimum work of a spectral method."""
    window = signal.get_window("hann", 320).astype(np.float32)
    _, _, spectra = signal.stft(wide, window=window, nperseg=len(window))
    return signal.istft(spectra, window=window, nperseg=len(window))[1]


def measure_stream(name: str, stream: Any, blocks: np.ndarray) -> dict[str, float]:
    """Return the speed of `stream` over all its channels, and the 99th percentile time per block, after warm-up."""
    durations = measure_cpu_times(stream.push, blocks)[10:]
    return {
        f"{name}, times real time": blocks[0].size / 8000 / durations.mean(),
        f"{name}, 99th percentile of a block, ms": 1000 * np.percentile(durations, 99),
    }


def main(directory: str, name: str) -> None:
    """Time one model."""
    model = highband.load(name)
    narrow = np.load(Path(directory, "narrow.npy"))
    wide = highband.extend(narrow, model)
    np.save(Path(directory, "extended.npy"), wide)

    array_speed = measure_speed(lambda samples: highband.extend(samples, model), narrow, 8000)
    stft_speed = measure_speed(run_stft_round_trip, wide, 16000)
    figures = {
        "long array, times real time": array_speed,
        "long array, over the speed of an STFT round trip": array_speed / stft_speed,
        **measure_stream("one call", highband.Stream(model), np.resize(narrow, (1000, PACKET_LENGTH))),
    }
    blocks = np.resize(narrow, (CALL_COUNT, 310, PACKET_LENGTH)).transpose(1, 0, 2).copy()
    figures |= measure_stream(f"{CALL_COUNT} calls", highband.Stream(model, channels=CALL_COUNT), blocks)
    figures[f"{CALL_COUNT} calls, over the speed of a long array"] = (
        figures[f"{CALL_COUNT} calls, times real time"] / array_speed
    )
    call = signal.resample_poly(narrow, 2, 1)
    figures["a call stored at 16 kHz, times real time"] = measure_speed(
        lambda samples: highband.extend(samples, model, rate=16000), call, 16000
    )
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
