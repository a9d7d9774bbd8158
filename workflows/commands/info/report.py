"""The report of `info`: plots of a mixture model's trees, and the reason that each stopped growing."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from highband.pipeline.dsp import lpc
from highband.pipeline.dsp.frames import DB_PER_LOG_POWER, FRAME_RATE
from highband.pipeline.frontends.bands import BandsFrontEnd
from highband.pipeline.frontends.dual_mode import DualModeFrontEnd
from highband.pipeline.memory import TreeMemory
from highband.pipeline.metrics import diagnostics, distortions
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.typing import Array
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.reporting import plots
from highband.workflows.reporting.plots import EncodedImage
from highband.workflows.reporting.reports import Section
from highband.workflows.reporting.tables import Row

ICICLE_WIDTH_INCHES = 8.8
MIN_OUTLINED_WEIGHT = 0.002  # an outline would hide a state with less weight
MIN_PLOTTED_WEIGHT = 1e-9  # the lower limit of a logarithmic weight axis
MAX_PLOTTED_SPECTRA = 200
COLORS = {"split": "#1668b8", "peaked": "#e69f00", "small": "#b3261e", "not split": "#7b3294", "leaf": "#8793a1"}

LEGEND = (
    "A state is one Gaussian and the frames that it was fitted to. At the next level it is either split, or pruned to a"
    " single child: as peaked, if the flatness of its highband distribution is below min_flatness, or as small, if a"
    " child would be empty or have fewer than min_rows frames. The states of the last level are leaves. A plot of mean"
    f" spectra shows at most the {MAX_PLOTTED_SPECTRA} states with the largest weights."
)


def write_tree_report(directory_url: str, model: GmmModel, model_name: str) -> None:
    """Write ``report.html`` for `model` in `directory_url`. A model without a tree is shown as a single level."""
    directory = ReportDirectory(directory_url, "info")
    directory.check_writable()
    outcomes = {head: diagnostics.classify_states(model, head) for head in model.heads}
    sections = [Section("States by level", LEGEND, _build_level_rows(model, outcomes))]
    for head, levels in model.heads.items():
        text = f"{_describe_stop_reason(model, head)} Each state is below its parent, and its width is its weight."
        sections.append(Section(f"The {head} tree", text, images=[_plot_icicle(levels, outcomes[head], head)]))
        images = [_plot_weights(levels), *_plot_flatness(model, head)]
        images += [_plot_means(model, head, level) for level in sorted({0, len(levels) - 1})]
        sections.append(Section(f"The {head} tree's states", images=images))
    directory.write_page(f"Model {model_name}", sections)


def _build_level_rows(model: GmmModel, outcomes: dict[str, list[Array]]) -> list[Row]:
    """Return a row for each head and level, with a count for each outcome that occurs anywhere in `outcomes`."""
    counts = {
        (head, level): Counter(level_outcomes.tolist())
        for head in outcomes
        for level, level_outcomes in enumerate(outcomes[head])
    }
    columns = [outcome for outcome in COLORS if any(outcome in counter for counter in counts.values())]
    rows: list[Row] = []
    for (head, level), counter in counts.items():
        memory_ms = int(np.ptp(model.recipe.memory.get_context_offsets(level))) * 1000 // FRAME_RATE
        row = {"head": head, "level": level, "memory, ms": memory_ms, "states": counter.total()}
        rows.append(row | {outcome: counter[outcome] for outcome in columns})
    return rows


def _describe_stop_reason(model: GmmModel, head: str) -> str:
    memory = model.recipe.memory
    if not isinstance(memory, TreeMemory):
        return "The recipe has no tree, so there is one level."
    config = memory.get_tree_config(head)
    last_level = len(model.heads[head]) - 1
    if last_level == config.levels:
        return f"Growth stopped at level {last_level}, the recipe's maximum depth."
    return f"Growth stopped at level {last_level}, whose state count exceeds max_components, {config.max_components:,}."


def _plot_icicle(levels: Sequence[Level], outcomes: Sequence[Array], head: str) -> EncodedImage:
    """Children are sorted by parent and sum to its weight, so cumulative weights align them below it."""
    axes = plots.create_axes(1.3 + 0.5 * len(levels), ICICLE_WIDTH_INCHES)
    legend_outcomes = set()
    for index, (level, level_outcomes) in enumerate(zip(levels, outcomes, strict=True)):
        weights = level.mixture.weights
        x_ranges = np.column_stack([np.cumsum(weights) - weights, weights])
        for outcome, color in COLORS.items():
            if bars := x_ranges[level_outcomes == outcome].tolist():
                label = None if outcome in legend_outcomes else outcome
                axes.broken_barh(bars, (index - 0.45, 0.9), color=color, linewidth=0, antialiased=False, label=label)
                legend_outcomes.add(outcome)
        left_edges = x_ranges[weights > MIN_OUTLINED_WEIGHT, 0]
        axes.vlines(left_edges, index - 0.45, index + 0.45, color="white", linewidth=0.4)
    axes.set(xlabel="cumulative weight", ylabel="level", xlim=(0, 1), yticks=range(len(levels)))
    axes.invert_yaxis()
    axes.figure.legend(loc="outside upper center", ncols=len(COLORS), frameon=False)
    return plots.render_png(axes, f"the states of the {head} tree by level")


def _plot_weights(levels: Sequence[Level]) -> EncodedImage:
    axes = _create_labelled_axes("Weights", "rank within the level", "weight")
    for index, level in enumerate(levels):
        descending_weights = np.sort(level.mixture.weights)[::-1]
        axes.loglog(1 + np.arange(len(descending_weights)), descending_weights, label=f"level {index}")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], MIN_PLOTTED_WEIGHT))
    axes.legend(fontsize="small")
    return plots.render_png(axes, "the weights of each level's states")


def _plot_flatness(model: GmmModel, head: str) -> list[EncodedImage]:
    """Return a histogram of the flatness of the states of `head`, or an empty list if `model` does not record it."""
    memory = model.recipe.memory
    flatness_by_level = [level.flatness for level in model.heads[head][1:] if level.flatness is not None]
    if not isinstance(memory, TreeMemory) or not flatness_by_level:
        return []
    axes = _create_labelled_axes("Flatness", "flatness", "fraction of the level's states")
    for index, flatness in enumerate(flatness_by_level):
        counts, edges = np.histogram(flatness, bins=20, range=(0, 1))
        axes.stairs(counts / len(flatness), edges, label=f"level {index}")
    axes.axvline(memory.get_tree_config(head).min_flatness, color="black", linestyle=":", label="min_flatness")
    axes.legend(fontsize="small")
    return [plots.render_png(axes, "the flatness of each level's states")]


def _plot_means(model: GmmModel, head: str, level: int) -> EncodedImage:
    """Plot the mean targets of the states of `head` at `level`: as points if they are scalar, otherwise as lines."""
    weights = model.heads[head][level].mixture.weights
    means = diagnostics.compute_target_means(model, head, level)
    if means.shape[1] == 1:
        axes = _create_labelled_axes(f"Means at level {level}", head, "weight")
        axes.semilogy(means[:, 0], weights, ".", markersize=3, alpha=0.5)
        axes.set_ylim(bottom=max(axes.get_ylim()[0], MIN_PLOTTED_WEIGHT))
    else:
        axes = _draw_spectra(model, means[np.argsort(weights)[-MAX_PLOTTED_SPECTRA:]], level)
    return plots.render_png(axes, f"the mean {head} of the states of level {level}")


def _draw_spectra(model: GmmModel, means: Array, level: int) -> Axes:
    """Draw a line for each row of the ``(state, target)`` `means`, as a spectrum if the front end is built in."""
    front_end = model.recipe.front_end
    title = f"Mean spectra at level {level}"
    if isinstance(front_end, DualModeFrontEnd):
        axes = _create_labelled_axes(title, "kHz", "dB relative to the highband's mean")
        x_values = distortions.BIN_FREQUENCIES_HZ / 1000
        y_values = DB_PER_LOG_POWER * np.log(lpc.compute_envelope(front_end.convert_to_lpc(means), np.ones(len(means))))
    elif isinstance(front_end, BandsFrontEnd):
        axes = _create_labelled_axes(title, "kHz", "dB relative to the passband")
        x_values = np.array([(band.low_hz + band.high_hz) / 2000 for band in front_end.target_columns])
        y_values = DB_PER_LOG_POWER * means
    else:
        axes = _create_labelled_axes(f"Means at level {level}", "target", "mean")
        x_values = np.arange(means.shape[1], dtype=float)
        y_values = means
    lines = [np.column_stack([x_values, row]) for row in y_values]
    axes.add_collection(LineCollection(lines, linewidths=0.7, alpha=0.4, color=COLORS["split"]))
    axes.autoscale()
    return axes


def _create_labelled_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = plots.create_axes(height_inches=3)
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    return axes
