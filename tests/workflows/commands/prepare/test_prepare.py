import os
import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import soundfile
import xarray
from hypothesis import given
from hypothesis import strategies as st

from highband import HighbandError
from highband.storage import corpora, recipes
from highband.storage.audio.recording import AudioAccessError
from highband.storage.datasets import features
from highband.storage.datasets.selections import Selection
from highband.workflows import certainty, prepare, train
from highband.workflows.commands.prepare import analysis, regions
from tests.support import SPEECH, save_audio
from tests.workflows.commands.helpers import SMALL_CERTAINTY_GRID, SMALL_RECIPE, fail_on_compute, fail_on_connect

FILES = sorted((SPEECH / "train").iterdir())


def make_corpus(directory, files):
    """Copy `files` into a subdirectory of `directory` for each speaker."""
    for path in files:
        speaker_directory = directory / path.name.partition("-")[0]
        speaker_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, speaker_directory)
    return directory


def compute_expected_frames(path, recipe, seed=0):
    """Return the features and targets of `path`, computed without `prepare`."""
    samples, _ = soundfile.read(path, dtype="float32")
    narrowband, wideband = recipe.channel.transmit(samples, np.random.default_rng(seed))
    expected_features, details = recipe.front_end.analyse_utterance(narrowband)
    return expected_features, recipe.front_end.targets(wideband, details)


@pytest.fixture(scope="module")
def store(tmp_path_factory, client):
    directory = tmp_path_factory.mktemp("prepare")
    prepare(make_corpus(directory / "corpus", FILES[::4]), directory / "store", recipe=SMALL_RECIPE, client=client)
    return directory / "store"


@pytest.fixture
def dataset(store):
    return xarray.open_zarr(store)


@pytest.fixture
def is_june(dataset):
    return (dataset.speaker == "june").compute()


def test_store_is_labelled_dataset(store, dataset):
    assert dataset.features.sel(feature="mfcc_3").dims == ("frame",)
    assert dataset.targets.sel(target="gain").target_high_hz == 8000
    assert set(dataset.split.values) == {"train"}
    names = dataset.name.values.tolist()
    assert names != sorted(names) == [f"{path.name.partition('-')[0]}/{path.name}" for path in FILES[::4]]

    utterance = dataset.sel(utterance=5)
    frames = dataset.isel(frame=dataset.frame_utterance.values == 5)
    expected = compute_expected_frames(store.parent / "corpus" / names[5], recipes.load_recipe(SMALL_RECIPE))
    assert names[5].startswith(f"{utterance.speaker.values}/")
    np.testing.assert_allclose(frames.features, expected[0], atol=1e-3)
    np.testing.assert_allclose(frames.targets, expected[1], atol=1e-3)
    np.testing.assert_allclose(frames.time, np.arange(int(utterance.length)) / 100)


def test_equivalent_selections_have_equal_keys(dataset, is_june):
    subsets = [
        dataset.sel(utterance=is_june),
        dataset.where(is_june, drop=True),
        dataset.isel(frame=is_june.values[dataset.frame_utterance.values]),
        dataset.load().set_xindex("speaker").sel(speaker="june"),
    ]
    first, *others = map(Selection.from_dataset, subsets)
    assert {utterance.speaker for utterance in first.utterances} == {"june"}
    assert first.frames.sizes["frame"] == dataset.length[is_june].sum()
    assert [other.cache_key for other in others] == [first.cache_key] * 3


def test_invalid_selections_are_rejected(dataset, tmp_path):
    with pytest.raises(HighbandError, match="no frames"):
        Selection.from_dataset(dataset.sel(utterance=dataset.speaker == "nobody"))
    with pytest.raises(HighbandError, match="`features`"):
        Selection.from_dataset(dataset.isel(feature=slice(3)))
    with pytest.raises(HighbandError, match="must be a store's Dataset, got its variable `features`"):
        train(dataset.features, tmp_path / "model", client=fail_on_connect)


def test_selection_avoids_default_scheduler(dataset, is_june):
    with dask.config.set(scheduler=fail_on_compute):
        assert Selection.from_dataset(dataset.isel(utterance=is_june.values)).cache_key


def test_frame_gap_splits_utterance(dataset):
    selection = Selection.from_dataset(dataset.isel(frame=np.r_[0:10, 15:40]))
    assert [utterance.length for utterance in selection.utterances] == [10, 25]


def test_train_and_certainty_accept_selections(dataset, is_june, tmp_path, client):
    train_subset = dataset.sel(utterance=~is_june)
    assert train(train_subset, tmp_path / "model", client=client)["files"] == train_subset.sizes["utterance"]
    expected_mean = dataset.features.values[~is_june.values[dataset.frame_utterance.values]].mean(axis=0)
    np.testing.assert_allclose(xarray.open_zarr(tmp_path / "model").feature_mean, expected_mean, atol=1e-3)

    result = certainty(train_subset, dataset.sel(utterance=is_june), size=SMALL_CERTAINTY_GRID, client=client)
    assert result["measurements"][0]["information"] > 0


