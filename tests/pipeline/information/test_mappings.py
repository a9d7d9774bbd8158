import numpy as np

from highband.pipeline.information import mappings


def test_only_locally_linear_mappings_fit_a_line():
    x, _ = mappings.generate_problem(2000, seed=0)
    y = 2 * x + 1
    errors = {
        name: np.square(mapping.predict(x) - y).mean() for name, mapping in mappings.fit_mappings(x, y, 0).items()
    }
    assert max(errors["linear"], errors["piecewise linear"], errors["full mixture"]) < 1e-4
    assert 0.1 < errors["interpolated codebook"] < errors["codebook"]
    assert errors["diagonal mixture"] > 0.1
