import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

from highband.pipeline.dsp import lpc


def make_stable_model(seed, order):
    """Return the autocorrelation of random noise, and the LP coefficients that SciPy solves for it."""
    samples = np.random.default_rng(seed).normal(size=24)
    autocorrelation = np.correlate(samples, samples, "full")[23 : 24 + order]
    return autocorrelation, np.r_[1, -linalg.solve_toeplitz(autocorrelation[:-1], autocorrelation[1:])]


@given(st.integers(0, 999), st.integers(1, 19))
def test_levinson_durbin_matches_scipy(seed, order):
    autocorrelation, expected = make_stable_model(seed, order)
    np.testing.assert_allclose(lpc.solve_levinson_durbin(autocorrelation[None])[0], expected, atol=1e-6)


@given(st.integers(0, 999), st.integers(1, 19))
def test_lsf_match_polynomial_roots_and_round_trip(seed, order):
    _, coefficients = make_stable_model(seed, order)
    padded = np.r_[coefficients, 0]
    angles = np.sort(np.angle(np.r_[np.roots(padded + padded[::-1]), np.roots(padded - padded[::-1])]))
    lsf = lpc.convert_to_lsf(coefficients[None])
    np.testing.assert_allclose(lsf[0], angles[(angles > 1e-6) & (angles < np.pi - 1e-6)], atol=1e-5)
    np.testing.assert_allclose(lpc.convert_from_lsf(lsf)[0], coefficients, atol=1e-4)


@given(st.lists(st.floats(-1, 5), min_size=2, max_size=6))
def test_invalid_lsf_give_stable_filter(lsf):
    assert np.abs(np.roots(lpc.convert_from_lsf(np.array([lsf]))[0])).max() < 1 + 1e-6


def test_fit_recovers_known_model():
    _, expected = make_stable_model(0, 6)
    power = np.abs(signal.freqz(1, expected, lpc.BIN_ANGLES)[1][None]) ** 2
    coefficients = lpc.fit_coefficients(power, 6)
    np.testing.assert_allclose(coefficients[0], expected, atol=1e-5)
    np.testing.assert_allclose(lpc.compute_envelope(coefficients, power @ lpc.BIN_WEIGHTS), power, rtol=1e-4)