def test_missing_chunk_is_detected(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    shutil.rmtree(copy / "targets" / "c")
    with pytest.raises(HighbandError, match="prepare it again"):
        features.FeatureStore.open(str(copy)).take_sample(10**6).read()


def test_store_is_rebuilt_only_if_stale_or_damaged(tmp_path, client):
    corpus = make_corpus(tmp_path / "corpus", FILES[:2])
    path = next(corpus.rglob("*.flac"))
    content = path.read_bytes()

    def prepare_with_content(new_content):
        """Rewrite `path` without changing its size or modification time, and return the files that then fail."""
        path.write_bytes(new_content)
        os.utime(path, (0, 0))
        return list(prepare(corpus, tmp_path / "store", recipe=SMALL_RECIPE, client=client)["failed"])

    assert prepare_with_content(bytes(len(content))) == [str(path)]
    assert prepare_with_content(content) == []
    assert prepare(corpus, tmp_path / "store", recipe=SMALL_RECIPE, client=fail_on_connect)["utterances"] == 2

    chunk = tmp_path / "store" / "features" / "c" / "0" / "0"
    chunk_content = chunk.read_bytes()
    chunk.write_bytes(b"\1\2\3\4" + chunk_content[4:])
    prepare(corpus, tmp_path / "store", recipe=SMALL_RECIPE, client=client)
    assert chunk.read_bytes() == chunk_content


def test_manifest_segments_keep_speakers(tmp_path, wide, client):
    save_audio(tmp_path / "talk.wav", wide[:64000], 16000)
    (tmp_path / "t.csv").write_text("path,start,end,speaker\ntalk.wav,0,1.5,ann\ntalk.wav,2,4,bob\ntalk.wav,4,3,cy\n")
    result = prepare(tmp_path / "t.csv", tmp_path / "store", recipe=SMALL_RECIPE, client=client)
    dataset = xarray.open_zarr(tmp_path / "store")
    assert dict(zip(dataset.speaker.values, dataset.length.values, strict=True)) == {"ann": 151, "bob": 201}
    assert list(result["failed"]) == [f"{tmp_path}/t.csv, line 4"]


def test_part_is_reused_unless_damaged(tmp_path):
    recipe = recipes.load_recipe(SMALL_RECIPE)
    (batch,) = analysis.plan_batches(
        corpora.list_recordings(str(make_corpus(tmp_path / "corpus", FILES[:2]))), 1, str(tmp_path)
    )
    index = analysis.analyse_batch(recipe, batch)
    part = Path(batch.part_url)
    content = part.read_bytes()
    part.write_bytes(b"\1\2\3\4" + content[4:])
    assert analysis.analyse_batch(recipe, batch) == index
    assert part.read_bytes() == content
    shutil.rmtree(tmp_path / "corpus")
    assert analysis.analyse_batch(recipe, batch) == index


def test_part_with_access_error_is_retried(tmp_path):
    recipe = recipes.load_recipe(SMALL_RECIPE)
    corpus = make_corpus(tmp_path / "corpus", FILES[:1])
    (batch,) = analysis.plan_batches(corpora.list_recordings(str(corpus)), 1, str(tmp_path))
    unmounted = corpus.rename(tmp_path / "unmounted")
    assert [type(error) for error in analysis.analyse_batch(recipe, batch).build_errors(batch)] == [AudioAccessError]
    unmounted.rename(corpus)
    assert analysis.analyse_batch(recipe, batch).build_errors(batch) == []


def test_store_has_each_augmented_copy(tmp_path, client):
    recipe = recipes.load_recipe(SMALL_RECIPE | {"channel": {"kind": "varied", "copies": 2}})
    corpus = make_corpus(tmp_path / "corpus", FILES[:2])
    narrowband_path = save_audio(corpus / "allison" / "aa.wav", np.zeros(800))
    assert list(prepare(corpus, tmp_path / "store", recipe=recipe, client=client)["left_out"]) == [str(narrowband_path)]
    frames = features.FeatureStore.open(str(tmp_path / "store")).take_sample(10**6).read()
    stored = np.split(frames.features, np.cumsum(frames.lengths)[:-1])
    paths = sorted(corpus.rglob("*.*"))
    expected = [compute_expected_frames(paths[seed % 3], recipe, seed)[0] for seed in (1, 2, 4, 5)]
    assert {values.tobytes() for values in stored} == {values.tobytes() for values in expected}


@given(st.lists(st.integers(1, 30), min_size=1), st.integers(1, 20))
def test_regions_partition_frames_in_order(lengths, region_size):
    utterances = [regions.UtteranceLocation(None, str(index), 7, length) for index, length in enumerate(lengths)]
    frames = []
    for region in regions.plan_regions(utterances, region_size):
        assert region.first_frame == len(frames) and region.first_frame % region_size == 0
        for part_url, first_row, row_count in zip(region.part_urls, region.first_rows, region.row_counts, strict=True):
            frames += [(part_url, row) for row in range(first_row, first_row + row_count)]
    assert frames == [(utterance.part_url, 7 + row) for utterance in utterances for row in range(utterance.length)]


@pytest.mark.parametrize(("file_count", "expected_batch_count"), [(5, 1), (200, 10), (2000, 65), (80_000, 1000)])
def test_batch_count_scales_with_corpus(file_count, expected_batch_count):
    files = [corpora.AudioSource(f"{index}.wav", "", size=80_000) for index in range(file_count)]
    batches = analysis.plan_batches(files, 1, "/parts")
    assert len(batches) == pytest.approx(expected_batch_count, rel=0.05)
    assert all(batch.files == files[batch.first_index : batch.first_index + len(batch.files)] for batch in batches)
