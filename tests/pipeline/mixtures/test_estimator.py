"""`WeightedGaussianMixture` against scikit-learn's `GaussianMixture`."""

import doctest
from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.mixture import GaussianMixture

from highband import WeightedGaussianMixture
from highband.pipeline.mixtures import em, estimator

RELATIVE_TOLERANCE = {np.float64: 1e-5, np.float32: 3e-3}


def make_clusters(distance, cluster_count=3, sample_count=1500):
    """Return clusters of unit variance in three dimensions, `distance` apart along the first."""
    samples = np.random.default_rng(0).normal(size=(sample_count, 3))
    samples[:, 0] += distance * (np.arange(sample_count) % cluster_count)
    return samples


def fit_reference(samples, component_count, **parameters):
    """Fit scikit-learn's mixture in float64, because its own float32 is inaccurate on these inputs."""
    return GaussianMixture(component_count, random_state=0, **parameters).fit(samples.astype(np.float64))


def assert_same_fit(actual, expected, samples):
    """Compare parameters in units of each component's standard deviations, and then the predictions."""
    tolerance = RELATIVE_TOLERANCE[samples.dtype.type]
    order = [np.abs(actual.means_[:, 0] - mean).argmin() for mean in expected.means_[:, 0]]
    is_full = expected.covariance_type == "full"
    deviations = np.sqrt(np.linalg.diagonal(expected.covariances_) if is_full else expected.covariances_)
    units = deviations[:, :, None] * deviations[:, None, :] if is_full else deviations**2
    assert actual.converged_
    np.testing.assert_allclose(actual.weights_[order], expected.weights_, atol=tolerance)
    np.testing.assert_allclose((actual.means_[order] - expected.means_) / deviations, 0, atol=tolerance)
    np.testing.assert_allclose((actual.covariances_[order] - expected.covariances_) / units, 0, atol=tolerance)
    exact = samples.astype(np.float64)
    np.testing.assert_allclose(actual.score_samples(samples), expected.score_samples(exact), atol=10 * tolerance)
    np.testing.assert_allclose(actual.predict_proba(samples)[:, order], expected.predict_proba(exact), atol=tolerance)
    np.testing.assert_array_equal(actual.predict(samples), np.take(order, expected.predict(exact)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("distance", "scale", "offset"),
    [
        *((distance, 1, 0) for distance in (20, 100, 1e3, 1e5, 1e7, 1e9)),
        (20, 1, 1e6),
        (1e3, 1, [0, -1e5, 1e6]),
        (20, [1e6, 1, 1e-2], 0),
        (1e4, [1e12, 1e-12, 1e3], 0),
        (1e3, 1e-3, 0),
        (1e3, [1, 1, 0], 5),
    ],
)
def test_defaults_match_sklearn_at_any_scale(distance, scale, offset, dtype):
    samples = (make_clusters(distance) * scale + offset).astype(dtype)
    assert_same_fit(WeightedGaussianMixture(3, random_state=0).fit(samples), fit_reference(samples, 3), samples)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("distance", [20, 1e3, 1e4])
def test_diagonal_matches_sklearn(distance, dtype):
    samples = make_clusters(distance).astype(dtype)
    fitted = WeightedGaussianMixture(3, covariance_type="diag", random_state=0).fit(samples)
    assert_same_fit(fitted, fit_reference(samples, 3, covariance_type="diag"), samples)


def test_sparse_e_step_matches_sklearn():
    count = em.MIN_SPARSE_COMPONENTS
    samples = np.float32(make_clusters(1e3, count, 3200))
    assert_same_fit(WeightedGaussianMixture(count, random_state=0).fit(samples), fit_reference(samples, count), samples)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("distance", [0, 1e4, 1e6])
def test_iterations_match_sklearn_on_overlapping_clusters(distance):
    samples = np.random.default_rng(0).gamma(6, size=(600, 2))
    samples[::2] += distance
    parameters = {"tol": 0, "max_iter": 10}
    fitted = WeightedGaussianMixture(4, momentum=0, random_state=0, **parameters).fit(samples)
    expected = fit_reference(samples, 4, **parameters)
    np.testing.assert_allclose(fitted.means_, expected.means_, rtol=0, atol=1e-4)
    np.testing.assert_allclose(fitted.covariances_, expected.covariances_, atol=1e-4)


@pytest.mark.parametrize("distance", [20, 1e3, 1e8])
def test_integer_weights_match_repeated_samples(distance):
    samples = make_clusters(distance)
    weights = np.random.default_rng(0).integers(4, size=len(samples))
    fitted = WeightedGaussianMixture(3, random_state=0).fit(samples, sample_weight=weights)
    assert_same_fit(fitted, fit_reference(np.repeat(samples, weights, axis=0), 3), samples)


def test_subsampled_initialization_finds_small_distant_cluster():
    samples = make_clusters(1e3, cluster_count=2, sample_count=100_000)
    samples[1:9, 0] += 1e6
    assert_same_fit(WeightedGaussianMixture(3, random_state=0).fit(samples), fit_reference(samples, 3), samples)


@pytest.mark.parametrize("seed", range(6))
def test_collinear_features_score_as_in_scipy(seed):
    rng = np.random.default_rng(seed)
    clusters = rng.normal(size=(600, 3, 3)) + 10 * rng.normal(size=(3, 3))
    samples = clusters.reshape(-1, 3) @ rng.normal(size=(3, 5))
    actual = WeightedGaussianMixture(3, random_state=0).fit(samples)
    components = zip(actual.weights_, actual.means_, np.linalg.cholesky(actual.covariances_), strict=True)
    scores = [
        np.log(weight) + stats.multivariate_normal(mean, stats.Covariance.from_cholesky(factor)).logpdf(samples)
        for weight, mean, factor in components
    ]
    np.testing.assert_allclose(actual.score_samples(samples), np.logaddexp.reduce(scores), atol=1e-5)


def test_collinear_features_of_large_scale_fit():
    samples = 1e8 * make_clusters(20)[:, [0, 1, 1]]
    labels = WeightedGaussianMixture(3, random_state=0).fit(samples).predict(samples)
    np.testing.assert_array_equal(labels, np.resize(labels[:3], len(samples)))
    assert set(labels) == {0, 1, 2}


@pytest.mark.parametrize("outlier_count", [0, 3])
def test_float32_samples_stay_float32_except_near_narrow_components(outlier_count):
    samples = make_clusters(20)
    samples[:outlier_count, 0] += 200
    samples = np.float32(samples * [100, 1, 0.1] + 100)
    component_count = 3 + bool(outlier_count)
    with patch.object(em, "run_e_step", wraps=em.run_e_step) as run_e_step:
        fitted = WeightedGaussianMixture(component_count, random_state=0).fit(samples)
    float32_counts = [len(call.args[1]) for call in run_e_step.call_args_list if call.args[1].dtype == np.float32]
    assert float32_counts == [len(samples) - outlier_count] * fitted.n_iter_
    assert_same_fit(fitted, fit_reference(samples, component_count), samples)


def test_score_is_weighted():
    samples = make_clusters(3)
    fitted = WeightedGaussianMixture(1).fit(samples)
    assert fitted.score(samples[:2], sample_weight=[2, 1]) == pytest.approx(fitted.score(samples[[0, 0, 1]]))


def test_default_momentum_halves_iterations():
    samples = np.random.default_rng(0).gamma(6, size=(2000, 2))
    accelerated = WeightedGaussianMixture(6, tol=1e-6, random_state=0).fit(samples)
    plain = clone(accelerated).set_params(momentum=0).fit(samples)
    assert accelerated.n_iter_ < plain.n_iter_ / 2
    assert accelerated.score(samples) > plain.score(samples) - 1e-3


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_invalid_weights_raise(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        WeightedGaussianMixture().fit([[0.0], [1], [2]], sample_weight=weights)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 4),
        ("covariance_type", "tied"),
        ("tol", -1),
        ("reg_covar", -1),
        ("max_iter", 0),
        ("momentum", 1),
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, got {value!r}"):
        WeightedGaussianMixture(**{name: value}).fit([[0.0], [1], [2]])


def test_singular_covariance_names_reg_covar():
    with pytest.raises(ValueError, match="singular with reg_covar=0"):
        WeightedGaussianMixture(2, reg_covar=0).fit([[0.0], [1], [50]])


def test_docstring_example():
    assert doctest.testmod(estimator) == (0, 3)
