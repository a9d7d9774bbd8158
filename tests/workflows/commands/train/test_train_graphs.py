"""The graphs of mixture training on a small synthetic store, both without a cluster and on real workers."""

import asyncio
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import dask
import msgspec
import numpy as np
import pytest

import highband
from highband.pipeline.memory import Frames
from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.storage import recipes
from highband.storage.datasets import features
from highband.storage.outputs import locks
from highband.workflows import train
from highband.workflows.commands.train import adaptation, context, first_level, gmm, shuffle, tree
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.commands.train.tree_files import TreeFiles
from highband.workflows.execution import build_task, open_job
from tests import table_5_5
from tests.workflows.in_thread import SimulatedCrash, open_in_thread_job

UTTERANCE_COUNT = 24
UTTERANCE_FRAMES = 100
RECIPE = recipes.load_recipe(
    {
        "front_end": {"narrow": 2, "high": 3},
        "memory": {"kind": "tree", "step": 2, "children": 3, "fuzziness": 2, "min_flatness": 0.8, "min_rows": 380},
        "mixture": {"components": 5, "tolerance": 0, "max_iterations": 5, "variance_floor": 1e-3, "momentum": 0.9},
    }
)
TREE_CONFIG = RECIPE.memory.get_tree_config("shape")
ONE_GAUSSIAN = {"components": 1, "max_iterations": 1}


def compute_graph(graph):
    return graph.compute(scheduler="synchronous")


def forbid_compute():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("a graph builder computed"))


def count_tasks(name, graph):
    return sum(name in str(key) for key in graph.dask)


def standardize_to_float16(values):
    return np.float64(np.float16((values - values.mean(axis=0)) / values.std(axis=0)))


class SyntheticSpeech:
    """A store, and the x and y of its shape head as the transcription of Table 5.5 takes them."""

    def __init__(self, directory):
        column_counts = len(RECIPE.front_end.feature_columns), len(RECIPE.front_end.target_columns)
        x, targets, self.positions = table_5_5.make_sequences(UTTERANCE_COUNT, UTTERANCE_FRAMES, *column_counts)
        lengths = np.full(UTTERANCE_COUNT, UTTERANCE_FRAMES)
        self.frames = Frames(np.float32(3 * x + 5), np.float32(2 * targets - 1), lengths)
        utterances = [
            features.Utterance(f"{index}.wav", UTTERANCE_FRAMES, "", "train") for index in range(len(lengths))
        ]
        metadata = features.StoreMetadata(RECIPE, "synthetic", UTTERANCE_COUNT, 0.01, {}, {})
        url = str(directory / "store")
        with (
            locks.lock_output(url) as work_directory,
            features.create_store(url, work_directory, utterances, metadata) as staging,
        ):
            features.write_frames(staging, 0, {"features": self.frames.features, "targets": self.frames.targets})
        self.store = features.FeatureStore.open(url)
        self.transform = FeatureTransform.from_frames(RECIPE, [self.frames], stride=1, seed=0)
        self.x = standardize_to_float16(x)
        self.y = standardize_to_float16(targets)[:, 1:3]
        self.roots = em.initialize_mixture(np.hstack([self.x, self.y]), 5, seed=0, variance_floor=1e-3)
        self.y_mixture = em.initialize_mixture(self.y, 3, seed=0, variance_floor=1e-3)

    def create_context(self, job, directory, changes=None, seed=0, held_out=None):
        recipe = recipes.apply_changes(RECIPE, changes or {})
        return context.TrainingContext(job, self.store, recipe, seed, str(directory), str(directory), held_out)

    def build_shuffle_graph(self, files, config=TREE_CONFIG):
        partitions = context.partition_store(self.store, partition_frames=700)
        return shuffle.build_shuffle_graph(self.transform, "shape", config, self.roots, partitions, files, 0)[0]

    def train_tree(self, job, directory):
        training = self.create_context(job, directory)
        trainer = tree.TreeTrainer(training, self.transform, "shape", TREE_CONFIG, self.roots, self.y_mixture)
        return job.run(trainer.train_levels())

    def fit_roots(self, job, directory, changes=None, seed=0):
        training = self.create_context(job, directory, changes, seed)
        return job.run(first_level.fit_joint_mixture(training, self.transform, "shape"))


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return SyntheticSpeech(tmp_path_factory.mktemp("synthetic"))


