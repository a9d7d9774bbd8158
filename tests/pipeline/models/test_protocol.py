"""Every kind of model through the `Model` protocol."""

import numpy as np
import pytest

from highband.pipeline.errors import HighbandError
from highband.pipeline.models import get_model_class
from highband.pipeline.models.base import Model
from highband.pipeline.models.gmm.model import require_gmm
from tests.pipeline.small_models import build_small_model

RECIPES = {"lsf": "lsf", "bands": "bands", "tree": {"memory": {"kind": "tree", "levels": 2}}}


@pytest.fixture(scope="module", params=["network", *RECIPES])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, default, wide, narrow):
    return default if kind == "network" else build_small_model(RECIPES[kind], wide, narrow)


def test_array_round_trip_preserves_audio(model, narrow):
    rebuilt = get_model_class(model.recipe).from_arrays(model.recipe, model.to_arrays(), model.to_attributes())
    assert isinstance(rebuilt, Model)
    assert rebuilt.about == model.about
    channels = np.float32([narrow[:4000], narrow[4000:8000]])
    expected = model.create_processor(1.0, 2)(channels, True)
    assert expected.shape == (2, 8000)
    np.testing.assert_array_equal(rebuilt.create_processor(1.0, 2)(channels, True), expected)


def test_truncate_drops_deeper_levels(model):
    expected = [row for row in model.describe()["levels"] if row["level"] <= 1]
    assert model.truncate(1).describe()["levels"] == expected


def test_only_dual_mode_estimates_envelopes(kind, model, narrow):
    assert (model.estimate_envelopes(narrow[:4000]) is None) == (kind in ("network", "bands"))


def test_require_gmm_rejects_network(default):
    with pytest.raises(HighbandError, match="default: has no mixtures"):
        require_gmm(default, "default")
