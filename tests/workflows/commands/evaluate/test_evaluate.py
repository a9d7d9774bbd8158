import json
import re
import shutil

import dask
import numpy as np
import pandas as pd
import pytest
import soundfile

from highband import HighbandError
from highband.pipeline.metrics import mos, perceptual, spectral
from highband.pipeline.simulation import channels
from highband.storage import corpora
from highband.storage.audio.recording import DecodeError
from highband.storage.datasets import models
from highband.workflows import evaluate
from highband.workflows.commands.evaluate import graph, scoring, summary
from highband.workflows.commands.evaluate.references import ReferenceFile, pair_outputs
from highband.workflows.commands.evaluate.systems import EvaluationConfig, StoredModel, assign_labels
from tests.support import SPEECH, save_audio
from tests.workflows.commands.helpers import fail_on_compute

RECORDINGS = sorted((SPEECH / "test").iterdir())
INJECTION_NAME = "=1<script>throw 1<$x$>.flac"  # a spreadsheet formula, HTML and TeX


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A corpus with three usable files, and an external system that copies two of them and adds noise to the last."""
    directory = tmp_path_factory.mktemp("evaluation")
    (directory / "corpus").mkdir()
    for name, path in zip([INJECTION_NAME, "b.flac", "c.flac"], RECORDINGS, strict=False):
        shutil.copy(path, directory / "corpus" / name)
        samples, rate = soundfile.read(path)
        noise = np.random.default_rng(0).normal(0, 0.03, len(samples)) * (name == "c.flac")
        save_audio(directory / "other" / name.replace(".flac", ".wav"), samples + noise, rate)
    for name in ("corpus", "other"):
        save_audio(directory / name / "call.wav", np.zeros(8000))
        (directory / name / "corrupt.wav").write_text("not audio")
    return directory


@pytest.fixture(scope="module")
def result(directory, client):
    options = {"model": "default", "audio": directory / "other", "condition": "narrow", "report": directory / "report"}
    return evaluate(directory / "corpus", **options, client=client)


def score_external_output(path):
    """Return the scores of the baseline and of the file `path`, labelled ``external``, on the first recording."""
    (file,) = corpora.list_recordings(str(RECORDINGS[0]))
    (output,) = corpora.list_recordings(str(path))
    return scoring.score_file(EvaluationConfig({}, "phone"), ReferenceFile(file, {"external": output})).scores


def test_scores_match_direct_computation(directory, result):
    reference, _ = soundfile.read(directory / "corpus" / "b.flac", dtype="float32")
    baseline = channels.upsample_narrowband(channels.simulate_channel(reference, "narrow"))[: len(reference)]
    expected = spectral.compute_scores(reference, np.round(baseline * 32768) / 32768)
    scores = result.table.sel(file="b.flac")
    assert {name: float(scores[name].sel(system="upsampled")) for name in expected} == pytest.approx(expected, abs=1e-3)
    assert scores.envelope_db.sel(system="other") == 0
    assert scores.envelope_db.sel(system="default") < scores.envelope_db.sel(system="upsampled") - 10
    assert scores.seconds == len(reference) / 16000


def test_unscored_files_are_reported(directory, result):
    assert list(result["failed"]) == [str(directory / "corpus" / "corrupt.wav")]
    assert list(result["left_out"]) == [str(directory / "corpus" / "call.wav")]
    assert [row["files"] for row in result["systems"]] == [3, 3, 3]


def test_corpus_without_wideband_is_rejected(directory, client):
    with pytest.raises(HighbandError, match=r"call\.wav: .*wideband"):
        evaluate(directory / "corpus" / "call.wav", client=client)


def test_terminal_json_and_csv_agree(directory, result):
    saved = json.loads((directory / "report" / "scores.json").read_text())
    assert saved["verdicts"] == result["verdicts"]
    assert summary.format_evaluation(saved) == summary.format_evaluation(result)
    assert f"{result['verdicts'][0]['lead']['mean']:.3f}" in summary.format_evaluation(result)
    assert f",'{INJECTION_NAME}," in (directory / "report" / "scores.csv").read_text()


@pytest.mark.usefixtures("result")
def test_report_in_browser(directory, run_in_browser):
    @run_in_browser
    def check_escaping_and_players(page):
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto((directory / "report" / "report.html").as_uri())
        assert page.locator("h2, h3").filter(has_text=INJECTION_NAME).count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert "c.flac" in page.locator("section", has_text="Files degraded by extension").inner_text()
        page.click("h1")  # autoplay requires a user gesture
        is_first_paused, second_start_seconds, first_resume_seconds = page.evaluate(
            """async () => {
                const [first, second] = document.querySelectorAll("audio");
                first.currentTime = 1;
                await first.play();
                await second.play();
                const whilePlaying = [first.paused, second.currentTime];
                second.pause();
                second.currentTime = 0.2;
                await first.play();
                first.pause();
                return [...whilePlaying, first.currentTime];
            }"""
        )
        assert is_first_paused
        assert second_start_seconds >= 1
        assert 0.2 <= first_resume_seconds < 1


@pytest.mark.interop
def test_mos_includes_original(tmp_path, client):
    pytest.importorskip("distillmos")
    result = evaluate(RECORDINGS[0], metrics=["mos"], report=tmp_path, client=client)
    expected = mos.predict_mos(soundfile.read(RECORDINGS[0])[0])
    assert result["original"]["mos"]["mean"] == pytest.approx(expected, abs=1e-4)
    assert result.table.mos.sel(system="upsampled") < result.table.original_mos
    assert pd.read_csv(tmp_path / "scores.csv").original_mos.tolist() == pytest.approx([expected] * 2, abs=1e-4)
    for text in (summary.format_evaluation(result), (tmp_path / "report.html").read_text()):
        assert re.search(rf"original(\s|</?td>)+{result['original']['mos']['mean']:.3f}", text)
        assert "not a listening test" in text


def test_missing_metric_names_its_extra(monkeypatch, client):
    monkeypatch.setattr(perceptual, "find_spec", lambda package: None)
    with pytest.raises(HighbandError, match=r"`mos` is not installed: install highband\[mos\]"):
        evaluate(RECORDINGS[0], metrics=["mos"], client=client)


def test_graph_is_lazy_and_needs_no_cluster():
    references = [ReferenceFile(file, {}) for file in corpora.list_recordings(str(SPEECH / "test"))[:2]]
    config = EvaluationConfig(
        {"silent": StoredModel("default", models.read_fingerprint("default"))}, "phone", strength=0
    )
    with dask.config.set(scheduler=fail_on_compute):
        lazy_scores, _ = graph.build_scoring_graph(config, references)
    scores = lazy_scores.compute(scheduler="sync")
    assert dict(scores.sizes) == {"system": 2, "file": 2}
    assert (scores.envelope_db > 20).all()


def test_narrowband_output_equals_baseline(tmp_path):
    narrowband = channels.simulate_channel(soundfile.read(RECORDINGS[0], dtype="float32")[0], "phone")
    scores = score_external_output(save_audio(tmp_path / "call.wav", narrowband, 8000, subtype="FLOAT"))
    assert scores["external"] == pytest.approx(scores["upsampled"])


@pytest.mark.parametrize(
    ("shape", "message"), [((16000, 2), "got 2 channels"), (16000, "got 1.00 s"), (0, "got 0.00 s")]
)
def test_mismatched_output_is_rejected(shape, message, tmp_path):
    with pytest.raises(DecodeError, match=message):
        score_external_output(save_audio(tmp_path / "output.wav", np.zeros(shape), 16000))


def test_labels_are_unique_suffixes():
    urls = ["/a/x/model", "/b/x/model", "/a/y/model", "/a/upsampled", "default", "/a/default"]
    expected = ["a/x/model", "b/x/model", "y/model", "a/upsampled", "default", "a/default"]
    assert list(assign_labels(urls).values()) == expected


def test_outputs_are_paired_by_stem(tmp_path):
    for name in ("in/a.flac", "in/sub/a.flac", "out/a.wav", "out/sub/a.wav"):
        save_audio(tmp_path / name, np.zeros(10))
    files = corpora.list_recordings(str(tmp_path / "in"))
    directories = {"out": str(tmp_path / "out")}
    output_urls = [reference.outputs["out"].url for reference in pair_outputs(files, directories)]
    assert output_urls == [str(tmp_path / "out/a.wav"), str(tmp_path / "out/sub/a.wav")]
    save_audio(tmp_path / "out/a.flac", np.zeros(10))
    with pytest.raises(HighbandError, match=r"both a\.flac and a\.wav match a\.flac"):
        pair_outputs(files, directories)
