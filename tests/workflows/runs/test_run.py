"""Running workflow files."""

import os
from urllib.request import urlopen

import msgspec
import pytest
from distributed import get_task_stream

from highband import HighbandError
from highband.workflows import run, status
from highband.workflows.cli import printing
from highband.workflows.cluster import scheduler
from tests.workflows.commands.helpers import fail_on_connect

SMALL_RECIPE = {"base": "mfcc", "mixture": {"components": 2, "tolerance": 0.01}}


def test_foreign_directory_is_rejected(workflow_writer):
    with pytest.raises(HighbandError, match="not a run's"):
        run(workflow_writer({"do": "evaluate", "corpus": "test"}, folder="train"))


def test_foreign_file_in_last_report_is_rejected_before_first_step(workflow_writer, tmp_path):
    (tmp_path / "scores.csv").write_text("user data")
    file = workflow_writer({"do": "prepare", "corpus": "train"}, {"do": "evaluate", "corpus": "test", "report": "."})
    with pytest.raises(HighbandError, match=r"scores\.csv: exists"):
        run(file, client=fail_on_connect)


def test_sweep_runs_once_and_plots_scores(workflow_writer, client, tmp_path, run_in_browser):
    sweep = {"mixture.components": [1, 2]}
    train_step = {"do": "train", "name": "models", "source": "train", "recipe": SMALL_RECIPE, "sweep": sweep}
    evaluate_step = {"do": "evaluate", "name": "scores", "corpus": "test", "model": "models", "metrics": []}
    first_result = run(workflow_writer(train_step, evaluate_step), client=client)
    lsd = {row["system"]: row["lsd"]["mean"] for row in first_result["steps"]["scores"]["systems"]}
    assert list(lsd) == ["upsampled", "components=1", "components=2"]
    assert len(set(lsd.values())) == 3
    assert [(step["done"], step["skipped"]) for step in status(client=client)[-1]["steps"]] == [(2, 0), (1, 0)]

    assert run(workflow_writer(train_step, evaluate_step | {"workers": 1}), client=client) == first_result
    assert [step["skipped"] for step in status(client=client)[-1]["steps"]] == [2, 1]
    report = tmp_path / "runs" / "flow" / "report.html"
    assert 'alt="lsd against mixture.components"' in report.read_text()

    @run_in_browser
    def check_scores_and_first_attempt_curves(page):
        page.goto(report.as_uri())
        assert f"{lsd['components=2']:.3f}" in page.inner_text("body")
        assert page.locator("figcaption", has_text="iteration").count() >= 2
        assert page.locator("polyline").count() >= 1  # a single Gaussian needs one iteration, which makes no curve
        page.get_by_text("The full report of scores").click()
        assert page.locator("h1").inner_text() == "highband evaluation"


def test_step_workers_limits_its_tasks(workflow_writer, client):
    step = {"do": "train", "source": "train", "recipe": SMALL_RECIPE, "workers": 1}
    with get_task_stream(client) as stream:
        run(workflow_writer(step), client=client)
    assert len(stream.data) > 10
    assert len({task["worker"] for task in stream.data}) == 1


def test_corrupt_file_with_non_utf8_name(workflow_writer, client, tmp_path):
    corpus, run_directory = tmp_path / os.fsdecode(b"s\xe9t"), tmp_path / os.fsdecode(b"r\xe9n")
    (tmp_path / "train").rename(corpus)
    (corpus / os.fsdecode(b"caf\xe9.wav")).write_bytes(b"RIFF and nothing else")
    file = workflow_writer(
        {"do": "prepare", "corpus": "$corpus", "recipe": SMALL_RECIPE},
        {"do": "train", "source": "prepare"},
        {"do": "evaluate", "corpus": "$corpus", "model": "train", "metrics": []},
        {"do": "extend", "input": "$corpus", "output": "wide"},
        variables={"corpus": None, "directory": None},
        folder="$directory",
    )
    expected_name = f"{tmp_path}/s\\udce9t/caf\\udce9.wav"

    for _ in range(2):  # the second run reads the first one's results and log
        result = run(file, overrides={"corpus": corpus, "directory": run_directory}, client=client)
        assert list(result["failed"]) == [expected_name]
        assert list(msgspec.json.decode(printing.format_json(result))["failed"]) == [expected_name]
        assert printing.format_result("run", result).encode()
        state = status(client=client)[-1]
        assert (state["message"], list(state["failures"])) == ("1 file could not be used", [expected_name])

    results = msgspec.json.decode((run_directory / "results.json").read_bytes())
    assert [list(step["failed"]) for step in results.values()] == [[expected_name]] * 4
    for log in (run_directory / "events").glob("*.jsonl"):
        assert msgspec.json.Decoder().decode_lines(log.read_bytes())[-1]["status"] == "failed"
    assert (run_directory / "report.html").read_text().count(f"{expected_name}</td>") == 2
    for query in ("job", "failures"):
        with urlopen(f"{scheduler.install_registry(client)}?{query}={state['id']}") as response:
            assert expected_name in response.read().decode()