@pytest.fixture(scope="module")
def expected_levels(speech):
    data = speech.x, speech.y, speech.positions
    levels = table_5_5.iter_levels(*data, speech.roots, speech.y_mixture, TREE_CONFIG, RECIPE.mixture)
    components, outcomes = zip(*levels, strict=True)
    assert set().union(*outcomes) == {"split", "peaked", "small"}, outcomes
    return components


@pytest.fixture
def job():
    with open_in_thread_job() as job:
        yield job


@pytest.fixture
def small_tasks(monkeypatch):
    """Several partitions, gathers and groups of states, as with a large corpus."""
    monkeypatch.setattr(context, "PARTITION_FRAMES", 700)
    monkeypatch.setattr(shuffle, "ROWS_PER_GATHER", 2000)
    monkeypatch.setattr(tree, "ROWS_PER_TASK", 12_000)
    monkeypatch.setattr(tree, "MIN_STATES_PER_TASK", 2)


@contextmanager
def open_crashing_job(module, builder_name, call_number):
    """Yield a job whose client crashes at the `call_number`th call of a graph builder."""
    call_numbers = count(1)
    build_graph = getattr(module, builder_name)

    def build_or_crash(*arguments):
        if next(call_numbers) == call_number:
            raise SimulatedCrash
        return build_graph(*arguments)

    with patch.object(module, builder_name, build_or_crash), pytest.raises(SimulatedCrash), open_in_thread_job() as job:
        yield job


@pytest.mark.parametrize("partition_count", [1, 20])
def test_iteration_graph_matches_em_in_memory(speech, partition_count):
    points = np.float32(np.hstack([speech.x, speech.y]))
    with forbid_compute():
        partitions = [build_task("load", np.asarray, rows) for rows in np.array_split(points, partition_count)]
        graph = first_level.build_iteration_graph("EM", em.EmState(speech.roots), partitions, RECIPE.mixture, 2)
    assert count_tasks("EM expectation", graph) == partition_count
    state = compute_graph(graph)
    expected = em.fit_mixture(speech.roots, points, None, em.EmConfig(max_iterations=1, variance_floor=1e-3))
    table_5_5.assert_same_mixture(state.mixture, table_5_5.list_components(expected.mixture), 1e-5)
    assert state.log_likelihood == pytest.approx(speech.roots.compute_log_density(points).mean())
    assert state.iteration == 1


def test_level_graph_is_lazy_and_fans_out(speech, expected_levels, small_tasks, tmp_path):
    files = TreeFiles(str(tmp_path))
    with forbid_compute():
        graph = speech.build_shuffle_graph(files)
    assert not list(tmp_path.iterdir())
    result = compute_graph(graph)
    for index, components in enumerate(expected_levels, 1):
        with forbid_compute():
            graph, _ = tree.build_level_graph(
                "shape", index, result, speech.y_mixture, TREE_CONFIG, RECIPE.mixture, files
            )
        assert count_tasks(f"shape level {index} split", graph) >= len(speech.roots)
        assert count_tasks(f"shape level {index} consolidate", graph) == 1
        result = compute_graph(graph)
        table_5_5.assert_same_mixture(result.level.mixture, components, 1e-3)


def test_distributed_tree_matches_table_5_5(speech, expected_levels, small_tasks, client, tmp_path):
    with open_job("tree", client) as job:
        _, *levels = speech.train_tree(job, tmp_path)
    for level, components in zip(levels, expected_levels, strict=True):
        table_5_5.assert_same_mixture(level.mixture, components, 1e-3)


