import json

import pandas as pd
import pytest
import soundfile

from highband import HighbandError
from highband.pipeline.metrics.diagnostics import MATRIX_NORMS
from highband.storage import recipes
from highband.workflows import run
from highband.workflows.commands.thesis import comparisons, illustrations, report
from highband.workflows.commands.thesis.experiments import EXPERIMENT_GRIDS, ExperimentGrid, iter_experiments
from tests.support import SPEECH
from tests.workflows.commands.helpers import wait_for_media

SMALL_GRID = dict.fromkeys(["full", "diagonal", "frames_per_parameter", "spans", "paper_spans", "long_steps"], ()) | {
    "systems": ["mfcc", "thesis-tree", "codebook"],
    "tables": {"mixture.components": 2, "mixture.tolerance": 0.05},
    "levels": 1,
    "variations": {},
    "certainty": None,
}


def write_workflow(directory, test_corpus, grid):
    step = {"do": "thesis", "source": str(SPEECH / "test"), "test": str(test_corpus), "size": grid}
    path = directory / "small.yaml"
    path.write_text(json.dumps({"steps": [step]}))
    return path


def build_rows(study, scores_by_value):
    return [
        {"study": study, "value": value} | dict.fromkeys(["lsd", "pesq", "cosh", "itakura"], score)
        for value, score in scores_by_value.items()
    ]


def collect_recipes(grid):
    return {(experiment.study, experiment.value): experiment.recipe for experiment in iter_experiments(grid)}


def test_thesis_workflow(tmp_path, client, run_in_browser, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = write_workflow(tmp_path, min((SPEECH / "test").iterdir()), SMALL_GRID)
    result = run(workflow, client=client)["steps"]["thesis"]
    assert all(3 < row["lsd"] < 12 for row in result["tables"])
    report_path = tmp_path / result["report"]
    rows = json.loads(report_path.with_name("systems.json").read_text())
    seconds = sum(soundfile.info(path).duration for path in (SPEECH / "test").iterdir())
    assert rows[0]["frames"] == pytest.approx(100 * seconds, rel=0.02)
    assert json.loads(report_path.with_name("size.json").read_text())["systems"] == SMALL_GRID["systems"]
    html = report_path.read_text()
    for number in ("2.1", "3.1", "5.2", "5.9", "5.11", "5.13", "5.19"):
        assert f" {number}" in html

    @run_in_browser
    def check_media(page):
        page.goto(report_path.as_uri())
        wait_for_media(page)


def test_oversized_system_is_rejected_before_training(tmp_path, client, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = write_workflow(tmp_path, SPEECH / "test", SMALL_GRID | {"systems": ["lsf"], "full": [2, 256]})
    with pytest.raises(HighbandError, match=r"experiment `full: 256`.* 256"):
        run(workflow, client=client)
    assert not list(tmp_path.rglob("models"))


def test_table_5_4_is_percentage_of_gain():
    measured, _ = comparisons.compare_delays(build_rows("span", {0: 6.0, 4: 5.25, 8: 5.0, 16: 4.0}))
    assert measured["lsd"] == pytest.approx(75)
    assert pd.isna(measured["pesq"])  # it decreased, so there is no gain


def test_paper_gains_are_relative_to_static_systems():
    rows = build_rows("paper lsf", {0: 10, 2: 9, 8: 7}) + build_rows("paper mfcc", {0: 5, 2: 4.5, 8: 3.5})
    gains = [row["lsd"] for row in comparisons.compare_with_paper(rows) if row["statistic"] != "published mean"]
    assert gains == pytest.approx([20, 30, 20, 30, 50, 50, 50])


def test_figure_3_7_uses_actual_frame_counts():
    other_columns = ["level", "memory_ms", *(f"{name} norm" for name in MATRIX_NORMS)]
    table = pd.DataFrame(build_rows("frames", {10: 6.0, 200: 5.0})).assign(frames=[24_480, 48_960])
    figures = report.define_figures(table.assign(**dict.fromkeys(other_columns, 0)))
    (figure,) = (figure for figure in figures if figure.title.startswith("Figure 3.7"))
    assert figure.rows[figure.x_column].tolist() == [10, 20]


@pytest.mark.parametrize("size", EXPERIMENT_GRIDS)
def test_grid_has_long_memory_and_paper_baseline(size):
    grid_recipes = collect_recipes(EXPERIMENT_GRIDS[size])
    assert -grid_recipes["long memory", 10].memory.get_context_offsets()[-1] == 40
    static = grid_recipes["paper mfcc", 0]
    assert (static.front_end.narrow, static.front_end.high, len(static.memory.get_context_offsets())) == (10, 6, 1)


def test_thesis_tree_matches_table_5_6():
    grid_recipes = collect_recipes(EXPERIMENT_GRIDS["full"])
    assert grid_recipes["tables", "tree"] == recipes.load_recipe("tree")
    assert grid_recipes["memory.fuzziness", 4] == grid_recipes["tables", "thesis-tree"]
    for head in ("gain", "shape"):
        config = grid_recipes["tables", "thesis-tree"].memory.get_tree_config(head)
        assert (config.levels, config.step, config.children, config.min_flatness) == (4, 4, 6, 0.8)


def test_linear_system_ignores_component_override():
    grid_recipes = collect_recipes(ExperimentGrid(systems=("mfcc", "linear"), tables={"mixture.components": 4}))
    assert [grid_recipes["tables", system].mixture.components for system in ("mfcc", "linear")] == [4, 1]


def test_weighted_fuzzy_cluster_recovers_gaussian():
    rows = {row["K"]: row for row in illustrations.illustrate_fuzzy_clustering().rows}
    assert rows[1]["with weights"] == pytest.approx(1.5 / 12**0.5, abs=0.01)  # a uniform cell's standard deviation
    assert rows[3]["with weights"] > 0.9
    assert rows[7]["with weights"] == pytest.approx(1, abs=0.01)
    assert rows[7]["without weights"] > 3
