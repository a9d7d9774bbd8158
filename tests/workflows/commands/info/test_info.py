import re
from dataclasses import replace

import numpy as np
import pytest

from highband import HighbandError
from highband.storage.datasets import models
from highband.storage.outputs import OverwriteError, locks
from highband.workflows import evaluate, info, prepare
from tests.pipeline.small_models import build_small_model
from tests.support import SPEECH
from tests.workflows.commands.helpers import fail_on_connect

RECORDING = SPEECH / "test" / "june-fr-conf-getpin.flac"


@pytest.fixture(scope="module")
def tree(tmp_path_factory, wide, narrow):
    """The URL of a tree whose three roots are all pruned: one as peaked, and two as small."""
    model = build_small_model({"memory": {"kind": "tree", "levels": 1}}, wide, narrow)
    flatness = np.array([0.1, 0.9, 0.95])
    heads = {head: [roots, replace(leaves, flatness=flatness)] for head, (roots, leaves) in model.heads.items()}
    url = str(tmp_path_factory.mktemp("report") / "<b>tree")
    with locks.lock_output(url) as work_directory:
        models.save_model(replace(model, heads=heads), url, work_directory)
    return url


def test_tree_report(tree, tmp_path, run_in_browser):
    info(tree, report=tmp_path)
    html = (tmp_path / "report.html").read_text()
    cells = " ".join(re.findall(r"<t[hd]>(.*?)</t[hd]>", html))
    assert cells.startswith("head level memory, ms states peaked small leaf")
    assert cells.endswith("shape 0 0 3 1 2 0 shape 1 40 3 0 0 3")

    @run_in_browser
    def check_page(page):
        page.goto((tmp_path / "report.html").as_uri())
        assert page.inner_text("h1") == "Model <b>tree"
        assert "stopped at level 1, the recipe's maximum depth" in page.inner_text("body")
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 10


def test_evaluation_report_is_not_replaced(tree, tmp_path, client):
    evaluate(RECORDING, metrics=[], report=tmp_path, client=client)
    expected = (tmp_path / "report.html").read_bytes()
    with pytest.raises(OverwriteError, match=r"report\.html: was written by another highband command"):
        info(tree, report=tmp_path)
    assert (tmp_path / "report.html").read_bytes() == expected


def test_only_info_replaces_tree_report(tree, tmp_path):
    info(tree, report=tmp_path)
    info(tree, report=tmp_path)
    with pytest.raises(OverwriteError, match=r"report\.html: was written by another highband command"):
        evaluate(RECORDING, report=tmp_path, client=fail_on_connect)


def test_foreign_report_is_not_replaced(tree, tmp_path):
    (tmp_path / "report.html").write_text("user data")
    with pytest.raises(OverwriteError, match=r"report\.html"):
        info(tree, report=tmp_path)
    assert (tmp_path / "report.html").read_text() == "user data"


def test_overfitting_ratio_of_identical_stores_is_one(tree, tmp_path, client):
    prepare(RECORDING, tmp_path / "store", recipe=models.load(tree).recipe, client=client)
    levels = info(tree, overfitting=[tmp_path / "store"] * 2)["levels"]
    assert [row["overfitting"] for row in levels] == [1] * 4


@pytest.mark.parametrize("options", [{"report": "unused"}, {"overfitting": ["train", "test"]}])
def test_mixture_options_reject_network(options):
    with pytest.raises(HighbandError, match="has no mixtures"):
        info("default", **options)


def test_unused_recipe_sections_are_omitted(tree):
    assert info(tree)["recipe"].keys() & {"mixture", "loss"} == {"mixture"}
    assert info("default")["recipe"].keys() & {"mixture", "loss"} == {"loss"}
