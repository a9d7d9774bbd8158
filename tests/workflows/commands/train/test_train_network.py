"""Training and adapting a network, on real workers."""

from unittest.mock import patch

import numpy as np
import pytest
import xarray

import highband
from highband.pipeline.errors import HighbandError
from highband.pipeline.metrics import spectral
from highband.pipeline.models.network import estimator
from highband.pipeline.models.network.model import NetworkModel
from highband.pipeline.simulation.channels import simulate_channel
from highband.storage import recipes
from highband.workflows import prepare, train
from highband.workflows.commands.train import context, network
from highband.workflows.commands.train.local_sgd import LocalSgd
from tests.support import SPEECH

pytest.importorskip("jax")

RECIPE = recipes.load_recipe(
    {
        "base": "default",
        "channel.copies": 1,
        "loss.envelope_db": 3,  # so that a few steps improve that score
        "network": {"layers": 1, "width": 16, "memory": 8, "hidden": 16},
        "descent": {"steps": 50, "pieces": 1, "replicas": 2, "rate": 0.02},
        "adversarial": {"width": 8, "segments": 1},
    }
)


@pytest.fixture(scope="module")
def store(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "store"
    prepare(SPEECH / "test", path, recipe=RECIPE, client=client)
    return path


@pytest.fixture(scope="module")
def model(client, store):
    train(store, store.with_name("model"), client=client)
    return store.with_name("model")


def measure_envelope_error(model, wide):
    return spectral.compute_scores(wide, highband.extend(simulate_channel(wide, "phone"), model)[: len(wide)])[
        "envelope_db"
    ]


def measure_weight_change(before, after):
    return np.abs(after.weights["input_matrix"] - before.weights["input_matrix"]).max()


def test_training_reduces_envelope_error(model, wide):
    untrained = NetworkModel(RECIPE, estimator.initialize_weights(RECIPE.network, 0))
    assert measure_envelope_error(highband.load(model), wide) < measure_envelope_error(untrained, wide) - 1
    assert xarray.open_zarr(model).network_output.sel(control="high_level_4000").shape == (17,)


def test_adaptation_starts_from_model_and_keeps_recipe(client, store, model, tmp_path, monkeypatch):
    brief = recipes.apply_changes(RECIPE, {"descent": {"steps": 3, "replicas": 1, "rate": 1e-3}})
    monkeypatch.setattr(network, "ADAPTATION_OPTIMIZER", brief.optimizer)
    train(store, tmp_path / "adapted", start=model, client=client)
    before, after = highband.load(model), highband.load(tmp_path / "adapted")
    assert after.recipe == before.recipe
    assert 0 < measure_weight_change(before, after) < 0.01


def test_continued_training_uses_new_recipe(client, store, model, tmp_path):
    recipe = recipes.apply_changes(RECIPE, {"descent.steps": 3, "descent.rate": 1e-4, "loss.pesq": 9})
    train(store, tmp_path / "continued", start=model, recipe=recipe, seed=1, client=client)
    before, after = highband.load(model), highband.load(tmp_path / "continued")
    assert after.recipe == recipe
    assert 0 < measure_weight_change(before, after) < 1e-3


@pytest.mark.parametrize("recipe", ["default", "bands"])
def test_continued_training_needs_same_network_size(store, model, tmp_path, recipe):
    with pytest.raises(HighbandError, match=r"size: layers 1, width 16, memory 8, hidden 16$"):
        train(store, tmp_path / "continued", start=model, recipe=recipe)


def test_adversarial_weight_changes_model(client, store, tmp_path):
    def train_with_weight(weight):
        changes = {"descent.steps": 6, "adversarial": {"weight": weight, "feature_matching": weight}}
        train(store, tmp_path / str(weight), recipe=recipes.apply_changes(RECIPE, changes), client=client)
        return highband.load(tmp_path / str(weight))

    assert measure_weight_change(train_with_weight(0), train_with_weight(50)) > 1e-3


def test_interrupted_training_resumes_to_same_model(client, store, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "STEPS_PER_ROUND", 2)
    monkeypatch.setattr(context, "CHECKPOINT_INTERVAL_SECONDS", 0)
    options = {"recipe": recipes.apply_changes(RECIPE, {"descent.steps": 6}), "client": client}
    expected = train(store, tmp_path / "uninterrupted", **options)
    build_round_graph = LocalSgd.build_round_graph
    first_steps = []

    def interrupt_third_round(local_sgd, state, steps, *arguments):
        first_steps.append(steps.start)
        if len(first_steps) == 3:
            raise InterruptedError
        return build_round_graph(local_sgd, state, steps, *arguments)

    with patch.object(LocalSgd, "build_round_graph", interrupt_third_round):
        with pytest.raises(InterruptedError):
            train(store, tmp_path / "resumed", **options)
        assert train(store, tmp_path / "resumed", **options)["fingerprint"] == expected["fingerprint"]
    assert first_steps == [0, 2, 4, 4]


def test_bundled_name_is_rejected_as_output(store):
    with pytest.raises(HighbandError, match=r"\./low-distortion"):
        train(store, "low-distortion")


def test_missing_jax_names_extra_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "REQUIRED_MODULES", ("a_missing_module",))
    with pytest.raises(HighbandError, match=r"\[train\]"):
        train(SPEECH / "test", tmp_path / "model", start="default")
    assert not list(tmp_path.iterdir())
