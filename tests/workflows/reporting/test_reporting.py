"""Tables, plots and report pages."""

import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.reporting import plots, reports, tables
from highband.workflows.reporting.reports import Section


def list_svg_texts(image):
    return [element.text for element in ElementTree.fromstring(image.content).findall(".//{*}text")]


@pytest.mark.parametrize("name", ["模型", "मॉडल", "<b>$x$ & y"])
def test_plot_label_is_literal_text(name):
    with warnings.catch_warnings(action="error"):
        image = plots.plot_boxes(pd.DataFrame({"system": name, "pesq": [1, 2]}), "pesq", "system")
    assert name in list_svg_texts(image)


def test_baseline_is_labelled_and_within_axes():
    image = plots.plot_lines(
        pd.DataFrame({"x": [1, 2], "y": [0, 1], "by": "a"}), "x", "y", "by", baselines={"far": 100}
    )
    assert {"far", "100"} <= set(list_svg_texts(image))


def test_small_value_keeps_significant_digits():
    assert [tables.format_cell(value) for value in (0.00042, -0.0031, 0.0, 0.25)] == [
        "0.00042",
        "-0.0031",
        "0.000",
        "0.250",
    ]


def test_report_shows_every_field_and_synchronizes_players(tmp_path, run_in_browser):
    noise = np.random.default_rng(0).normal(0, 0.1, 160_000).astype(np.float32)
    image = plots.plot_boxes(pd.DataFrame({"system": "a", "pesq": [1, 2]}), "pesq", "system")
    sections = [
        Section("Scores", "A <b>paragraph", [{"pesq": 1.5}], {"By file": [{"file": "a.wav"}]}, [image]),
        reports.build_listening_section("Example", {"input": (noise[::2], 8000), "output": (noise, 16000)}),
    ]
    ReportDirectory(str(tmp_path), "evaluate").write_page("Title", sections)

    @run_in_browser
    def check_page(page):
        page.goto((tmp_path / "report.html").as_uri())
        expected_text = "Title Scores A <b>paragraph pesq 1.500 By file file a.wav Example input output"
        assert page.inner_text("body").split() == expected_text.split()
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth && image.alt).length") == 3
        page.click("h1")  # a browser plays audio only after a user's gesture
        position, is_paused = page.evaluate("""async () => {
            const [first, second] = document.querySelectorAll("audio");
            await first.play();
            first.currentTime = 2;
            await second.play();
            return [second.currentTime, first.paused];
        }""")
        assert position >= 2
        assert is_paused
