"""Fixtures that all tests share. Each imports what it needs, so that a single test starts quickly."""

import numpy as np
import pytest
import soundfile
from hypothesis import settings

import highband
from highband import workflows
from tests.support import SPEECH

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A local cluster of two worker processes, which all tests share."""
    file = tmp_path_factory.mktemp("cluster") / "cluster.yaml"
    file.write_text("arguments: {n_workers: 2, dashboard_address: 0}")
    with workflows.connect(file) as connected:
        yield connected


@pytest.fixture(scope="session")
def wide():
    """Four voices, one after another."""
    return np.concatenate(
        [soundfile.read(path, dtype="float32")[0] for path in sorted((SPEECH / "test").iterdir())[::2]]
    )


@pytest.fixture(scope="session")
def narrow(wide):
    from highband.pipeline.simulation.channels import simulate_channel

    return simulate_channel(wide, "phone")


@pytest.fixture(scope="session")
def default():
    return highband.load()


@pytest.fixture(scope="session")
def trained(client, tmp_path_factory):
    """The path of a small model of any built-in recipe."""
    from highband.storage import recipes

    directory = tmp_path_factory.mktemp("models")

    def train_once(name):
        recipe = recipes.load_recipe(name)
        changes = {"mixture.components": min(recipe.mixture.components, 4), "mixture.tolerance": 1e-2}
        changes |= {"memory.children": 2, "memory.levels": 2} if name == "tree" else {}
        changes |= {"channel.copies": 2, "refinement.steps": 200, "refinement.passes": 10} if name == "bands" else {}
        if not (directory / name).exists():
            workflows.train(
                SPEECH / "train",
                directory / name,
                recipe=recipes.apply_changes(recipe, changes),
                cache=directory / "cache",
                client=client,
            )
        return directory / name

    return train_once
