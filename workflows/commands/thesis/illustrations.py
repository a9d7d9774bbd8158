"""The thesis's illustrations, which need no trained system: two on synthetic data, and one on two frames of speech."""

import numpy as np
import pandas as pd
from dask.delayed import Delayed
lazy from scipy import stats

from highband.pipeline.dsp import lpc
from highband.pipeline.dsp.frames import WIDE_HOP, frames
from highband.pipeline.frontends.dual_mode import SHAPE_COLUMNS, compute_highband_power
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.information import mappings
from highband.pipeline.metrics import distortions, perceptual
from highband.pipeline.mixtures.gaussians import Mixture
from highband.pipeline.mixtures.tree import assign_fuzzy_clusters
from highband.pipeline.typing import Array
from highband.storage import corpora
from highband.storage.corpora import AudioSource
from highband.workflows.commands.thesis import published
from highband.workflows.execution import build_task
from highband.workflows.reporting import plots
from highband.workflows.reporting.reports import Section
from highband.workflows.reporting.tables import Row

SAMPLE_COUNT = 20_000  # the thesis uses 100,000, which is slower and gives the same plots
CURVE_POINT_COUNT = 200
SEED = 0

PARENT_MEANS = 1.5 * np.arange(-3, 4)  # in standard deviations; the thesis states only that the Gaussians overlap
CENTRAL_PARENT_INDEX = 3
FUZZINESS_VALUES = (1, 2, 3, 7)


def build_illustration_tasks(file: AudioSource) -> list[Delayed]:
    """Return a lazy `Section` for each illustration. `file` is wideband speech."""
    return [
        build_task("illustrate", illustrate_mappings),
        build_task("illustrate", illustrate_envelopes, file),
        build_task("illustrate", illustrate_fuzzy_clustering),
    ]


def illustrate_mappings() -> Section:
    """Return Table 2.1 and Figure 2.8, for a new random instance of their problem."""
    x, true_mapping = mappings.generate_problem(SAMPLE_COUNT, SEED)
    y = true_mapping(x)
    min_x, max_x = np.quantile(x, [0.001, 0.999])
    grid = np.linspace(min_x, max_x, CURVE_POINT_COUNT)
    rows: list[Row] = []
    images = []
    for name, mapping in mappings.fit_mappings(x, y, SEED).items():
        mse = float(np.square(mapping.predict(x) - y).mean())
        published_mse = published.MAPPING_MSE[name]
        rows.append({"mapping": name, "MSE": mse, "parameters": mapping.parameter_count, "thesis MSE": published_mse})
        lines = {"true": true_mapping(grid), name: mapping.predict(grid)}
        images.append(_plot_arrays(grid, lines, "x", "y", "mapping"))
    text = "The problem is random, and the thesis's instance is unknown. The errors and their ranking vary by instance."
    return Section("Table 2.1 and Figure 2.8: six one-dimensional mappings", text, rows, images=images)


def illustrate_envelopes(file: AudioSource) -> Section:
    """Return Figure 5.2: the LP spectra of two frames of `file`, computed directly and reconstructed from MFCCs."""
    wideband = next(corpora.read_wideband_segments(file, perceptual.MAX_SAMPLES))
    power = compute_highband_power(wideband)
    front_end = MfccFrontEnd()
    cepstra = front_end.compute_highband_features(power)
    direct = distortions.compute_lp_envelopes(wideband)
    reconstructed = lpc.compute_envelope(
        front_end.convert_to_lpc(cepstra[:, SHAPE_COLUMNS]), front_end.compute_mean_power(cepstra)
    )
    power_spectra = {"FFT": power, "LP": direct, "LP from MFCCs": reconstructed}
    frame_indices = {
        "loudest frame": frames(wideband, WIDE_HOP).var(axis=1).argmax(),
        "loudest highband": power.sum(axis=1).argmax(),
    }
    images = []
    for title, index in frame_indices.items():
        levels_db = {name: 10 * np.log10(values[index]) for name, values in power_spectra.items()}
        images.append(_plot_arrays(distortions.BIN_FREQUENCIES_HZ / 1000, levels_db, "kHz", "dB", title))
    mean_lsd = distortions.compute_lsd(direct, reconstructed).mean()
    text = (
        "The loudest frame of a test file represents the thesis's vowel, and the frame with the loudest highband its"
        f" fricative. Over the file, the LSD between the two LP spectra is {mean_lsd:.2f} dB."
    )
    return Section("Figure 5.2: LP spectra reconstructed from MFCCs", text, images=images)


def illustrate_fuzzy_clustering() -> Section:
    """Return Figure 5.9: one of seven overlapping Gaussians, re-estimated from its fuzzy cluster (Eqs. 5.22-5.23)."""
    parent_count = len(PARENT_MEANS)
    parents = Mixture(np.full(parent_count, 1 / parent_count), PARENT_MEANS[:, None], np.ones((parent_count, 1, 1)))
    rng = np.random.default_rng(SEED)
    x = rng.normal(rng.choice(PARENT_MEANS, SAMPLE_COUNT))
    rows: list[Row] = []
    for fuzziness in FUZZINESS_VALUES:
        clusters = assign_fuzzy_clusters(parents, x[:, None], np.arange(len(x)), fuzziness)
        members, weights = clusters[CENTRAL_PARENT_INDEX]
        weighted_deviation = float(np.sqrt(np.cov(x[members], aweights=weights)))
        rows.append({"K": fuzziness, "with weights": weighted_deviation, "without weights": float(x[members].std())})
    grid = np.linspace(-5, 5, CURVE_POINT_COUNT)
    images = []
    for column in ("with weights", "without weights"):
        densities = {f"K = {row['K']}": stats.norm.pdf(grid, scale=row[column]) for row in rows}
        images.append(_plot_arrays(grid, densities | {"true": stats.norm.pdf(grid)}, "x", "density", column))
    text = "The table gives the estimated standard deviation. The true one is 1: less is overfitted, more oversmoothed."
    return Section("Figure 5.9: fuzzy clustering", text, rows, images=images)


def _plot_arrays(
    x: Array, lines: dict[str, Array], x_label: str, y_label: str, legend_title: str
) -> plots.EncodedImage:
    table = pd.DataFrame(lines | {x_label: x}).melt(x_label, var_name=legend_title, value_name=y_label)
    return plots.plot_lines(table, x_label, y_label, legend_title)
