"""`train` on the bundled speech."""

import shutil

import numpy as np
import pytest
import soundfile
import soxr

import highband
from highband.pipeline.metrics import diagnostics
from highband.pipeline.simulation.channels import simulate_channel, upsample_narrowband
from highband.storage.datasets import models
from highband.storage.datasets.features import FeatureStore
from highband.storage.outputs import locks
from highband.workflows import evaluate, prepare
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.options import TrainOptions
from tests.pipeline.small_models import build_small_model, compute_frames
from tests.support import SPEECH, measure_band_db, measure_snr_db, save_audio
from tests.workflows.in_thread import open_in_thread_job

SMALL_BANDS = {"channel.copies": 2, "mixture.components": 3, "mixture.max_iterations": 3}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def start(tmp_path, wide, narrow):
    """The path of a small model of mixtures."""
    url = str(tmp_path / "start")
    with locks.lock_output(url) as work_directory:
        models.save_model(build_small_model("mfcc", wide, narrow), url, work_directory)
    return url


def train_in_thread(source, model, **options):
    with open_in_thread_job() as job:
        job.run(run_train(job, TrainOptions(source=source, model=model, **options)))
    return highband.load(model)


def measure_error(model, frames, head):
    return diagnostics.compute_frame_errors(model, frames)[head].mean()


def test_too_little_speech_raises_and_leaves_no_files(tmp_path):
    with pytest.raises(highband.HighbandError, match="too little for 128 Gaussians"):
        train_in_thread(SPEECH / "test", tmp_path / "model", recipe="mfcc")
    with pytest.raises(highband.HighbandError, match="under 5 s"):
        train_in_thread(min((SPEECH / "test").iterdir()), tmp_path / "model", recipe="mfcc")
    assert not list(tmp_path.iterdir())
    with pytest.raises(highband.HighbandError, match="no audio"):
        train_in_thread(tmp_path, tmp_path / "model", recipe="mfcc")


def test_fine_tuning_reduces_error(cache, tmp_path):
    recipe = SMALL_BANDS | {"base": "bands", "memory.dimensions": 6}
    fine_tuning = {"refinement": {"steps": 600, "replicas": 1, "rate": 0.005}}
    tuned = train_in_thread(SPEECH / "test", tmp_path / "tuned", recipe=recipe | fine_tuning, cache=cache)
    plain = train_in_thread(SPEECH / "test", tmp_path / "plain", recipe=recipe | {"refinement": None}, cache=cache)
    (store,) = cache.glob("*.zarr")
    frames = FeatureStore.open(str(store)).take_sample(10_000).read()
    assert measure_error(tuned, frames, "levels") < measure_error(plain, frames, "levels")


def test_bands_tree_is_gain_invariant(cache, tmp_path, narrow):
    memory = {"children": 2, "levels": 2, "min_rows": 0, "dimensions": {"present": 5, "past": 2}}
    recipe = SMALL_BANDS | {"base": "bands-tree", "memory": memory}
    model = train_in_thread(SPEECH / "test", tmp_path / "model", recipe=recipe, cache=cache)
    assert [row["inputs"] for row in model.describe()["levels"]] == [5, 7, 9]
    loud = highband.extend(narrow / 8, model)
    assert measure_snr_db(loud, 32 * highband.extend(narrow / 256, model)) > 40
    assert measure_band_db(loud, 4500, 7000) > measure_band_db(upsample_narrowband(narrow / 8), 4500, 7000) + 20


def test_adaptation_reduces_error_on_its_speaker(tmp_path, start):
    recordings = sorted((SPEECH / "train").glob("carlo*"))
    (tmp_path / "carlo").mkdir()
    for path in recordings[:8]:
        shutil.copy(path, tmp_path / "carlo")
    adapted = train_in_thread(tmp_path / "carlo", tmp_path / "adapted", start=start)
    held_out = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in recordings[8:]])
    frames = compute_frames(adapted.recipe.front_end, held_out, simulate_channel(held_out, "g712"))
    assert measure_error(adapted, frames, "shape") < 0.95 * measure_error(highband.load(start), frames, "shape")


def test_adaptation_rejects_new_recipe_and_own_path(tmp_path, start):
    with pytest.raises(highband.HighbandError, match="--from or --recipe, not both"):
        train_in_thread(SPEECH / "test", tmp_path / "adapted", start=start, recipe="mfcc")
    with pytest.raises(highband.HighbandError, match="is also the --from model"):
        train_in_thread(SPEECH / "test", start, start=start)


def test_prepare_excludes_narrowband_and_corrupt_files(client, tmp_path, wide, narrow):
    save_audio(tmp_path / "corpus" / "studio.wav", soxr.resample(wide, 16000, 44100), 44100)
    save_audio(tmp_path / "corpus" / "resampled.wav", soxr.resample(narrow, 8000, 16000), 16000)
    save_audio(tmp_path / "corpus" / "call.wav", narrow)
    (tmp_path / "corpus" / "broken.wav").write_text("not audio")
    store = prepare(tmp_path / "corpus", tmp_path / "store", recipe="lsf", client=client)
    assert store["frames"] == pytest.approx(len(wide) / 160, abs=2)
    assert [url.rpartition("/")[2] for url in store["left_out"]] == ["call.wav", "resampled.wav"]
    assert [url.rpartition("/")[2] for url in store["failed"]] == ["broken.wav"]


def test_evaluate_handles_long_and_silent_files(client, tmp_path, wide, trained):
    bursts = np.tile(np.r_[wide[8000:14000], np.zeros(8000)], 80)  # enough to overrun pesq's arrays
    for name, samples in {"long": bursts, "silent": np.zeros(32000), "short": wide[8000:10000]}.items():
        save_audio(tmp_path / "corpus" / f"{name}.wav", samples, 16000)
    result = evaluate(tmp_path / "corpus", model=trained("lsf"), client=client)
    assert (len(result["left_out"]), result["failed"]) == (1, {})
    assert [(row["system"], row["pesq"]["files"], "model_cosh" in row) for row in result["systems"]] == [
        ("upsampled", 1, False),
        ("lsf", 1, True),
    ]


def test_evaluate_scores_external_audio(client, tmp_path):
    for path in (SPEECH / "test").iterdir():
        save_audio(tmp_path / "halved" / f"{path.stem}.wav", soundfile.read(path)[0] / 2, 16000, "FLOAT")
    _, halved = evaluate(SPEECH / "test", audio=[tmp_path / "halved"], metrics=[], client=client)["systems"]
    assert halved["lsd_mrs"]["mean"] == pytest.approx(6.02 * 0.707, abs=0.05)
