"""Weighted EM against SciPy, scikit-learn and its theoretical properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.mixtures.gaussians import Mixture

VARIANCE_FLOOR = 1e-6


def make_blobs(seed, dimension_count=4, point_count=1500):
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 2, (5, dimension_count))
    return centers[rng.integers(5, size=point_count)] + rng.normal(size=(point_count, dimension_count))


def run_iterations(start, points, weights, iteration_count):
    config = EmConfig(tolerance=0, max_iterations=iteration_count, variance_floor=VARIANCE_FLOOR)
    return em.fit_mixture(start, points, weights, config).mixture


def make_gaussian(variance):
    return Mixture(np.ones(1), np.zeros((1, 1)), np.full((1, 1, 1), variance))


def make_statistics(variance, log_likelihood):
    return em.SufficientStatistics(np.array([[1.0, 0.0, variance]]), log_likelihood, weight=1.0)


@given(st.integers(0, 99), st.integers(1, 9))
def test_log_density_matches_scipy(seed, dimension_count):
    points = make_blobs(seed, dimension_count, 200)
    mixture = em.initialize_mixture(points, 3, seed=seed, variance_floor=0.1)
    scores = [
        np.log(weight) + multivariate_normal(mean, covariance).logpdf(points)
        for weight, mean, covariance in zip(mixture.weights, mixture.means, mixture.covariances, strict=True)
    ]
    np.testing.assert_allclose(mixture.compute_log_density(points), logsumexp(scores, axis=0), atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("component_count", [3, em.MIN_SPARSE_COMPONENTS])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 5e-3)])
def test_unit_weights_match_sklearn(component_count, diagonal, dtype, tolerance):
    points = make_blobs(0, point_count=4000)
    start = em.initialize_mixture(points, component_count, seed=0, variance_floor=VARIANCE_FLOOR, diagonal=diagonal)
    to_sklearn = np.linalg.diagonal if diagonal else np.asarray
    expected = GaussianMixture(
        component_count, covariance_type="diag" if diagonal else "full", tol=0, max_iter=5, reg_covar=VARIANCE_FLOOR,
        weights_init=start.weights, means_init=start.means, precisions_init=to_sklearn(start.precisions),
    ).fit(points)  # fmt: skip
    actual = run_iterations(start, points.astype(dtype), np.ones(len(points)), 5)
    np.testing.assert_allclose(actual.weights, expected.weights_, atol=tolerance)
    np.testing.assert_allclose(actual.means, expected.means_, atol=tolerance)
    np.testing.assert_allclose(to_sklearn(actual.covariances), expected.covariances_, atol=tolerance)


@given(st.integers(0, 99), st.sampled_from([2, em.MIN_SPARSE_COMPONENTS]))
def test_integer_weights_equal_repeated_rows(seed, component_count):
    points = make_blobs(seed)
    weights = np.random.default_rng(seed).integers(4, size=len(points))
    start = em.initialize_mixture(points, component_count, seed=seed, variance_floor=0.1)
    weighted = run_iterations(start, points, weights, 2)
    repeated = run_iterations(start, np.repeat(points, weights, axis=0), None, 2)
    np.testing.assert_allclose(weighted.means, repeated.means, atol=1e-7)
    np.testing.assert_allclose(weighted.covariances, repeated.covariances, atol=1e-7)


@given(st.integers(0, 99))
def test_weighted_likelihood_never_decreases(seed):
    points = make_blobs(seed)
    weights = np.random.default_rng(seed).exponential(size=len(points))
    config = EmConfig(tolerance=0, max_iterations=20, variance_floor=1e-12)
    states = [em.EmState(em.initialize_mixture(points, 6, seed=seed, variance_floor=VARIANCE_FLOOR))]
    while not (state := states[-1]).is_final(config):
        states.append(em.advance_state(state, em.run_e_step(state.mixture.coefficients, points, weights), config))
    assert np.diff([state.log_likelihood for state in states]).min() > -1e-10


@pytest.mark.parametrize("component_count", [2, em.MIN_SPARSE_COMPONENTS])
def test_likelihood_is_weighted(component_count):
    points = make_blobs(0)
    weights = np.random.default_rng(0).exponential(size=len(points))
    mixture = em.initialize_mixture(points, component_count, seed=0, variance_floor=0.1)
    statistics = em.run_e_step(mixture.coefficients, points, weights)
    assert statistics.log_likelihood == pytest.approx(weights @ mixture.compute_log_density(points))


@pytest.mark.parametrize(
    ("previous", "change", "converged"), [(-100, 0.05, True), (-100, 0.2, False), (0, 0.0005, True), (0, 0.002, False)]
)
def test_tolerance_is_relative_above_one_nat(previous, change, converged):
    state = em.EmState(make_gaussian(1.0), log_likelihood=previous)
    state = em.advance_state(state, make_statistics(1, previous + change), EmConfig(tolerance=1e-3))
    assert state.converged == converged


@pytest.mark.parametrize(
    ("variance", "log_likelihood", "expected"),
    [(0.9, -1, 0.85), (0.2, -1, 0.2), (0.9, -3, 0.9)],
    ids=["extrapolates", "avoids collapse", "restarts after a decrease"],
)
def test_momentum(variance, log_likelihood, expected):
    state = em.EmState(make_gaussian(1.0), log_likelihood=-2, m_step_mixture=make_gaussian(1.0), ascent_count=100)
    config = EmConfig(momentum=0.5, variance_floor=1e-9)
    state = em.advance_state(state, make_statistics(variance, log_likelihood), config)
    assert state.mixture.covariances.item() == pytest.approx(expected)


def test_momentum_halves_iterations():
    points = np.random.default_rng(0).gamma(6, size=(2000, 2))
    start = em.initialize_mixture(points, 6, seed=0, variance_floor=VARIANCE_FLOOR)
    plain, accelerated = (
        em.fit_mixture(start, points, None, EmConfig(tolerance=1e-6, momentum=momentum)) for momentum in (0, 0.9)
    )
    assert accelerated.converged
    assert accelerated.iteration < plain.iteration / 2
    assert accelerated.log_likelihood > plain.log_likelihood - 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 2e-3)])
def test_centered_m_step_matches_moments(dtype, tolerance):
    points = make_blobs(0)
    responsibilities = np.random.default_rng(0).random((len(points), 3)) ** 20  # most are negligible
    actual = em.run_centered_m_step(points.astype(dtype), responsibilities.astype(dtype), VARIANCE_FLOOR)
    expected = em.run_m_step(em.compute_moments(points, responsibilities), 4, VARIANCE_FLOOR)
    np.testing.assert_allclose(actual.weights, expected.weights, atol=tolerance)
    np.testing.assert_allclose(actual.means, expected.means, atol=tolerance)
    np.testing.assert_allclose(actual.covariances, expected.covariances, atol=tolerance)