def test_subsampled_root_keeps_total_weight(speech, tmp_path):
    def read_root_states(max_rows):
        files = TreeFiles(str(tmp_path / str(max_rows)))
        config = msgspec.structs.replace(TREE_CONFIG, max_root_rows=max_rows)
        addresses = compute_graph(speech.build_shuffle_graph(files, config)).states
        assert all(len(files.read_root_partition(address.root, 1).x) == address.row_count for address in addresses)
        return list(files.read_states(1, addresses))

    for full, sample in zip(read_root_states(10_000), read_root_states(400), strict=True):
        assert len(full.rows) > 500
        assert 390 < len(sample.rows) <= 400
        assert sample.weights.sum() == pytest.approx(full.weights.sum(), rel=0.15)


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_tree_resumes_unless_scratch_is_corrupt(speech, expected_levels, job, tmp_path, is_corrupt):
    with open_crashing_job(tree, "build_level_graph", call_number=2) as crashing_job:
        speech.train_tree(crashing_job, tmp_path)
    if is_corrupt:
        (tmp_path / "shape" / "roots" / "2.npz").unlink()
    levels = speech.train_tree(job, tmp_path)
    assert ("shape level 1" in job.state.stages) == is_corrupt
    table_5_5.assert_same_mixture(levels[-1].mixture, expected_levels[-1], 1e-3)


