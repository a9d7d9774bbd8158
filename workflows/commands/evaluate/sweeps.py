"""An evaluation's sections in a workflow's report: its summary, and plots of each score against each swept field."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from highband.workflows.commands.evaluate import summary
from highband.workflows.reporting import plots, tables
from highband.workflows.reporting.reports import Section

type SweepSettings = Mapping[str, Mapping[str, Any]]  # by model URL, the value of each swept field

PLOTTED_SCORES = ("mos", "pesq", "visqol", "lsd", "envelope_db", "lsd_mrs")
REPLICATE_FIELD = "seed"  # models that differ only in this field are replicates of one setting


class SweepPlot(NamedTuple):
    """The column `score_name` of `rows` against the column `field`, with a line for each value of `line_column`."""

    rows: pd.DataFrame
    field: str
    score_name: str
    line_column: str


def build_sections(title: str, result: Mapping[str, Any], settings: SweepSettings) -> list[Section]:
    """Return the sections for the `result` of `evaluate`, with plots of those of its models that are in `settings`."""
    comparison_rows = summary.build_comparison_rows(result["verdicts"])
    sections = [
        Section(f"{title}: comparison", summary.format_overview(result), comparison_rows),
        Section(f"{title}: scores", summary.MEANS_LEGEND, tables=summary.build_mean_tables(result)),
    ]
    if images := [plots.plot_lines(*plot) for plot in iter_sweep_plots(result, settings)]:
        legend = "For models that differ only in their seed, the line is their mean and the band is their range."
        sections.append(Section(f"{title}: score against setting", legend, images=images))
    return sections


def iter_sweep_plots(result: Mapping[str, Any], settings: SweepSettings) -> Iterator[SweepPlot]:
    """Yield a plot for each swept field and score, with a line for each combination of the other swept fields."""
    settings_by_label = {label: settings[url] for label, url in result["models"].items() if url in settings}
    system_rows = [row for row in result["systems"] if row["system"] in settings_by_label]
    points = [dict(settings_by_label[row["system"]]) for row in system_rows]
    swept_fields = [
        field for field in tables.get_column_names(points) if len({str(point.get(field)) for point in points}) > 1
    ]
    axis_fields = [field for field in swept_fields if field != REPLICATE_FIELD] or swept_fields
    means = pd.DataFrame([{name: row[name]["mean"] for name in PLOTTED_SCORES if row.get(name)} for row in system_rows])
    for field in axis_fields:
        other_fields = [other for other in axis_fields if other != field]
        line_column = ", ".join(other_fields)
        rows = means.copy()
        rows[field] = _to_axis_values([point.get(field) for point in points])
        rows[line_column] = [", ".join(str(point.get(other)) for other in other_fields) for point in points]
        yield from (SweepPlot(rows, field, score_name, line_column) for score_name in means)


def _to_axis_values(values: list[Any]) -> list[Any]:
    """Return `values` if all are numbers, and otherwise their labels for a categorical axis."""
    return (
        values if all(isinstance(value, Real) for value in values) else [plots.format_label(value) for value in values]
    )
