"""The report of `certainty`: the counterparts of the thesis's tables and figures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from highband.workflows.commands.certainty import published, summary
from highband.workflows.commands.certainty.grid import MARGINALIZED_CASES
from highband.workflows.commands.certainty.summary import BASELINE_DIMENSIONS
from highband.workflows.reporting import plots, tables
from highband.workflows.reporting.plots import EncodedImage
from highband.workflows.reporting.reports import Section
from highband.workflows.reporting.tables import Row

STATIC_LEGEND = (
    "Information and entropy are in bits, certainty in percent and the RMS-LSD bound in dB; ± is half the range"
    " over seeds. Entropy and certainty are at the thesis's 1 dB, which is an RMS difference of 1.41 dB for"
    " LSFs (Eq. 3.21) but 2.16 dB for MFCCs (Eq. 4.25). The fine columns evaluate both at 1.41 dB, and the coarse"
    " columns at 2.16 dB. Scalar entropy is the estimate of Eq. 4.10.\n"
    "The bound is Eq. 4.32 as derived. The printed bound is comparable with the thesis's values: it uses their formula,"
    " with πe for 2πe and bits in an exponent that needs nats. The thesis's 4.62 dB corresponds to a bound of 1.82 dB."
)
SEARCH_LEGEND = (
    "Certainty here refers to the static highband alone: its deltas are included in the mixture and then marginalized"
    " (Eq. 5.10). The thesis chose (8, 2, 6, 2, 7), whose certainty saturates at L = 8 and peaks at L = 16 with"
    " 22.5%, a gain of 9.6%."
)
STATIC_TABLE_COLUMNS = ("information", "entropy", "certainty", "bound", "printed_bound", "scalar_entropy", "basis")


class SpanFigure(NamedTuple):
    """A plot of each of `measures` against the deltas' span, with a line for each feature kind in each of `cases`.

    If `has_baseline`, each plot also shows the static MFCC space of equal dimension.
    """

    title: str
    cases: tuple[str, ...]
    measures: tuple[str, ...] = ("certainty",)
    has_baseline: bool = False


SPAN_FIGURES = (
    SpanFigure("Figure 4.5: deltas appended", ("A-1", "A-2")),
    SpanFigure("Figure 4.6: deltas substituted", ("S-1", "S-2")),
    SpanFigure("Figure 4.7: information and entropy in case S-2", ("S-2",), ("information", "entropy")),
    SpanFigure("Figure 4.8: the bound with deltas in both bands", ("A-2", "S-2"), ("bound", "printed_bound")),
    SpanFigure("Figure 5.4: fitted without and with highband deltas", tuple(MARGINALIZED_CASES), has_baseline=True),
    SpanFigure("Figure 5.5: the search over (p, q, L)", ("search",), ("certainty", "bound"), has_baseline=True),
    SpanFigure("The conference paper's Figure 1: from (10, 0, 6, 0) to (5, 5, 3, 3)", ("paper",)),
)


def build_sections(result: Mapping[str, Any]) -> list[Section]:
    """Return the report's sections for the `result` of `certainty`."""
    static_rows = summary.select_static_rows(result["spaces"])
    scale_columns = [f"{scale}_{name}" for scale in ("fine", "coarse") for name in ("entropy", "certainty", "basis")]
    scale_rows = tables.select_columns(static_rows, "kind", "dimensions", *scale_columns)
    curves_image = plots.plot_lines(pd.DataFrame(result["curves"]), "entropy", "rms_db", by="space", log="y")
    measurements = pd.DataFrame(result["measurements"])
    sections = [
        Section("Table 4.2: certainty without memory", STATIC_LEGEND, _join_published(static_rows)),
        Section("On common scales", result["verdict"], scale_rows),
        Section("Figure 4.2: distortion against entropy", images=[curves_image]),
        Section("Table 4.4: certainty with deltas, at the best span", rows=result["best"]),
        *(Section(figure.title, images=_plot_figure(figure, measurements)) for figure in SPAN_FIGURES),
        Section("Table 5.2: the search's best spaces", SEARCH_LEGEND, summary.rank_search_spaces(result["spaces"])),
    ]
    return [section for section in sections if section.rows or section.images]


def _join_published(static_rows: list[Row]) -> list[Row]:
    """Return the main columns of `static_rows`, followed by those of Table 4.2."""
    published_results = {(space.kind, space.dimensions): result for space, result in published.TABLE_4_2.items()}
    rows = tables.select_columns(static_rows, "kind", "dimensions", *STATIC_TABLE_COLUMNS)
    for row in rows:
        published_result = published_results[row["kind"], row["dimensions"]]
        row |= {f"thesis {name}": value for name, value in published_result._asdict().items()}
    return rows


def _plot_figure(figure: SpanFigure, measurements: pd.DataFrame) -> list[EncodedImage]:
    """Plot `figure`, in which span 0 is the static space. The search has many spaces, so it has a plot for each p."""
    rows = measurements[measurements["case"].isin(figure.cases)]
    if figure.cases == ("search",):
        rows_by_narrow_dim = rows.groupby(rows["dimensions"].str.split(",").str[0])
        groups = [group.assign(space=group["dimensions"]) for _, group in rows_by_narrow_dim]
    else:
        groups = [rows.assign(space=rows["kind"] + " " + rows["case"])]
    is_baseline = (measurements["kind"] == "mfcc") & (measurements["dimensions"] == BASELINE_DIMENSIONS)
    baseline_rows = measurements[is_baseline & figure.has_baseline]

    def compute_baselines(measure: str) -> dict[str, float]:
        values = baseline_rows[measure].dropna()
        return {BASELINE_DIMENSIONS: values.mean()} if len(values) else {}

    return [
        plots.plot_lines(group, "span", measure, by="space", baselines=compute_baselines(measure))
        for measure in figure.measures
        for group in groups
        if measure in group and group[measure].notna().any()
    ]
