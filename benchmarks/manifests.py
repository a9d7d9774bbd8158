"""The time until `extend` writes its first output, for a manifest of a million rows.

    python benchmarks/manifests.py CORPUS [ROWS]

The first row names a file of the corpus, and the others name files that do not exist. The command is interrupted as
soon as the first output appears.
"""

import gzip
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from highband.storage import corpora, paths

ROW_COUNT = 1_000_000
HIGHBAND_PATH = Path(sys.executable).parent / "highband"
RECORDING = {"id": "@", "sources": [{"type": "file", "channels": [0], "source": "@"}], "duration": 3.0}
# Each format's header, and a row in which @ stands for the path.
MANIFESTS = {
    "rows.csv": ("path,start,end\n", "@,0.5,1.5"),
    "wav.scp": ("", "@ @"),
    "nemo.json": ("", json.dumps({"audio_filepath": "@", "offset": 0.5, "duration": 1.0, "text": "good morning"})),
    "recordings.jsonl.gz": ("", json.dumps(RECORDING)),
}


def write_manifest(path: Path, first_path: str, row_count: int) -> None:
    header, row = MANIFESTS[path.name]
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else open(path, "w") as file:
        file.write(f"{header}{row.replace('@', first_path)}\n")
        file.writelines(row.replace("@", f"/calls/{index}.wav") + "\n" for index in range(row_count - 1))


def measure_first_output(manifest: Path, output: Path) -> float:
    start_time = time.perf_counter()
    with subprocess.Popen([HIGHBAND_PATH, "extend", manifest, output], stderr=subprocess.DEVNULL) as process:
        while not any(output.rglob("*.wav")):
            if process.poll() is not None:
                sys.exit(f"{manifest.name}: extend ended without an output")
            time.sleep(0.05)
        elapsed = time.perf_counter() - start_time
        process.send_signal(signal.SIGINT)
    return elapsed


def main(corpus: str, row_count: str = str(ROW_COUNT)) -> None:
    first_path = corpora.list_recordings(paths.make_absolute(corpus))[0].url
    for name in MANIFESTS:
        with tempfile.TemporaryDirectory() as directory:
            manifest = Path(directory, name)
            write_manifest(manifest, first_path, int(row_count))
            print(f"{name}: first output after {measure_first_output(manifest, Path(directory, 'out')):.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
