"""The bytes that workers read and write to grow the thesis's tree, from a store to the model.

    uv run python benchmarks/tree_bytes.py CORPUS

It uses only the public interface, and names every setting, so another installation's Python can run it to compare.
The first mixtures stop after ten iterations, during which their frames stay in memory. It needs Linux.
"""

import sys
import tempfile

import psutil

from highband.workflows import connect, prepare, train

THESIS_TREE = {
    "base": "mfcc",
    "memory": {"kind": "tree", "levels": 3, "step": 4, "children": 6, "fuzziness": 4, "min_flatness": 0.8},
    "mixture": {"components": 128, "max_iterations": 10},
}


def get_io_bytes() -> int:
    """Return the bytes that this process has read and written, including those served by the page cache."""
    counters = psutil.Process().io_counters()
    return int(counters.read_chars + counters.write_chars)


def main(corpus: str) -> None:
    """Print the tree's size, and the gigabytes moved for each hour of speech."""
    with tempfile.TemporaryDirectory() as directory, connect(workers=2) as client:
        prepare(corpus, f"{directory}/store", recipe=THESIS_TREE, client=client)
        initial_bytes = sum(client.run(get_io_bytes).values())
        model = train(f"{directory}/store", f"{directory}/model", recipe=THESIS_TREE, client=client)
        gigabytes = (sum(client.run(get_io_bytes).values()) - initial_bytes) / 1e9
    print("Gaussians by level:", *(f"{level['head']} {level['gaussians']}," for level in model["levels"]))
    print(f"{gigabytes:.2f} GB for {model['hours']:.2f} hours: {gigabytes / model['hours']:.2f} GB an hour")


if __name__ == "__main__":
    main(*sys.argv[1:])
