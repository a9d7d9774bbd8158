"""Regression, beam search, fine-tuning and adaptation against naive forms."""

from dataclasses import astuple

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from highband.pipeline.mixtures import em, fine_tuning
from highband.pipeline.mixtures.adaptation import adapt_regression, compute_error_moments
from highband.pipeline.mixtures.beam import BeamRegression
from highband.pipeline.mixtures.config import WARM_UP_STEPS, FineTuningConfig
from highband.pipeline.mixtures.discriminant import fit_discriminants
from highband.pipeline.mixtures.fine_tuning import AdamState, FineTuningParameters
from highband.pipeline.mixtures.regression import Regression


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=(3000, 3))


@pytest.fixture
def y(x):
    return np.sin(x[:, :2]) + np.random.default_rng(1).normal(0, 0.1, (len(x), 2))


def fit_joint(x, y, component_count):
    return em.initialize_mixture(np.hstack([x, y]), component_count, seed=0, variance_floor=1e-9)


def fit_regression(x, y, component_count):
    return Regression.from_mixture(fit_joint(x, y, component_count), x.shape[1])


def test_one_component_is_least_squares(x, y):
    np.testing.assert_allclose(
        fit_regression(x, y, 1).predict(x)[0], LinearRegression().fit(x, y).predict(x), atol=1e-7
    )


def test_estimates_match_equation_3_12(x, y):
    joint = fit_joint(x, y, 5)
    posteriors = joint.get_marginal(range(3)).compute_posteriors(x)
    expected = 0
    for posterior, mean, covariance in zip(posteriors.T, joint.means, joint.covariances, strict=True):
        slopes = np.linalg.solve(covariance[:3, :3], covariance[:3, 3:])
        expected += posterior[:, None] * (mean[3:] + (x - mean[:3]) @ slopes)
    np.testing.assert_allclose(Regression.from_mixture(joint, 3).predict(x)[0], expected, atol=1e-9)


def test_arbitrary_regression_round_trips_through_mixture(x):
    rng = np.random.default_rng(1)
    regression = Regression(rng.normal(size=(4, 10)), rng.normal(size=(4, 2, 4)), rng.random((4, 2)))
    recovered = Regression.from_mixture(regression.to_mixture(), 3)
    np.testing.assert_allclose(recovered.predict(x), regression.predict(x), atol=1e-8)


def test_beam_scores_only_children_of_probable_roots(x, y):
    roots = fit_joint(x[:, :2], y, 3)
    leaves = fit_regression(x, y, 7)
    parents = np.array([0, 0, 0, 1, 2, 2, 2])

    def predict_with_beam(threshold):
        levels = [Regression.from_mixture(roots, 2), leaves]
        return np.array(BeamRegression(levels, [np.zeros(3, int), parents], threshold).predict(x))

    np.testing.assert_allclose(predict_with_beam(1e-300), leaves.predict(x), atol=1e-4)
    labels = roots.get_marginal([0, 1]).compute_posteriors(x[:, :2]).argmax(axis=1)
    for root in range(3):
        children = Regression(*(array[parents == root] for array in astuple(leaves)))
        expected = children.predict(x[labels == root])
        np.testing.assert_allclose(predict_with_beam(1)[:, labels == root], expected, atol=1e-4)


def test_gradients_match_finite_differences(x, y):
    rng = np.random.default_rng(2)
    regression = fit_regression(x, y, 4)
    parameters = FineTuningParameters(rng.normal(0, 0.4, (5, 3)), regression.coefficients, regression.affine_maps)
    batch = (rng.normal(size=(50, 5)), y[:50], np.array([1.0, 2.0]))
    loss, gradients = fine_tuning.compute_loss_and_gradient(parameters, *batch)
    for values, gradient in zip(parameters, gradients, strict=True):
        perturbation = rng.normal(0, 1e-8, values.shape)
        values += perturbation
        perturbed_loss, _ = fine_tuning.compute_loss_and_gradient(parameters, *batch)
        values -= perturbation
        assert perturbed_loss - loss == pytest.approx(np.vdot(gradient, perturbation), rel=1e-4)


def test_weight_decay_without_gradient(x, y):
    start = AdamState.from_regression(np.eye(3), fit_regression(x, y, 2))
    batches = [(np.float32(x), np.float32(y))]
    end, _ = fine_tuning.run_adamw_steps(start, batches, np.array([0.1]), np.zeros(2, np.float32), weight_decay=0.5)
    np.testing.assert_allclose(end.parameters.affine_maps, 0.95 * start.parameters.affine_maps, atol=1e-6)


def test_residual_variance_of_one_component_is_mean_squared_error(x, y):
    sums = fine_tuning.compute_residual_sums(fit_regression(x, y, 1), x, y)
    squared_errors = np.square(LinearRegression().fit(x, y).predict(x) - y)
    np.testing.assert_allclose(fine_tuning.compute_residual_variances(sums)[0], squared_errors.mean(axis=0), atol=1e-3)


def test_learning_rate_warms_up_and_decays_to_zero():
    config = FineTuningConfig(steps_per_round=1000, learning_rate=0.1)
    learning_rates = np.concatenate([config.compute_learning_rates(index, round_count=10) for index in range(10)])
    assert learning_rates[0] == 0
    assert learning_rates.argmax() == pytest.approx(WARM_UP_STEPS, abs=10)
    assert learning_rates[[5000, -1]] == pytest.approx([0.05, 0], abs=1e-4)


def test_first_discriminant_recovers_target_direction(x):
    direction = np.array([0.6, 0, -0.8])
    first = fit_discriminants(x, (x @ direction)[:, None], dimension_count=2, seed=0)[:, 0]
    assert abs(first @ direction) == pytest.approx(1, abs=0.05)
    assert (x @ first).std() == pytest.approx(1, abs=0.01)


def test_adaptation_removes_bias_and_updates_variances(x, y):
    regression = fit_regression(x, y, 5)
    estimates, variances = adapt_regression(regression, compute_error_moments(regression, x, y + 2)).predict(x)
    assert np.abs((estimates - y - 2).mean(axis=0)).max() < 0.05
    assert variances.mean() == pytest.approx(np.square(estimates - y - 2).mean(), rel=0.4)
