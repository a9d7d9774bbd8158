"""Tables that compare measured scores with published ones. `rows` has a row for each experiment, seed and level."""

import pandas as pd

from highband.pipeline.metrics.definitions import get_definition
from highband.workflows.commands.thesis import published
from highband.workflows.commands.thesis.experiments import TREE_SYSTEMS
from highband.workflows.reporting.tables import Row

PAPER_SCORES = ["lsd", "cosh", "itakura"]
HALF_SPAN = 4  # the two values of L in Table 5.4
BEST_SPAN = 8


def compare_systems(rows: list[Row]) -> list[Row]:
    """Return the means over seeds of each system in the tables, each followed by its published scores."""
    table = []
    for name, means in _average_by_system(rows).iterrows():
        measured = means.dropna().to_dict() | {"operations": round(means["operations"])}
        table.append({"system": name, "corpus": "this"} | measured)
        if published_scores := published.SYSTEM_SCORES.get(str(name)):
            table.append({"system": "", "corpus": "TIMIT, published"} | published_scores._asdict())
    return table


def compare_with_codebook(rows: list[Row]) -> list[Row]:
    """Return Figure 5.19: the LSD reduction in dB, relative to the codebook, of each system scored up to 8 kHz."""
    lsd = _average_by_system(rows)["lsd"]
    if "codebook" not in lsd:
        return []
    gains = (lsd["codebook"] - lsd[~lsd.index.str.startswith("dynamic")]).sort_values(ascending=False)
    table: list[Row] = [{"system": name, "dB": gain} for name, gain in gains.items()]
    return [*table, {"system": "the thesis's tree, published", "dB": published.TREE_OVER_CODEBOOK_DB}]


def compare_delays(rows: list[Row]) -> list[Row]:
    """Return Table 5.4: the deltas' gain at L = 4 as a percentage of their gain at L = 8, if both were measured.

    The percentage is NaN for a score that L = 8 does not improve.
    """
    means = _average_by_value(rows, "span", list(published.HALF_DELAY_GAIN_PERCENT))
    if not {HALF_SPAN, BEST_SPAN} <= set(means.index):
        return []
    gains = (means - means.loc[0]) * [get_definition(name).sign for name in means]
    best_gains = gains.loc[BEST_SPAN]
    percentages = 100 * gains.loc[HALF_SPAN] / best_gains.where(best_gains > 0)
    return [
        {"corpus": "this"} | percentages.to_dict(),
        {"corpus": "TIMIT, published"} | published.HALF_DELAY_GAIN_PERCENT,
    ]


def compare_with_paper(rows: list[Row]) -> list[Row]:
    """Return the conference paper's Tables 1 and 2: each distortion's reduction in percent by deltas and by MFCCs."""
    lsf = _average_by_value(rows, "paper lsf", PAPER_SCORES)
    mfcc = _average_by_value(rows, "paper mfcc", PAPER_SCORES)
    if lsf.empty:
        return []
    ratios = {  # indexed by span, where 0 is the static system
        "deltas, for lsf": lsf.drop(0) / lsf.loc[0],
        "deltas, for mfcc": mfcc.drop(0) / mfcc.loc[0],
        "mfcc over lsf, static": (mfcc / lsf).loc[[0]],
        "mfcc over lsf, dynamic": (mfcc / lsf).drop(0),
    }
    table = []
    for change, ratio in ratios.items():
        gains = 100 * (1 - ratio)
        table.append({"change": change, "statistic": "mean"} | gains.mean().to_dict())
        if len(gains) > 1:
            table.append({"change": "", "statistic": "best"} | gains.max().to_dict())
        table.append({"change": "", "statistic": "published mean"} | published.PAPER_GAINS_PERCENT[change])
    return table


def _average_by_system(rows: list[Row]) -> pd.DataFrame:
    """Average the published columns over seeds. Each tree level is a system, except level 0, which equals ``mfcc``."""
    table = pd.DataFrame([row for row in rows if row["study"] == "tables"])
    is_tree = table["value"].isin(TREE_SYSTEMS)
    table["system"] = table["value"].mask(is_tree, table["value"] + ", " + table["memory_ms"].astype(str) + " ms")
    table = table[~is_tree | (table["level"] > 0)]
    return table[list(published.PublishedScores._fields)].astype(float).groupby(table["system"], sort=False).mean()


def _average_by_value(rows: list[Row], study: str, score_names: list[str]) -> pd.DataFrame:
    table = pd.DataFrame([row for row in rows if row["study"] == study], columns=["value", *score_names])
    return table[score_names].astype(float).groupby(table["value"]).mean()
