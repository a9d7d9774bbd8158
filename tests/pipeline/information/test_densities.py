import numpy as np
import pytest

from highband.pipeline.information import densities
from highband.pipeline.mixtures.config import EmConfig

FIT_ARGUMENTS = {"component_count": 4, "em_config": EmConfig(tolerance=1e-3), "seed": 0}
CORRELATION = 0.8
EXPECTED_INFORMATION_BITS = -np.log2(1 - CORRELATION**2)


def generate_correlated_pairs(seed):
    """Return two columns of X with variance 1, then two of Y with variance 9."""
    x, noise = np.random.default_rng(seed).normal(size=(2, 20_000, 2))
    return np.hstack([x, 3 * (CORRELATION * x + np.sqrt(1 - CORRELATION**2) * noise)])


TRAIN = generate_correlated_pairs(0)
TEST = generate_correlated_pairs(1)


def test_gaussian_estimates_match_closed_form():
    information = densities.estimate_mutual_information(TRAIN, TEST, 2, **FIT_ARGUMENTS)
    entropy = densities.estimate_differential_entropy(TRAIN[:, 2:], TEST[:, 2:], **FIT_ARGUMENTS)
    assert information == pytest.approx(EXPECTED_INFORMATION_BITS, abs=0.04)
    assert entropy == pytest.approx(np.log2(2 * np.pi * np.e * 9), abs=0.04)
    assert densities.compute_rms_error_bound(entropy - information, 2) == pytest.approx(np.sqrt(2) * 3 * 0.6, rel=0.02)


def test_independent_vectors_have_zero_information():
    train, test = (np.hstack([pairs[:, :2], pairs[::-1, 2:]]) for pairs in (TRAIN, TEST))
    assert densities.estimate_mutual_information(train, test, 2, **FIT_ARGUMENTS) == pytest.approx(0, abs=0.01)


def test_marginalized_columns_add_no_information():
    """The appended column is a noisy copy of X's first."""
    rng = np.random.default_rng(2)
    train, test = (np.column_stack([pairs, pairs[:, 0] + rng.normal(0, 0.1, len(pairs))]) for pairs in (TRAIN, TEST))
    information = densities.estimate_mutual_information(train, test, 2, **FIT_ARGUMENTS, marginalized_dim=1)
    assert information == pytest.approx(EXPECTED_INFORMATION_BITS, abs=0.04)
    assert densities.estimate_mutual_information(train, test, 2, **FIT_ARGUMENTS) > information + 2
