"""The level of restored fricatives: the median error of the highband, in frames where it dominates.

uv run python benchmarks/fricatives.py CORPUS
"""

from functools import partial

import numpy as np
import scoring
from measuring import print_table

import highband
from highband.pipeline.dsp import filters
from highband.pipeline.dsp.frames import BAND_BIN_COUNT, WIDE_HOP, compute_power, compute_spectra, frames
from highband.pipeline.dsp.windows import make_modified_hann_window
from highband.pipeline.simulation import channels, codecs
from highband.pipeline.typing import Array

MIN_HIGHBAND_RATIO = 3  # of highband power to narrowband power
MIN_RELATIVE_POWER = 1e-4  # relative to the loudest frame; quieter frames are pauses
CUTOFFS_HZ = (3400, 3000, 2500)


def simulate_bandpass_channel(cutoff_hz: int, wide: Array) -> Array:
    """Return `wide` after a brick-wall telephone channel from 300 Hz to `cutoff_hz`, and µ-law."""
    taps = filters.design_filter(((279, -120), (280, 0), (cutoff_hz, 0), (cutoff_hz + 1, -120)))
    return codecs.apply_codec(filters.apply_filter(wide, taps)[::2], "ulaw")


def compute_band_powers(wide: Array) -> tuple[Array, Array]:
    """Return each frame's power below and above 4 kHz."""
    power = compute_power(compute_spectra(frames(wide, WIDE_HOP) * make_modified_hann_window(2 * WIDE_HOP)))
    return power[:, : BAND_BIN_COUNT - 1].sum(axis=1), power[:, BAND_BIN_COUNT - 1 :].sum(axis=1)


def compute_errors_db(original: Array, extended: Array) -> Array:
    """Return the highband level of `extended` minus that of `original`, for each fricative frame."""
    narrow, high = compute_band_powers(original)
    _, extended_high = compute_band_powers(extended[: len(original)])
    is_fricative = (high > MIN_HIGHBAND_RATIO * narrow) & (narrow + high > MIN_RELATIVE_POWER * (narrow + high).max())
    return 10 * np.log10(extended_high[is_fricative] / high[is_fricative])


def main() -> None:
    """Print the error for each telephone channel."""
    options = scoring.build_parser(__doc__, default_stride=1).parse_args()
    model = highband.load(options.model)
    references = [scoring.read_reference(file) for file in scoring.list_test_files(options.corpus)[:: options.every]]
    telephone_channels = {"phone": partial(channels.simulate_channel, condition="phone")}
    telephone_channels |= {
        f"cut at {cutoff_hz} Hz": partial(simulate_bandpass_channel, cutoff_hz) for cutoff_hz in CUTOFFS_HZ
    }
    rows = []
    for name, simulate in telephone_channels.items():
        errors = np.concatenate(
            [compute_errors_db(wide, highband.extend(simulate(wide), model)) for wide in references]
        )
        rows.append({"telephone channel": name, "frames": len(errors), "median error, dB": float(np.median(errors))})
    print_table(*rows)


if __name__ == "__main__":
    main()
