"""Paired significance tests between the best two systems on each score."""

from typing import Literal, TypedDict

import numpy as np
import xarray as xr

from highband.pipeline.metrics import definitions, intervals
from highband.pipeline.metrics.intervals import ConfidenceInterval
from highband.workflows.commands.evaluate import table
from highband.workflows.commands.evaluate.systems import is_unbounded

MIN_SAMPLE_SIZE = 6  # speakers or files; fewer all favor one of two equal systems with a probability above 5%


class SystemComparison(TypedDict):
    """One entry of ``verdicts`` in ``scores.json``.

    Attributes
    ----------
    lead : ConfidenceInterval
        The paired difference between the `best` and `second` systems, signed so that its mean is positive.
    resampled, drawn
        The bootstrap's sampling unit, and the number of those units.
    clear : bool
        Whether the difference is significant: its interval excludes zero, and `drawn` is at least `MIN_SAMPLE_SIZE`.
    """

    score: str
    best: str
    second: str
    lead: ConfidenceInterval
    resampled: Literal["speakers", "files"]
    drawn: int
    clear: bool


def compare_systems(scores: xr.Dataset) -> list[SystemComparison]:
    """Return a comparison for each of `scores` that is computed from audio and that two or more systems have."""
    score_names = [str(name) for name in scores if name in definitions.SCORES]
    return [comparison for name in score_names if (comparison := _compare_best_two(scores, name))]


def _compare_best_two(scores: xr.Dataset, score_name: str) -> SystemComparison | None:
    """Rank the systems on the files for which all of them have `score_name`, and test the top difference."""
    systems = [system for system in scores.system.values.tolist() if not is_unbounded(system, score_name)]
    common = scores[[score_name]].sel(system=systems).dropna("system", how="all").dropna("file")
    if common.sizes["system"] < 2 or common.sizes["file"] == 0:
        return None
    definition = definitions.get_definition(score_name)
    best, second, *_ = table.rank_systems(common, score_name)
    larger, smaller = (best, second) if definition.better == "higher" else (second, best)

    speakers = common.speaker.values
    has_enough_speakers = all(speakers) and len(set(speakers)) >= MIN_SAMPLE_SIZE
    groups = speakers if has_enough_speakers else np.arange(len(speakers))
    difference = intervals.bootstrap_paired_difference(
        common[score_name].sel(system=larger).values,
        common[score_name].sel(system=smaller).values,
        table.get_file_weights(common, score_name),
        groups,
        rms=definition.is_rms,
    )
    assert difference is not None
    sample_size = len(set(groups))
    return SystemComparison(
        score=score_name,
        best=best,
        second=second,
        lead=difference,
        resampled="speakers" if has_enough_speakers else "files",
        drawn=sample_size,
        clear=difference["low"] > 0 and sample_size >= MIN_SAMPLE_SIZE,
    )
