"""Comparisons, summaries and example selection, on synthetic score tables."""

import numpy as np
import pytest

from highband.storage.corpora import AudioSource
from highband.workflows.commands.evaluate import report, summary, sweeps, table
from highband.workflows.commands.evaluate.comparisons import compare_systems
from highband.workflows.commands.evaluate.scoring import FileScores
from highband.workflows.reporting.pages import render_template
from highband.workflows.reporting.reports import Section

RAMP = np.linspace(0, 1, 12)


def build_scores(score_name, speakers="x" * 12, seconds=(1,) * 12, **values_by_system):
    """Return a table of one score, with a file for each character of `speakers`."""
    file_scores = [
        FileScores(
            AudioSource(f"{index:02}", "", speaker=speaker),
            seconds[index],
            {system: {score_name: values[index]} for system, values in values_by_system.items()},
        )
        for index, speaker in enumerate(speakers)
    ]
    return table.build_table(file_scores[::-1])


def build_mean_rows(scores):
    (rows,) = summary.build_mean_tables({"systems": table.build_system_rows(scores)}).values()
    return {row["system"]: row for row in rows}


@pytest.mark.parametrize(("score_name", "best", "second"), [("pesq", "b", "a"), ("lsd", "upsampled", "a")])
def test_difference_is_positive_in_both_directions(score_name, best, second):
    (comparison,) = compare_systems(build_scores(score_name, upsampled=RAMP, a=RAMP + 0.25, b=RAMP + 0.5))
    assert (comparison["best"], comparison["second"], comparison["clear"]) == (best, second, True)
    assert comparison["lead"] == pytest.approx({"mean": 0.25, "low": 0.25, "high": 0.25, "files": 12})
    assert summary.format_conclusions([comparison]) == f"{best} is significantly best on {score_name}."


def test_known_speakers_are_resampled():
    gains = np.repeat([1, 1, 1, 1, 1, -1], 2)
    (by_file,) = compare_systems(build_scores("pesq", upsampled=RAMP, a=RAMP + gains))
    (by_speaker,) = compare_systems(build_scores("pesq", speakers="aabbccddeeff", upsampled=RAMP, a=RAMP + gains))
    assert (by_file["resampled"], by_file["drawn"], by_file["clear"]) == ("files", 12, True)
    assert (by_speaker["resampled"], by_speaker["drawn"], by_speaker["clear"]) == ("speakers", 6, False)
    assert summary.format_conclusions([by_speaker]) == "No system is significantly best on any score."


def test_small_sample_is_not_significant():
    (comparison,) = compare_systems(build_scores("pesq", speakers="xxx", upsampled=RAMP, a=RAMP + 1))
    assert not comparison["clear"]
    assert "too few files" in summary.format_conclusions([comparison])


def test_ranking_uses_common_files():
    scores = build_scores("pesq", upsampled=RAMP, a=np.where(RAMP > 0.5, RAMP - 0.1, np.nan))
    (comparison,) = compare_systems(scores)
    assert (comparison["best"], comparison["lead"]["files"]) == ("upsampled", 6)
    assert build_mean_rows(scores)["a"]["pesq ↑"].endswith("(6 files)")


def test_system_without_score_ranks_last():
    scores = build_scores("pesq", upsampled=RAMP, a=np.nan * RAMP, b=RAMP - 1, c=RAMP + 1)
    assert report.select_top_systems(scores) == ["c", "b", "a"]


def test_single_file_has_no_margin():
    assert build_mean_rows(build_scores("pesq", speakers="x", upsampled=[1], a=[2]))["a"]["pesq ↑"] == "2.000"


def test_baseline_cosh_is_excluded():
    scores = build_scores("cosh", upsampled=1e7 * (1 + RAMP), a=RAMP)
    assert compare_systems(scores) == []
    assert build_mean_rows(scores)["upsampled"]["cosh ↓"] == "unbounded"


@pytest.mark.parametrize(("score_name", "expected"), [("lsd", 2), ("lsd_mrs", 1.5), ("lsd_rms", np.sqrt(3))])
def test_only_frame_means_weight_by_duration(score_name, expected):
    scores = build_scores(score_name, speakers="xx", seconds=(3, 1), upsampled=[1, 3])
    assert table.compute_mean(scores, score_name, "upsampled") == pytest.approx(expected)
    assert table.build_system_rows(scores)[0][score_name]["mean"] == pytest.approx(expected)


@pytest.mark.parametrize(("score_name", "sign"), [("pesq", 1), ("lsd", -1)])
def test_examples_include_worst_and_degraded_files(score_name, sign):
    gains = np.where(np.arange(12) == 10, -0.1, 0.1)
    scores = build_scores(score_name, upsampled=sign * RAMP, a=sign * (RAMP + gains))
    captions = report.select_examples(scores, ["a"])
    assert [file for file, caption in captions.items() if "worst" in caption] == ["00", "01"]
    assert [file for file, caption in captions.items() if "than the baseline" in caption] == ["10"]
    assert list(captions.items())[:3] == [("02", ""), ("05", ""), ("08", "")]  # typical files, which are not failures


def test_sweep_label_is_escaped_and_breakable():
    html = render_template(
        "report.html", title="", sections=[Section("Scores", rows=[{"system": "a=<b>,c=2", "frames": 1000}])]
    )
    assert "<td>a=&lt;b&gt;,<wbr>c=2</td>" in html
    assert "<td>1,000</td>" in html


def test_sweep_is_plotted_against_swept_field():
    scores = build_scores("pesq", upsampled=RAMP, a=RAMP + 1, b=RAMP + 2, c=RAMP + 3, default=RAMP)
    result = {"corpus": "/speech", "condition": "gsm", "strength": 1.5, "date": "2030-01-02", "seconds": 90}
    result |= {"verdicts": compare_systems(scores), "systems": table.build_system_rows(scores)}
    result["models"] = {"a": "/a", "b": "/b", "c": "/c", "default": "default"}
    points = [("/c", 8, 0), ("/a", 2, 0), ("/b", 2, 1)]
    settings = {url: {"memory.step": step, "seed": seed} for url, step, seed in points}

    (plot,) = sweeps.iter_sweep_plots(result, settings)
    np.testing.assert_allclose(plot.rows[[plot.field, plot.score_name]], [[2, 1.5], [2, 2.5], [8, 3.5]])
    overview, _, figure = sweeps.build_sections("scores", result, settings)
    assert "2030-01-02: 12 files (1.5 minutes) of /speech, in condition gsm, at strength 1.5" in overview.text
    assert len(figure.images) == 1
