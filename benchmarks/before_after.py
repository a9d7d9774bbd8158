"""Draw the README's figure: a demo utterance after a telephone channel, extended, and as recorded.

uv run python benchmarks/before_after.py docs/before-after.png
"""

import sys
from importlib.resources import files

import numpy as np
import soundfile
from matplotlib.figure import Figure

import highband
from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.simulation.channels import simulate_channel, upsample_narrowband

UTTERANCE_PATH = files("highband.storage") / "data/speech/test/june-fr-conf-getpin.flac"
RANGE_DB = (-115, -35)
DITHER_AMPLITUDE = 1e-9  # added to the samples, so that digital silence has a logarithm


def main() -> None:
    """Write the three spectrograms to the file named on the command line."""
    original, _ = soundfile.read(UTTERANCE_PATH, dtype="float32")
    call = simulate_channel(original, "phone")
    variants = {
        "telephone": upsample_narrowband(call),
        "extended by highband": highband.extend(call),
        "original": original,
    }
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    panels = figure.subplots(1, len(variants), sharey=True)
    for axes, (name, samples) in zip(panels, variants.items(), strict=True):
        dithered = samples + DITHER_AMPLITUDE * np.random.default_rng(0).standard_normal(len(samples))
        *_, image = axes.specgram(dithered, NFFT=320, Fs=WIDE_RATE, noverlap=240, cmap="magma")
        image.set_clim(*RANGE_DB)
        axes.set(title=name, xlabel="seconds")
    panels[0].set(ylabel="kHz", yticks=[2000, 4000, 6000, 8000], yticklabels=[2, 4, 6, 8])
    figure.savefig(sys.argv[1], dpi=100)


if __name__ == "__main__":
    main()
