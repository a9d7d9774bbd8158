"""Six regression methods, compared on the synthetic one-dimensional problem of section 2.3.3.5."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy import stats

from highband.pipeline.information import quantization
from highband.pipeline.mixtures import em
from highband.pipeline.mixtures.config import EmConfig
from highband.pipeline.mixtures.regression import Regression
from highband.pipeline.typing import Array

CLASS_COUNT = 4  # components in the distribution of x, and the size of every codebook and mixture
BASIS_FUNCTION_COUNT = 100  # Gaussians whose weighted sum is the true mapping
OUTPUT_SCALE = 100
INTERPOLATED_CODEWORD_COUNT = 3

type ScalarFunction = Callable[[Array], Array]  # maps (point,) x to (point,) y


class FittedMapping(NamedTuple):
    """A fitted estimator of y from x, and its parameter count as in Table 2.1."""

    predict: ScalarFunction
    parameter_count: int


def generate_problem(point_count: int, seed: int) -> tuple[Array, ScalarFunction]:
    """Return `point_count` random samples of x, and a random true mapping from x to y (Eqs. 2.17-2.20)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(rng.choice(rng.uniform(1, 9, CLASS_COUNT), point_count))
    weights = np.abs(rng.normal(5, 1, BASIS_FUNCTION_COUNT))
    basis = stats.norm(loc=rng.uniform(0, 10, len(weights)), scale=rng.uniform(1 / 4, 1 / 2, len(weights)))
    return x, lambda x: OUTPUT_SCALE * basis.pdf(x[:, None]) @ weights / weights.sum()


def fit_mappings(x: Array, y: Array, seed: int) -> dict[str, FittedMapping]:
    """Fit each method of Figure 2.8 to the ``(point,)`` arrays `x` and `y`, and return the results by name."""
    codebook = quantization.train_codebook(x[:, None], CLASS_COUNT, seed)
    x_codewords = codebook.codewords[:, 0]
    cell_masks = [codebook.labels == cell for cell in range(CLASS_COUNT)]
    y_codewords = np.array([y[mask].mean() for mask in cell_masks])  # the shadow codebook
    slopes, intercepts = np.transpose([np.polyfit(x[mask], y[mask], 1) for mask in cell_masks])

    def find_cells(x: Array) -> Array:
        return np.abs(x[:, None] - x_codewords).argmin(axis=1)

    def interpolate_codewords(x: Array) -> Array:
        """Weight the nearest codewords by their inverse squared distances from `x` (Eq. 2.21)."""
        distances = np.abs(x[:, None] - x_codewords)
        nearest = distances.argsort(axis=1)[:, :INTERPOLATED_CODEWORD_COUNT]
        weights = np.maximum(np.take_along_axis(distances, nearest, axis=1), 1e-12) ** -2
        is_in_range = (x_codewords.min() <= x) & (x <= x_codewords.max())
        interpolated = np.average(y_codewords[nearest], axis=1, weights=weights)
        return np.where(is_in_range, interpolated, y_codewords[find_cells(x)])

    def predict_piecewise_linear(x: Array) -> Array:
        cells = find_cells(x)
        return slopes[cells] * x + intercepts[cells]

    return {
        "linear": FittedMapping(np.poly1d(np.polyfit(x, y, 1)), 2),
        "codebook": FittedMapping(lambda x: y_codewords[find_cells(x)], 2 * CLASS_COUNT),
        "piecewise linear": FittedMapping(predict_piecewise_linear, 3 * CLASS_COUNT),
        "interpolated codebook": FittedMapping(interpolate_codewords, 2 * CLASS_COUNT + 1),
        "diagonal mixture": FittedMapping(_fit_mixture_regression(x, y, seed, diagonal=True), 3 * CLASS_COUNT),
        "full mixture": FittedMapping(_fit_mixture_regression(x, y, seed, diagonal=False), 5 * CLASS_COUNT),
    }


def _fit_mixture_regression(x: Array, y: Array, seed: int, *, diagonal: bool) -> ScalarFunction:
    points = np.column_stack([x, y])
    config = EmConfig()
    mixture = em.initialize_mixture(
        points, CLASS_COUNT, seed=seed, variance_floor=config.variance_floor, diagonal=diagonal
    )
    regression = Regression.from_mixture(em.fit_mixture(mixture, points, None, config).mixture, 1)
    return lambda x: regression.predict(x[:, None])[0][:, 0]
