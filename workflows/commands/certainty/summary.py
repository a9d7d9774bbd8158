"""Summaries of the measurements of `certainty`: means over seeds, the best spans, and MFCCs against LSFs."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from highband.pipeline.information.entropy import BASES
from highband.workflows.commands.certainty import published
from highband.workflows.commands.certainty.grid import DELTA_CASES
from highband.workflows.reporting import tables
from highband.workflows.reporting.tables import Row

KEY_COLUMNS = ["case", "kind", "dimensions", "span"]
BOUND_COLUMNS = ("bound", "printed_bound")
TERMINAL_COLUMNS = ("information", "entropy", "certainty", "basis", "fine_certainty", "coarse_certainty")
BASELINE_DIMENSIONS = "(10, 0, 7, 0, 7)"
MAX_RANKED_SPACES = 10
SCALE_DESCRIPTIONS = {
    "certainty": "the thesis's own scales",
    "fine_certainty": "1.41 dB for both",
    "coarse_certainty": "2.16 dB for both",
}


def average_seeds(measurements: list[Row]) -> list[Row]:
    """Return a row for each case and space, with each measure's mean and range, or None if any seed lacks it."""
    rows = []
    for _, group in pd.DataFrame(measurements).groupby(KEY_COLUMNS, sort=False):
        first_row = measurements[group.index[0]]
        measures = {name: _aggregate_seeds(group[name]) for name in first_row if name not in (*KEY_COLUMNS, "seed")}
        rows.append({name: first_row[name] for name in KEY_COLUMNS} | measures)
    return rows


def select_static_rows(space_rows: list[Row]) -> list[Row]:
    """Return those of `space_rows` that belong to Table 4.2."""
    return [row for row in space_rows if row["case"] == "static"]


def compare_feature_kinds(space_rows: list[Row]) -> str:
    """Return a sentence for each distortion scale that compares MFCCs and LSFs at (10, 7), if both were measured."""
    baselines = _select_baseline_rows(space_rows)
    sentences = []
    for column, scale in SCALE_DESCRIPTIONS.items():
        if len(baselines) == 2 and all(row[column] for row in baselines.values()):
            mfcc = baselines["mfcc"][column]["mean"]
            lsf = baselines["lsf"][column]["mean"]
            sentences.append(f"At {scale}, {'MFCCs' if mfcc > lsf else 'LSFs'} lead: MFCC {mfcc:.1f}%, LSF {lsf:.1f}%.")
    return " ".join(sentences)


def find_best_spans(space_rows: list[Row]) -> list[Row]:
    """Return Table 4.4: each case with deltas at its best span, and its gain over the case's static space."""
    case_rows = [row for row in space_rows if row["case"] in DELTA_CASES and row["certainty"]]
    rows = []
    for static_row in (row for row in case_rows if row["span"] == 0):
        key = (static_row["kind"], static_row["case"])
        delta_rows = [row for row in case_rows if (row["kind"], row["case"]) == key and row["span"] > 0]
        if not delta_rows:
            continue
        best_row = max(delta_rows, key=_get_mean_certainty)
        (row,) = tables.select_columns([best_row], "kind", "case", "span", "certainty", "basis", *BOUND_COLUMNS)
        row["gain %"] = _compute_gain_percent(best_row, static_row)
        if thesis := published.TABLE_4_4.get(key):
            row |= {"thesis certainty": thesis.certainty, "thesis gain %": thesis.gain}
            row["thesis printed_bound"] = thesis.printed_bound
        rows.append(row)
    return rows


def rank_search_spaces(space_rows: list[Row]) -> list[Row]:
    """Return Table 5.2: the search's spaces by decreasing certainty, with their gains over the static MFCC space."""
    search_rows = [row for row in space_rows if row["case"] == "search" and row["certainty"]]
    best_rows = sorted(search_rows, key=_get_mean_certainty, reverse=True)[:MAX_RANKED_SPACES]
    rows = tables.select_columns(best_rows, "dimensions", "span", "information", "certainty", "basis", *BOUND_COLUMNS)
    baseline_row = _select_baseline_rows(space_rows).get("mfcc")
    if baseline_row and baseline_row["certainty"]:
        for row in rows:
            row["gain %"] = _compute_gain_percent(row, baseline_row)
    return rows


def format_certainty(result: Mapping[str, Any]) -> str:
    """Format the `result` of `certainty` for the terminal."""
    columns = ("kind", "dimensions", *TERMINAL_COLUMNS, *BOUND_COLUMNS)
    static_rows = tables.select_columns(select_static_rows(result["spaces"]), *columns)
    formatted_tables = map(tables.format_table, [static_rows, result["best"], rank_search_spaces(result["spaces"])])
    return "\n\n".join(filter(None, [*formatted_tables, result["verdict"]]))


def _select_baseline_rows(space_rows: list[Row]) -> dict[str, Row]:
    return {row["kind"]: row for row in select_static_rows(space_rows) if row["dimensions"] == BASELINE_DIMENSIONS}


def _get_mean_certainty(row: Row) -> float:
    return float(row["certainty"]["mean"])


def _compute_gain_percent(row: Row, baseline_row: Row) -> float:
    return 100 * (_get_mean_certainty(row) / _get_mean_certainty(baseline_row) - 1)


def _aggregate_seeds(values: pd.Series) -> Any:
    if str(values.name).endswith("basis"):
        return max(values, key=BASES.index)  # the least reliable seed's
    if values.isna().any():
        return None
    return {"mean": float(values.mean()), "low": float(values.min()), "high": float(values.max())}
