import numpy as np
import pytest
from scipy.cluster.vq import vq
from sklearn.cluster import KMeans

from highband.pipeline.information import densities, entropy, quantization


def test_entropy_matches_high_rate_theory():
    points = np.random.default_rng(0).random((100_000, 2))

    def compute_rms_error(codebook):
        return np.sqrt(np.square(points - codebook.codewords[codebook.labels]).sum(axis=1).mean())

    curve = entropy.compute_rate_distortion_curve(points, compute_rms_error, 0.02, seed=0)
    expected_bits = np.log2(2 * 0.0802 / 0.02**2)  # a hexagonal cell of area A has a squared error of 2 * 0.0802 A
    assert entropy.estimate_entropy(curve, 0.02) == (pytest.approx(expected_bits, abs=0.1), "measured")
    assert entropy.estimate_entropy(curve, 0.005) == (pytest.approx(expected_bits + 4, abs=0.15), "extrapolated")
    assert entropy.estimate_entropy(curve, 1e-5) == (None, "too little speech")
    assert densities.compute_scalar_quantizer_entropy(0, 2, 0.02) == pytest.approx(expected_bits, abs=0.1)


def test_codebook_error_matches_kmeans():
    points = np.random.default_rng(0).normal(size=(20_000, 7)).astype(np.float32)
    codewords, labels = quantization.train_codebook(points, 256, seed=0)
    squared_error = np.square(points - codewords[labels]).sum()
    assert squared_error < 1.005 * np.square(vq(points, codewords)[1]).sum()
    assert squared_error < 1.02 * KMeans(256, random_state=0, max_iter=30).fit(points).inertia_
