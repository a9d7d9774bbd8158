"""Quadratic features, which turn Gaussian log-densities and EM's sufficient statistics into matrix products.

A Gaussian's log-density is linear in a point's quadratic features, the terms ``[1, x_i, x_i x_j]``, and EM's
sufficient statistics are weighted sums of the same terms. Their layout is ``(term, point)``, in blocks of points
that fit the CPU cache.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from highband.pipeline.typing import Array

MAX_BLOCK_VALUES = 128_000  # 512 kB in float32
MIN_BLOCK_POINTS = 200  # below this, NumPy's call overhead outweighs the cache


def count_terms(dimension_count: int, diagonal: bool = False) -> int:
    """Return the number of quadratic features of a point. With `diagonal`, the only products are the squares."""
    product_count = dimension_count if diagonal else dimension_count * (dimension_count + 1) // 2
    return 1 + dimension_count + product_count


@cache
def get_product_indices(dimension_count: int, diagonal: bool = False) -> tuple[Array, Array]:
    """Return the ``(product,)`` indices i and j of each product ``x_i x_j``, in the order of the terms.

    The products are ordered by ``(j - i) % dimension_count``, so the squares come first. That order lets
    `compute_quadratic_features` form all of them in one multiplication.
    """
    product_count = count_terms(dimension_count, diagonal) - 1 - dimension_count
    shift, first = np.divmod(np.arange(product_count), dimension_count)
    return first, (first + shift) % dimension_count


def compute_quadratic_features(points: Array, diagonal: bool = False) -> Array:
    """Expand `points` into the terms ``[1, x_i, x_i x_j]``.

    Parameters
    ----------
    points : (point, dimension) array
    diagonal : bool
        Whether to omit the products with ``i != j``.

    Returns
    -------
    (term, point) array
        In the dtype of `points`.
    """
    point_count, dimension_count = points.shape
    shift_count = 1 if diagonal else dimension_count // 2 + 1

    # With x stored twice, a view whose row s starts s dimensions down is x rotated by s.
    repeated = np.empty((2 * dimension_count, point_count), points.dtype)
    x = repeated[:dimension_count]
    x[:] = points.T
    repeated[dimension_count:] = x
    row_bytes, item_bytes = repeated.strides
    strides = (row_bytes, row_bytes, item_bytes)
    rotated = np.ndarray((shift_count, dimension_count, point_count), points.dtype, repeated, strides=strides)

    terms = np.empty((1 + dimension_count + shift_count * dimension_count, point_count), points.dtype)
    terms[0] = 1
    terms[1 : 1 + dimension_count] = x
    np.multiply(rotated, x, out=terms[1 + dimension_count :].reshape(rotated.shape))
    return terms[: count_terms(dimension_count, diagonal)]  # in even dimensions, half of the last rotation repeats


def split_by_degree(values: Array, dimension_count: int) -> tuple[Array, Array, Array]:
    """Split coefficients or moments by the degree of their terms.

    Parameters
    ----------
    values : (component, term) array
    dimension_count : int

    Returns
    -------
    constant : (component,) array
    linear : (component, dimension) array
    quadratic : (component, dimension, dimension) array
        Symmetric, and diagonal if the only products in `values` are the squares.
    """
    products = values[:, 1 + dimension_count :]
    i, j = get_product_indices(dimension_count, diagonal=products.shape[1] == dimension_count)
    matrices = np.zeros((len(values), dimension_count, dimension_count))
    matrices[:, i, j] = products
    matrices[:, j, i] = products
    return values[:, 0], values[:, 1 : 1 + dimension_count], matrices


def iter_blocks(point_count: int, values_per_point: int) -> Iterator[slice]:
    """Yield slices that cover `point_count` points, sized so that `values_per_point` values of each fit the cache."""
    size = max(MAX_BLOCK_VALUES // values_per_point, MIN_BLOCK_POINTS)
    size = size // 32 * 32 + 16  # an odd multiple of 16: rows a power of two apart would share cache sets
    return (slice(start, start + size) for start in range(0, point_count, size))
