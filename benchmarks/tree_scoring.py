"""Extending with a tree on one core: its recipe's beam, and two wider ones, beside scoring every Gaussian.

    uv run python benchmarks/tree_scoring.py TREE_MODEL CORPUS [SECONDS]

The speech is the first SECONDS (by default 60) of every fifth file, over a G.712 telephone channel. The LSD is that of
Eq. 3.21, computed from the audio.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from measuring import measure_min_seconds, print_table, read_wideband

import highband
from highband.pipeline.dsp.frames import NARROW_RATE, WIDE_RATE
from highband.pipeline.metrics import distortions
from highband.pipeline.models.gmm.model import require_gmm
from highband.pipeline.simulation.channels import simulate_channel

WIDER_BEAMS = (1e-6, 1e-4)


def main(path: str, corpus: str, seconds: str = "60") -> None:
    """Print the speed and the distortion for each beam."""
    tree = require_gmm(highband.load(path), path)
    original = np.concatenate(list(islice(read_wideband(corpus), 0, None, 5)))[: int(seconds) * WIDE_RATE]
    narrow = simulate_channel(original, "g712")
    reference_envelopes = distortions.compute_lp_envelopes(original)
    gaussian_count = sum(len(levels[-1].mixture) for levels in tree.heads.values())

    rows = []
    models = {"every Gaussian": replace(tree, beam=0)}
    models |= {f"beam {beam:g}": replace(tree, beam=beam) for beam in WIDER_BEAMS}
    for name, model in (models | {"the recipe's beam": tree}).items():
        extend = partial(highband.extend, narrow, model)
        lsd = distortions.compute_lsd(
            reference_envelopes, distortions.compute_lp_envelopes(extend()[: len(original)])
        ).mean()
        speed = len(narrow) / NARROW_RATE / measure_min_seconds(extend, 1)
        rows.append({"scoring": name, "Gaussians": gaussian_count, "LSD, dB": f"{lsd:.4f}", "times real time": speed})
    exhaustive_speed = rows[0]["times real time"]
    print_table(*(row | {"times as fast": row["times real time"] / exhaustive_speed} for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
