"""Extending files at the extremes: one short file, ten, thousands, a compressed hour, and a million-row manifest.

uv run python benchmarks/batch.py CORPUS [PART ...] [--full]

Without --full, the many files and the hour are a tenth of their size.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr
from measuring import HIGHBAND_PATH, measure_command, measure_min_seconds, print_table, simulate_telephone_speech

import highband
from highband.pipeline.samples import quantize_pcm16
from highband.pipeline.typing import Array
from highband.workflows import connect, extend

SAMPLE_RATE = 8000
SPEECH_SECONDS = 600
SHORT_SECONDS = 3
SHORT_FILE_COUNT = 50_000
MANIFEST_ROW_COUNT = 1_000_000
CODECS = {"mp3": "libmp3lame", "m4a": "aac"}


class Workspace(NamedTuple):
    """An empty directory, ten minutes of telephone speech, and the fraction of the full sizes to use."""

    directory: Path
    speech: Array
    scale: float

    def write_files(self, name: str, count: int, seconds: int) -> Path:
        """Write `count` mu-law files of `seconds` each, and return their directory. Repeats are hard links."""
        segments = self.speech.reshape(-1, seconds * SAMPLE_RATE)
        written_paths: list[Path] = []
        for index in range(count):
            path = self.directory / name / str(index // 1000) / f"{index}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            if index < len(segments):
                soundfile.write(path, segments[index], SAMPLE_RATE, "ULAW")
                written_paths.append(path)
            else:
                os.link(written_paths[index % len(written_paths)], path)
        return self.directory / name


def measure_startup(workspace: Workspace) -> None:
    """Time the command on one short file, and on a directory of ten."""
    ten_files = workspace.write_files("ten", 10, SHORT_SECONDS)

    def run_extend(source: Path) -> None:
        argv = [HIGHBAND_PATH, "extend", source, "out/"]
        subprocess.run(argv, capture_output=True, check=True, cwd=workspace.directory)
        shutil.rmtree(workspace.directory / "out")

    import_seconds = measure_min_seconds(
        lambda: subprocess.run([sys.executable, "-c", "import numpy, scipy.fft, soundfile"], check=True)
    )
    seconds = {
        "one file": measure_min_seconds(lambda: run_extend(ten_files / "0" / "0.wav")),
        "ten files": measure_min_seconds(lambda: run_extend(ten_files)),
    }
    ratio_heading = "times importing numpy, scipy.fft and soundfile"
    print_table(
        *(
            {"command": name, "seconds": elapsed, ratio_heading: elapsed / import_seconds}
            for name, elapsed in seconds.items()
        )
    )


def measure_many_files(workspace: Workspace) -> None:
    """Compare three-second files with as much audio in ten-minute files, on one running cluster."""
    count = round(SHORT_FILE_COUNT * workspace.scale)
    directories = {
        "warm-up": workspace.write_files("warm-up", 2, SPEECH_SECONDS),
        "long": workspace.write_files("long", count * SHORT_SECONDS // SPEECH_SECONDS, SPEECH_SECONDS),
        "short": workspace.write_files("short", count, SHORT_SECONDS),
    }
    speeds = {}
    with connect() as client:
        for name, directory in directories.items():
            start_time = time.perf_counter()
            hours = extend(directory, workspace.directory / "out", client=client)["hours"]
            speeds[name] = 3600 * hours / (time.perf_counter() - start_time)
            shutil.rmtree(workspace.directory / "out")
    del speeds["warm-up"]
    print_table(
        *(
            {"files": name, "times real time": speed, "of long": speed / speeds["long"]}
            for name, speed in speeds.items()
        )
    )


def measure_long_file(workspace: Workspace) -> None:
    """Compare a 48 kHz stereo MP3 and M4A with only decoding, resampling and extending their samples."""
    rows = []
    for suffix, codec in CODECS.items():
        path = workspace.directory / f"hour.{suffix}"
        _encode_stereo(path, codec, workspace.speech[: 60 * SAMPLE_RATE], minutes=round(60 * workspace.scale))
        start_time = time.perf_counter()
        _run_baseline(path)
        baseline_seconds = time.perf_counter() - start_time
        start_time = time.perf_counter()
        extend(path, workspace.directory / f"{suffix}.wav")
        highband_seconds = time.perf_counter() - start_time
        cost = measure_command(HIGHBAND_PATH, "extend", path, workspace.directory / f"{suffix}.flac")
        rows.append(
            {
                "file": path.name,
                "seconds": highband_seconds,
                "times the baseline": highband_seconds / baseline_seconds,
                "peak MB": cost.megabytes,
            }
        )
    print_table(*rows)


def _encode_stereo(path: Path, codec: str, one_minute: Array, minutes: int) -> None:
    left = quantize_pcm16(soxr.resample(one_minute, SAMPLE_RATE, 48000))
    interleaved = np.stack([left, np.roll(left, len(left) // 2)], axis=1).reshape(1, -1)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 48000, layout="stereo")
        for _ in range(minutes):
            frame = av.AudioFrame.from_ndarray(interleaved, "s16", "stereo")
            frame.rate = 48000
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _run_baseline(path: Path) -> None:
    """Decode with PyAV, resample with soxr, and extend both channels, ten seconds at a time."""
    extender = highband.Extender(highband.load(), channels=2)
    resampler = soxr.ResampleStream(48000, SAMPLE_RATE, 2)
    fifo = av.AudioFifo()
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            frame.pts = None
            fifo.write(frame)
            if block := fifo.read(10 * 48000):
                extender(resampler.resample_chunk(np.ascontiguousarray(block.to_ndarray().T)).T)


def measure_manifest(workspace: Workspace) -> None:
    """Time the command from its start to its first output, on a million rows. Only the first files exist."""
    calls = workspace.write_files("calls", 2000, SHORT_SECONDS)
    with open(workspace.directory / "train.json", "w") as file:
        for index in range(MANIFEST_ROW_COUNT):
            row = {"audio_filepath": f"{calls}/{index // 1000}/{index}.wav", "duration": 3.0, "text": "a few words"}
            file.write(json.dumps(row) + "\n")
    start_time = time.perf_counter()
    argv = [HIGHBAND_PATH, "extend", "train.json", "out"]
    with subprocess.Popen(argv, cwd=workspace.directory, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(workspace.directory.glob("out/calls/*/*.wav")):
            time.sleep(0.05)
        seconds = time.perf_counter() - start_time
        if process.poll() is not None:
            raise SystemExit("the command ended before its first output")
        process.terminate()
    print_table({"manifest": f"{MANIFEST_ROW_COUNT:,} rows", "seconds to the first output": seconds})


PARTS: dict[str, Callable[[Workspace], None]] = {
    "start": measure_startup,
    "many": measure_many_files,
    "hour": measure_long_file,
    "manifest": measure_manifest,
}


def main() -> None:
    """Run the parts named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    speech = simulate_telephone_speech(arguments.corpus, SPEECH_SECONDS)
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Workspace(Path(directory), speech, 1 if arguments.full else 0.1))


if __name__ == "__main__":
    main()