def test_em_resumes_to_same_mixture(speech, job, tmp_path, monkeypatch):
    monkeypatch.setattr(context, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with open_crashing_job(first_level, "build_iteration_graph", call_number=4) as crashing_job:
        speech.fit_roots(crashing_job, tmp_path / "resumed")
    resumed = speech.fit_roots(job, tmp_path / "resumed")
    assert job.state.stages["shape EM"].resumed_at == 3
    np.testing.assert_array_equal(resumed.covariances, speech.fit_roots(job, tmp_path / "uninterrupted").covariances)


def test_em_cache_is_keyed_by_settings_and_seed(speech, job, tmp_path):
    covariances = speech.fit_roots(job, tmp_path).covariances
    speech.fit_roots(job, tmp_path, {"memory.children": 2})
    assert len(list(tmp_path.iterdir())) == 1
    assert not np.allclose(speech.fit_roots(job, tmp_path, {"mixture.variance_floor": 0.5}).covariances, covariances)
    assert not np.allclose(speech.fit_roots(job, tmp_path, seed=1).covariances, covariances)


def test_em_uses_only_max_frames(speech, job, tmp_path):
    gaussian = speech.fit_roots(job, tmp_path, {"mixture": ONE_GAUSSIAN | {"max_frames": 300}})
    np.testing.assert_allclose(gaussian.means[0], np.hstack([speech.x, speech.y])[:300].mean(axis=0), atol=1e-3)


def test_codebook_estimates_mean_of_nearest_codeword(speech, job, tmp_path):
    codebook = speech.fit_roots(job, tmp_path, {"mixture.covariance": "codebook"})
    nearest = np.linalg.norm(speech.x[:, None] - codebook.means[:, :2], axis=2).argmin(axis=1)
    estimates, _ = Regression.from_mixture(codebook, 2).predict(speech.x)
    assert np.median(np.abs(estimates - codebook.means[nearest, 2:])) < 1e-6


def test_target_mixture_is_standardized_with_full_covariances(speech, job, tmp_path):
    training = speech.create_context(job, tmp_path, {"mixture.covariance": "diagonal"})
    gaussian = job.run(first_level.fit_target_mixture(training, speech.transform, "shape", component_count=1))
    assert not gaussian.diagonal
    np.testing.assert_allclose(gaussian.means[0], 0, atol=1e-3)
    np.testing.assert_allclose(gaussian.covariances[0], np.cov(speech.y.T), atol=3e-3)


def test_level_error_uses_held_out_speech(speech, job, tmp_path):
    changes = {"memory.levels": 1, "mixture": ONE_GAUSSIAN}
    training = speech.create_context(job, tmp_path, changes, held_out=replace(speech.store, url="held-out"))
    with patch.object(tree, "_compute_error", return_value=0.0) as compute_error:
        job.run(gmm.train_gmm(training))
    assert {call.args[-1].url for call in compute_error.call_args_list} == {"held-out"}


@pytest.mark.parametrize("is_tree", [False, True])
def test_unused_held_out_speech_is_reported(speech, tmp_path, capsys, is_tree):
    recipe = recipes.apply_changes(
        RECIPE, {"memory": {"levels": 1} if is_tree else {"kind": "none"}, "mixture": ONE_GAUSSIAN}
    )
    options = TrainOptions(source=speech.store.url, model=tmp_path / "model", recipe=recipe, held_out=speech.store.url)
    with open_in_thread_job() as job:
        job.run(run_train(job, options))
    assert (f"{speech.store.url} is not used" in capsys.readouterr().err) != is_tree


def test_copies_of_recording_count_once_in_adaptation(speech):
    model = GmmModel(speech.transform, {"shape": [Level.from_roots(speech.roots)]})
    shifted = replace(speech.frames, targets=speech.frames.targets + 1)

    def estimate_after_adaptation(copy_count):
        partitions = [SimpleNamespace(read=lambda: shifted)] * copy_count
        (graph,) = adaptation.build_adaptation_graph(model, partitions, copy_count)["shape"]
        return replace(model, heads={"shape": [compute_graph(graph)]}).estimate_frames(shifted)

    np.testing.assert_allclose(estimate_after_adaptation(3), estimate_after_adaptation(1), atol=1e-3)


def test_model_is_independent_of_worker_count(speech, small_tasks, job, client, tmp_path):
    heads = {"gain": {"children": 2, "max_components": 4}, "shape": {"max_components": 5}}
    memory = {"min_flatness": 0, "min_rows": 0, "heads": heads}
    recipe = recipes.apply_changes(RECIPE, {"memory": memory, "mixture": {"components": 2, "max_iterations": 2}})
    one = job.run(run_train(job, TrainOptions(source=speech.store.url, model=tmp_path / "one", recipe=recipe)))
    two = train(speech.store.url, tmp_path / "two", recipe=recipe, client=client)
    assert one["fingerprint"] == two["fingerprint"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]

    model = highband.load(tmp_path / "two")
    assert [len(level.mixture) for level in model.heads["gain"]] == [2, 4, 8]
    assert [len(level.mixture) for level in model.heads["shape"]] == [2, 6]
    assert len(model.heads["gain"][2].flatness) == 4


@pytest.mark.parametrize("memory", [{}, {"heads": {"gain": {"max_components": 10}}}])
def test_oversized_tree_is_rejected_before_any_work(tmp_path, memory):
    oversized = {"kind": "tree", "levels": 8, "children": 64, "max_components": 10**9}
    with pytest.raises(highband.HighbandError, match=r"could hold .* Gaussians.*lower memory.max_components"):
        train(tmp_path, tmp_path / "model", recipe={"memory": oversized | memory}, client=pytest.fail)
    assert not list(tmp_path.iterdir())


def test_heads_train_concurrently(speech, job, tmp_path):
    barrier = asyncio.Barrier(2)

    async def wait_for_other_head(*arguments):
        await asyncio.wait_for(barrier.wait(), timeout=60)
        return speech.roots

    with patch.object(gmm, "fit_joint_mixture", wait_for_other_head):
        model = job.run(gmm.train_gmm(speech.create_context(job, tmp_path, {"memory.kind": "none"})))
    assert list(model.heads) == list(RECIPE.front_end.heads)
