import numpy as np
import pytest

from highband.pipeline.metrics import distortions

FLAT_SPECTRUM = np.ones((1, 81))


def test_distortions_of_constant_gain(wide):
    reference = distortions.compute_lp_envelopes(wide)
    expected = {"lsd_mrs": 7.071, "lsd_rms": 7.071, "cosh": ((10 + 0.1) / 2 - 1) / 2, "itakura": 0}
    assert distortions.compute_mean_distortions(reference, reference * 10) == pytest.approx(expected, abs=1e-3)


def test_itakura_is_log_ratio_of_prediction_errors():
    one_pole_spectrum = 1 / np.abs(1 - 0.5 * np.exp(-1j * np.linspace(0, np.pi, 81)))[None] ** 2
    expected = (np.log(1.25) - np.log(0.75)) / 2
    assert distortions.compute_itakura(FLAT_SPECTRUM, one_pole_spectrum)[0] == pytest.approx(expected)


def test_max_hz_limits_the_band():
    boosted_above_7_khz = np.where(np.linspace(4000, 8000, 81) > 7000, 10.0, 1.0)[None]
    assert distortions.compute_lsd(FLAT_SPECTRUM, boosted_above_7_khz, max_hz=7000) == 0
    assert distortions.compute_lsd(FLAT_SPECTRUM, 10 * FLAT_SPECTRUM, max_hz=7000) == pytest.approx(10 * np.sqrt(3 / 8))
