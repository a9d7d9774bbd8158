"""The gain from memory: a dual-mode tree truncated to each of its levels, over a G.712 telephone channel.

    uv run python benchmarks/tree_memory.py TREE_MODEL CORPUS [BEAM]

Level 0 is the memoryless system. The distortions compare LP models, as the thesis's do. A BEAM of 0 scores every
Gaussian; by default it is the recipe's.
"""

import sys
from dataclasses import replace

import numpy as np
from measuring import print_table, read_wideband

import highband
from highband.pipeline.dsp.frames import FRAME_RATE
from highband.pipeline.frontends.dual_mode import DualModeAnalysis, DualModeFrontEnd
from highband.pipeline.memory import Frames
from highband.pipeline.metrics import distortions
from highband.pipeline.models.gmm.model import require_gmm
from highband.pipeline.simulation.channels import simulate_channel


def main(path: str, corpus: str, beam: str | None = None) -> None:
    """Print each level's distortions, and by how much its LSD is below level 0's."""
    tree = require_gmm(highband.load(path), path)
    front_end = tree.recipe.front_end
    if not isinstance(front_end, DualModeFrontEnd):
        raise SystemExit(f"{path}: is not a dual-mode system")
    if beam is not None:
        tree = replace(tree, beam=float(beam))

    utterances = []
    analyses = []
    envelopes = []
    for wide in read_wideband(corpus):
        features, analysis = front_end.analyse_utterance(simulate_channel(wide, "g712"))
        utterances.append(Frames(features, front_end.targets(wide, analysis), np.array([len(features)])))
        analyses.append(analysis)
        envelopes.append(distortions.compute_lp_envelopes(wide))
    frames = Frames.from_parts(utterances)
    analysis = DualModeAnalysis(*map(np.concatenate, zip(*analyses, strict=True)))
    reference_envelopes = np.concatenate(envelopes)

    rows = []
    for level in range(max(map(len, tree.heads.values()))):
        model = tree.truncate(level)
        scores = distortions.compute_mean_distortions(
            reference_envelopes, front_end.compute_envelopes(analysis, model.estimate_frames(frames))
        )
        gaussians = {head: len(levels[-1].mixture) for head, levels in model.heads.items()}
        memory_ms = tree.recipe.memory.get_first_frame(level) * 1000 // FRAME_RATE
        rows.append({"memory, ms": memory_ms, **gaussians, **scores})
    memoryless_lsd = rows[0]["lsd_mrs"]
    print_table(*(row | {"LSD lower by, %": 100 * (1 - row["lsd_mrs"] / memoryless_lsd)} for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
