import numpy as np
import pytest

from highband.pipeline.metrics import perceptual

MOS_MARKS = [
    pytest.mark.interop,
    pytest.mark.skipif(not perceptual.SCORES["mos"].is_installed, reason="needs distillmos, from the group interop"),
]
pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MOS_MARKS if name == "mos" else ()) for name in perceptual.SCORES]
)


def test_noise_lowers_score(name, wide):
    compute_score = perceptual.SCORES[name]
    speech = wide[:48000]
    noisy = speech + np.random.default_rng(0).normal(0, 0.05, len(speech))
    assert compute_score(speech, noisy) < compute_score(speech, speech)


def test_silent_estimate_gets_minimum_score(name, wide):
    assert perceptual.SCORES[name](wide[:48000], np.zeros(48000)) == (0 if "stoi" in name else 1)


def test_silent_or_short_reference_gives_nan(name, wide):
    assert np.isnan(perceptual.SCORES[name](np.zeros(48000), wide[:48000]))
    assert np.isnan(perceptual.SCORES[name](wide[:99], wide[:99]))
