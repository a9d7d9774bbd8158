"""The report of `evaluate`: comparisons, means, distributions, the worst files, and listening examples."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from highband.pipeline.metrics.definitions import MODEL_PREFIX, get_definition
from highband.workflows.commands.evaluate import summary, table
from highband.workflows.commands.evaluate.systems import BASELINE
from highband.workflows.reporting import plots
from highband.workflows.reporting.reports import Section
from highband.workflows.reporting.tables import Row

TYPICAL_EXAMPLE_COUNT = 3
FAILURE_EXAMPLE_COUNT = 2  # each of the worst and the most degraded files, but at least one for each system
MAX_TOP_SYSTEMS = 4  # a sweep may have hundreds
MAX_LISTED_FILES = 5  # for each system
RANKING_SCORES = ("pesq", "visqol", "mos", "lsd")  # in order of preference
PLOTTED_SCORES = ("mos", "pesq", "visqol", "stoi", "estoi", "lsd", "envelope_db", "lsd_mrs")

COMPARISON_LEGEND = (
    "Each difference is between the best and the second system, on the same files. It is significant if its paired 95%"
    " confidence interval excludes zero, and the sample has at least six speakers or files. An interval from a sample"
    " of files applies to these speakers; one from a sample of speakers generalizes to similar speakers. The baseline,"
    " upsampled, adds no highband."
)
LISTENING_GUIDE = (
    "Listen for the fricatives “s”, “sh” and “f”, which the telephone channel degrades most, and then for lisping, or"
    " hiss in pauses. In the spectrograms, compare the band above 4 kHz. A file's players share one playback position."
)


class ReportLayout(NamedTuple):
    """The parts of a report that a calling command may set.

    Attributes
    ----------
    introduction : Section or None
        If given, the report starts with it and the listening examples. Otherwise the examples come last.
    player_captions : mapping of str to str
        Captions by system label. If given, only these systems have players; otherwise the top systems do.
    notes : sequence of Section
        Sections that precede the scores.
    """

    title: str
    introduction: Section | None = None
    player_captions: Mapping[str, str] = frozendict()
    notes: Sequence[Section] = ()


DEFAULT_LAYOUT = ReportLayout("highband evaluation")


def select_top_systems(scores: xr.Dataset) -> list[str]:
    """Return the systems whose files the report lists and plays: the best few in `scores`, without the baseline."""
    return table.rank_systems(scores.drop_sel(system=BASELINE), _select_ranking_score(scores))[:MAX_TOP_SYSTEMS]


def select_examples(scores: xr.Dataset, systems: Sequence[str]) -> dict[str, str]:
    """Return captions by file name for the listening examples: typical files, then the failures of `systems`."""
    score_name = _select_ranking_score(scores)
    count_per_system = math.ceil(FAILURE_EXAMPLE_COUNT / len(systems))
    failures = defaultdict(list)
    for system in systems:
        worst, degraded = _rank_files(scores, score_name, system)
        for file in worst.index[:count_per_system]:
            failures[file].append(f"among the worst files of {system}")
        for file in degraded.index[:count_per_system]:
            failures[file].append(f"worse with {system} than the baseline")
    other_files = [file for file in scores.file.values.tolist() if file not in failures]
    typical_files = other_files[:: math.ceil(len(other_files) / TYPICAL_EXAMPLE_COUNT) or 1]
    captions = {file: f"By {score_name}, this is {', and '.join(phrases)}." for file, phrases in failures.items()}
    return dict.fromkeys(typical_files, "") | captions


def build_sections(
    result: Mapping[str, Any], scores: xr.Dataset, examples: list[Section], layout: ReportLayout
) -> list[Section]:
    """Return the report's sections for the `result` of `evaluate`, its table `scores`, and the listening `examples`."""
    overview = f"{summary.format_overview(result)}\n{COMPARISON_LEGEND}"
    file_scores = scores.to_dataframe().reset_index()
    box_plots = [plots.plot_boxes(file_scores, name, "system") for name in PLOTTED_SCORES if name in scores]
    definitions = [{"score": name, "definition": _describe_score(str(name))} for name in scores]
    statistics = [
        *layout.notes,
        Section("Comparison", overview, summary.build_comparison_rows(result["verdicts"])),
        Section("Scores", summary.MEANS_LEGEND, tables=summary.build_mean_tables(result)),
        Section("Score definitions", rows=definitions),
        Section("Distribution over files", images=box_plots),
        *_build_failure_sections(scores),
    ]
    if errors := result["failed"] | result["left_out"]:
        rows = [{"file": url, "reason": message} for url, message in errors.items()]
        statistics.append(Section("Files not scored", rows=rows))
    if layout.introduction:
        return [layout.introduction, *examples, *statistics]
    return [*statistics, Section("Listening examples", LISTENING_GUIDE), *examples]


def _describe_score(score_name: str) -> str:
    if score_name.startswith(MODEL_PREFIX):
        return f"{score_name.removeprefix(MODEL_PREFIX)} of the estimated LP model before synthesis, as in the thesis."
    return get_definition(score_name).description


def _build_failure_sections(scores: xr.Dataset) -> list[Section]:
    """List each top system's worst files, and the files on which it is worse than the baseline."""
    score_name = _select_ranking_score(scores)
    worst_rows = []
    degraded_rows = []
    counts = []
    for system in select_top_systems(scores):
        worst, degraded = _rank_files(scores, score_name, system)
        worst_rows += _build_file_rows(worst, system)
        degraded_rows += _build_file_rows(degraded, system)
        counts.append(f"{system}: {len(degraded):,} of {len(worst):,}")
    degraded_text = f"Files with a worse {score_name} than the baseline. {'; '.join(counts)}."
    return [
        Section("Worst files", f"Each system's files with the worst {score_name}.", worst_rows),
        Section("Files degraded by extension", degraded_text, degraded_rows),
    ]


def _select_ranking_score(scores: xr.Dataset) -> str:
    return next(name for name in RANKING_SCORES if name in scores and scores[name].notnull().any())


def _rank_files(scores: xr.Dataset, score_name: str, system: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return all files from the worst score of `system` up, and those worse than the baseline from the largest loss.

    Both tables have the system's score, the baseline's, and the ``gain``, which is positive if the system is better.
    """
    sign = get_definition(score_name).sign
    values = scores[score_name].sel(system=system).to_series()
    baseline = scores[score_name].sel(system=BASELINE).to_series()
    files = pd.DataFrame({score_name: values, BASELINE: baseline, "gain": sign * (values - baseline)}).dropna()
    return files.sort_values(score_name, ascending=sign > 0), files[files.gain < 0].sort_values("gain")


def _build_file_rows(files: pd.DataFrame, system: str) -> list[Row]:
    """The file name is the last column, because it may be wider than a narrow screen."""
    return [{"system": system, **scores, "file": file} for file, scores in files.head(MAX_LISTED_FILES).iterrows()]
