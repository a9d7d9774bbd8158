"""Formatting of result rows as plain-text tables and as CSV."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from highband.workflows.progress.formatting import escape_unprintable

type Row = dict[str, Any]

FORMULA_PREFIXES = ("=", "+", "-", "@")
MIN_FIXED_POINT_VALUE = 0.01  # a smaller value keeps two significant digits, so that it is not shown as 0.000
UNLIMITED_WIDTH = 100_000  # characters: a wrapped or truncated number would mislead


def get_column_names(rows: Sequence[Row]) -> list[str]:
    """Return the column names of `rows`, in order of first appearance."""
    return list(dict.fromkeys(name for row in rows for name in row))


def select_columns(rows: Sequence[Row], *names: str) -> list[Row]:
    """Return `rows` with only the columns `names`. A missing value is None."""
    return [{name: row.get(name) for name in names} for row in rows]


def format_cell(value: Any) -> str:
    """Return `value` as the text of a table cell. A mapping of `mean`, `low` and `high` becomes mean ± half-width."""
    match value:
        case None:
            return ""
        case {"mean": mean, "low": low, "high": high} if low == high:  # one seed: ± 0 would overstate the precision
            return format_cell(mean)
        case Mapping():
            return f"{format_cell(value['mean'])} ± {format_cell((value['high'] - value['low']) / 2)}"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return _format_float(value)
    return escape_unprintable(value)


def format_count(count: int, noun: str) -> str:
    """Return `count` and the singular or plural of `noun`, such as ``1 file`` or ``2,500 files``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_table(rows: Sequence[Row]) -> str:
    """Return `rows` as a plain-text table with aligned columns and a header."""
    names = get_column_names(rows)
    table = Table(*(Column(Text(escape_unprintable(name))) for name in names), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(format_cell(row.get(name))) for name in names))
    buffer = io.StringIO()
    Console(file=buffer, width=UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def format_csv(rows: Sequence[Row]) -> str:
    """Return `rows` as CSV. NaN is empty, and text that a spreadsheet would evaluate gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, get_column_names(rows))
    writer.writeheader()
    writer.writerows({name: _format_csv_cell(value) for name, value in row.items()} for row in rows)
    return buffer.getvalue()


def _format_float(value: float) -> str:
    if math.isnan(value):
        return ""
    if 0 < abs(value) < MIN_FIXED_POINT_VALUE:
        return f"{value:.2g}"
    for limit, decimal_count in ((10, 3), (100, 2), (10_000, 0)):
        if abs(value) < limit:
            return f"{value:.{decimal_count}f}"
    return f"{value:.3g}"


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        text = escape_unprintable(value)
        return f"'{text}" if value.lstrip().startswith(FORMULA_PREFIXES) else text
    return None if isinstance(value, float) and math.isnan(value) else value
