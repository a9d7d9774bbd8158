"""The sentences and tables that summarize an evaluation, on the terminal and in reports."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from highband.pipeline.metrics import definitions
from highband.workflows.commands.evaluate.comparisons import MIN_SAMPLE_SIZE
from highband.workflows.commands.evaluate.systems import BASELINE, ORIGINAL, is_unbounded
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.reporting import tables
from highband.workflows.reporting.tables import Row

ARROWS = {"higher": "↑", "lower": "↓"}
MEANS_LEGEND = "Means ± the half-widths of their 95% confidence intervals over files. Arrows point to better values."


def format_evaluation(result: Mapping[str, Any]) -> str:
    """Format the `result` of `evaluate` for the terminal: the comparisons, then the means."""
    paragraphs = [
        format_overview(result),
        tables.format_table(build_comparison_rows(result["verdicts"])),
        MEANS_LEGEND,
        *map(tables.format_table, build_mean_tables(result).values()),
    ]
    if ORIGINAL in result:
        paragraphs.append(f"mos is {definitions.SCORES['mos'].description}")
    if result["left_out"]:
        paragraphs.append(f"Excluded {tables.format_count(len(result['left_out']), 'file')} without a highband.")
    if "report" in result:
        paragraphs.append(f"Report with audio examples: {escape_unprintable(result['report'])}")
    return "\n\n".join(filter(None, paragraphs))


def format_overview(result: Mapping[str, Any]) -> str:
    """Return a line with the conclusions of `result`, and a line with its corpus, conditions and date."""
    files = tables.format_count(result["systems"][0]["files"], "file")
    return (
        f"{format_conclusions(result['verdicts'])}\n"
        f"Scored on {result['date']}: {files} ({result['seconds'] / 60:,.1f} minutes) of {result['corpus']},"
        f" in condition {result['condition']}, at strength {result['strength']:g}."
    )


def format_conclusions(comparisons: Sequence[Mapping[str, Any]]) -> str:
    """Return a sentence for each system that is significantly best on a score, and one for the remaining scores."""
    if all(comparison["drawn"] < MIN_SAMPLE_SIZE for comparison in comparisons):
        return f"There are too few files for a significance test, which needs {MIN_SAMPLE_SIZE}."
    wins = defaultdict(list)
    for comparison in comparisons:
        if comparison["clear"]:
            wins[comparison["best"]].append(comparison["score"])
    winners = sorted(wins, key=lambda system: -len(wins[system]))
    sentences = [f"{system} is significantly best on {', '.join(wins[system])}." for system in winners]
    if inconclusive := [comparison["score"] for comparison in comparisons if not comparison["clear"]]:
        sentences.append(f"No system is significantly best on {', '.join(inconclusive) if wins else 'any score'}.")
    return " ".join(sentences)


def build_comparison_rows(comparisons: Sequence[Mapping[str, Any]]) -> list[Row]:
    """Return a table row for each of `comparisons`."""
    return [
        {
            "score": comparison["score"],
            "best": comparison["best"],
            "difference ± 95%": comparison["lead"],
            "significant": comparison["clear"],
            "second": comparison["second"],
            "sample": tables.format_count(comparison["drawn"], comparison["resampled"].removesuffix("s")),
        }
        for comparison in comparisons
    ]


def build_mean_tables(result: Mapping[str, Any]) -> dict[str, list[Row]]:
    """Return a table by title for each group of scores in `result`: the systems, the baseline, then the original."""
    system_rows = sorted(result["systems"], key=lambda row: row["system"] == BASELINE)
    if ORIGINAL in result:
        system_rows.append(result[ORIGINAL])
    tables_by_title = {
        title: [
            {"system": row["system"]}
            | {_format_heading(name): _format_mean(row, name) for name in names if name in row}
            for row in system_rows
            if any(name in row for name in names)
        ]
        for title, names in definitions.SCORE_GROUPS.items()
    }
    return {title: rows for title, rows in tables_by_title.items() if rows}


def _format_heading(score_name: str) -> str:
    return f"{score_name} {ARROWS[definitions.get_definition(score_name).better]}"


def _format_mean(system_row: Row, score_name: str) -> str:
    """Format a mean with its margin, and with its file count if some files have no `score_name`."""
    if is_unbounded(system_row["system"], score_name):
        return "unbounded"
    interval = system_row[score_name]
    if interval and interval["files"] < system_row["files"]:
        return f"{tables.format_cell(interval)} ({tables.format_count(interval['files'], 'file')})"
    return tables.format_cell(interval)
