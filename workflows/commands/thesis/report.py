"""The report of `thesis`: the counterparts of its tables and figures on bandwidth extension."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from highband.pipeline.metrics.diagnostics import MATRIX_NORMS
from highband.workflows.commands.thesis import comparisons
from highband.workflows.commands.thesis.experiments import DATA_SIZE_PARAMETER_COUNT, TREE_SYSTEMS
from highband.workflows.reporting import plots
from highband.workflows.reporting.reports import Section
from highband.workflows.reporting.tables import Row

SYSTEMS_LEGEND = (
    "Distortions are between LP models (Eqs. 3.21-3.28), for a G.712 telephone channel with no codec; those of the two"
    " dynamic systems stop at 7 kHz. Operations are per frame, as the thesis counts them."
    " thesis-tree, which the figures vary, has the thesis's settings; tree is the recipe of that name."
)
CODEBOOK_LEGEND = "The thesis compiles this from the results of other papers. Here it is measured, on one corpus."
PAPER_LEGEND = "Distortions are from 4 to 7 kHz. With deltas, an improvement is the mean over the spans, or the best."
FRAMES_PER_PARAMETER = "frames per parameter"
SCORE_COLUMNS = ("lsd", "pesq", "cosh", "itakura")
DIAGNOSTIC_COLUMNS = ("shape oversmoothing", "gain oversmoothing", "shape overfitting", "gain overfitting")
COST_COLUMNS = ("operations", "gaussians")
PAPER_STUDIES = ("paper lsf", "paper mfcc")
FIXED_STUDIES = ("tables", "full", "diagonal", "frames", "span", "long memory", *PAPER_STUDIES)  # others vary the tree
VARIATION_TITLES = {
    "memory.min_flatness": "Figure 5.14: the flatness threshold",
    "memory.children": "Figure 5.15: the splitting factor J",
    "memory.fuzziness": "Figure 5.16: the fuzziness K",
    "memory.step": "Figure 5.17: the step tau",
    "mixture.components": "Figure 5.18: the root mixture's size I",
    "memory.heads.gain.min_flatness": "Beyond the thesis: the flatness threshold of the gain alone",
    "front_end.gain": "Beyond the thesis: the gain target",
    "mixture.max_frames": "Beyond the thesis: frames of training speech",
}


class FigureSpec(NamedTuple):
    """A plot of each of `y_columns` of `rows` against `x_column`, with a line for each value of `line_column`."""

    title: str
    rows: pd.DataFrame
    x_column: str
    y_columns: Sequence[str]
    line_column: str = "study"
    log_axes: str = ""


def build_sections(rows: list[Row]) -> list[Section]:
    """Return the report's sections for `rows`, of which there is one for each experiment, seed and level."""
    sections = [Section("Tables 3.1, 5.1, 5.3 and 5.6: the systems", SYSTEMS_LEGEND, comparisons.compare_systems(rows))]
    for title, table, x_column, y_columns, line_column, log_axes in define_figures(pd.DataFrame(rows)):
        measured_columns = [column for column in y_columns if table[column].notna().any()]
        images = [plots.plot_lines(table, x_column, column, line_column, log_axes) for column in measured_columns]
        sections.append(Section(title, images=images))
    sections += [
        Section("Table 5.4: the deltas' gain at L = 4, in % of that at L = 8", rows=comparisons.compare_delays(rows)),
        Section("Figure 5.19: LSD below a codebook's, dB", CODEBOOK_LEGEND, comparisons.compare_with_codebook(rows)),
        Section("The conference paper's Tables 1 and 2: gains, %", PAPER_LEGEND, comparisons.compare_with_paper(rows)),
    ]
    return [section for section in sections if section.rows or section.images]


def define_figures(table: pd.DataFrame) -> list[FigureSpec]:
    """Return the figures for `table`, which has the rows of `build_sections`. An omitted study's figure is empty."""

    def select_studies(*studies: str, value_column: str) -> pd.DataFrame:
        return table[table["study"].isin(studies)].rename(columns={"value": value_column}).infer_objects()

    covariances = select_studies("full", "diagonal", value_column="Gaussians")
    data_sizes = select_studies("frames", value_column="requested")
    data_sizes[FRAMES_PER_PARAMETER] = data_sizes["frames"] / DATA_SIZE_PARAMETER_COUNT
    systems = select_studies("tables", value_column="system")
    trees = systems[systems["system"].isin(TREE_SYSTEMS)]
    norm_columns = [f"{name} norm" for name in MATRIX_NORMS]
    norms = select_studies("full", value_column="Gaussians").melt("Gaussians", norm_columns, "kind", "norm")
    long_trees = select_studies("long memory", value_column="tau")
    paper = select_studies(*PAPER_STUDIES, value_column="L")
    figures = [
        FigureSpec("Figure 3.4: covariance types by size", covariances, "Gaussians", SCORE_COLUMNS, log_axes="x"),
        FigureSpec("Figure 3.5a: by parameters", covariances, "parameters", ["lsd"], log_axes="x"),
        FigureSpec("Figure 3.5b: by operations per frame", covariances, "operations", ["lsd"], log_axes="x"),
        FigureSpec("Figure 3.6: mean norms of the shape's slopes", norms, "Gaussians", ["norm"], "kind", log_axes="x"),
        FigureSpec("Figure 3.7: training-set size", data_sizes, FRAMES_PER_PARAMETER, SCORE_COLUMNS, log_axes="x"),
        FigureSpec("Figure 5.7: deltas by span", select_studies("span", value_column="L"), "L", SCORE_COLUMNS),
        FigureSpec("Figure 5.11: oversmoothing and overfitting", trees, "memory_ms", DIAGNOSTIC_COLUMNS, "system"),
        FigureSpec("Figure 5.13: the cost of a tree", trees, "memory_ms", COST_COLUMNS, "system", log_axes="y"),
        FigureSpec("Section 5.4.3.2: 400 ms of memory, with J = K = 2", long_trees, "memory_ms", SCORE_COLUMNS, "tau"),
        FigureSpec("The conference paper's Figure 2: L = 0 is (10, 0, 6, 0)", paper, "L", comparisons.PAPER_SCORES),
    ]
    for field in table["study"].unique():
        if field not in FIXED_STUDIES:
            title = VARIATION_TITLES.get(field, f"Beyond the thesis: {field}")
            rows = select_studies(field, value_column=field).astype({field: str})
            figures.append(FigureSpec(title, rows, "memory_ms", SCORE_COLUMNS, field))
    return figures
