"""Linear prediction (LP) and line spectral frequencies (LSFs), vectorized over frames (sections 3.2.2 and 3.2.7).

Spectra have 81 bins that span one 4 kHz band, the narrowband or the highband, mapped to angles from 0 to pi.
LP `coefficients` are those of the inverse filter A(z): ``(frame, 1 + order)``, with 1 in the first column.
"""

from functools import cache

import numpy as np

from highband.pipeline.dsp.frames import BAND_BIN_COUNT, NARROW_RATE, compute_power
from highband.pipeline.jit import compile_lazily
from highband.pipeline.typing import Array

BIN_ANGLES = np.linspace(0, np.pi, BAND_BIN_COUNT)  # radians
BIN_WEIGHTS = np.r_[0.5, np.ones(BAND_BIN_COUNT - 2), 0.5] / (BAND_BIN_COUNT - 1)  # the mean over the unit circle

WHITE_NOISE_CORRECTION = 1e-9  # relative to the frame's power; it keeps the recursion stable
POWER_FLOOR = 1e-300  # avoids division by zero in digital silence
LAG_WINDOW_HZ = 120  # the standard deviation of the Gaussian that smooths the spectrum
BANDWIDTH_EXPANSION = 0.994  # multiplies the radius of every pole
MIN_LSF_SPACING = 0.01  # radians
MAX_NEWTON_ITERATIONS = 100  # per root
NEWTON_TOLERANCE = 1e-9


def solve_levinson_durbin(autocorrelation: Array) -> Array:
    """Return the LP coefficients for the ``(frame, 1 + order)`` `autocorrelation`, which starts at lag 0."""
    by_lag = np.ascontiguousarray(autocorrelation.T, np.float64)
    coefficients = np.zeros_like(by_lag)
    coefficients[0] = 1
    residual_power = by_lag[0] * (1 + WHITE_NOISE_CORRECTION) + POWER_FLOOR
    for order in range(1, len(by_lag)):
        reflection = -(coefficients[:order] * by_lag[order:0:-1]).sum(axis=0) / residual_power
        coefficients[1 : order + 1] += reflection * coefficients[order - 1 :: -1]
        residual_power *= 1 - reflection**2
    return coefficients.T


def fit_coefficients(power: Array, order: int, *, expand_bandwidth: bool = False) -> Array:
    """Fit an all-pole model to each power spectrum by the autocorrelation method.

    Parameters
    ----------
    power : (frame, 81)
    order
        The number of poles.
    expand_bandwidth
        Whether to broaden sharp resonances by lag windowing and radial scaling (section 3.2.7).

    Returns
    -------
    (frame, 1 + order) float64
        The coefficients of A(z).
    """
    autocorrelation = power.astype(np.float64, copy=False) @ _make_autocorrelation_matrix(order)
    if not expand_bandwidth:
        return solve_levinson_durbin(autocorrelation)
    lags = np.arange(order + 1)
    lag_window = np.exp(-0.5 * (2 * np.pi * LAG_WINDOW_HZ * lags / NARROW_RATE) ** 2)
    return solve_levinson_durbin(autocorrelation * lag_window) * BANDWIDTH_EXPANSION**lags


def compute_inverse_response(coefficients: Array) -> Array:
    """Return the ``(frame, 81)`` complex64 frequency response of the inverse filters A(z) in `coefficients`."""
    dft_matrix = _make_dft_matrix(coefficients.shape[1] - 1)
    interleaved_parts = coefficients @ dft_matrix.view(np.float64)  # a real product is faster than a complex one
    return interleaved_parts.astype(np.float32).view(np.complex64)


def compute_envelope(coefficients: Array, mean_power: Array) -> Array:
    """Compute all-pole spectral envelopes.

    Parameters
    ----------
    coefficients : (frame, 1 + order)
    mean_power : (frame,)
        Each envelope's mean over the band.

    Returns
    -------
    (frame, 81)
        Power spectra proportional to ``1 / abs(A)**2``.
    """
    unscaled = 1 / compute_power(compute_inverse_response(coefficients))
    power_gain = mean_power / (unscaled @ BIN_WEIGHTS)
    return unscaled * power_gain[:, None]


def convert_to_lsf(coefficients: Array) -> Array:
    """Convert LP coefficients to line spectral frequencies (Eqs. 3.1 and 3.2).

    Parameters
    ----------
    coefficients : (frame, 1 + order)
        Minimum-phase filters A(z).

    Returns
    -------
    (frame, order)
        The angles of the roots of the sum and difference polynomials P(z) and Q(z), in radians, in ascending order.
    """
    order = coefficients.shape[1] - 1
    cosines = np.hstack([_find_real_roots(coefficients @ matrix) for matrix in _make_lsf_polynomial_matrices(order)])
    return np.sort(np.arccos(np.clip(cosines, -1, 1)), axis=1)


def convert_from_lsf(lsf: Array) -> Array:
    """Convert line spectral frequencies to the coefficients of stable LP models.

    Parameters
    ----------
    lsf : (frame, order)
        In radians. Estimates may be unordered, out of range or too close; they are sorted and separated first.

    Returns
    -------
    (frame, 1 + order)
    """
    cosines = np.cos(_stabilize_lsf(lsf)).T
    sum_factor, difference_factor = _get_trivial_factors(len(cosines))
    sum_polynomial = _expand_roots(sum_factor, cosines[0::2])
    difference_polynomial = _expand_roots(difference_factor, cosines[1::2])
    coefficients = (sum_polynomial + difference_polynomial) / 2
    return coefficients[:-1].T  # the last coefficients of P and Q cancel


@cache
def _make_dft_matrix(order: int) -> Array:
    """Return the complex ``(1 + order, bin)`` frequency response of each delay."""
    return np.exp(-1j * np.outer(np.arange(order + 1), BIN_ANGLES))


@cache
def _make_autocorrelation_matrix(order: int) -> Array:
    """Return the ``(bin, 1 + order)`` inverse DFT from a power spectrum to its autocorrelation."""
    return BIN_WEIGHTS[:, None] * np.cos(np.outer(BIN_ANGLES, np.arange(order + 1)))


def _stabilize_lsf(lsf: Array) -> Array:
    """Sort each row of `lsf`, and enforce `MIN_LSF_SPACING` between neighbours and from 0 and pi."""
    order = lsf.shape[1]
    lower_bounds = MIN_LSF_SPACING * np.arange(1, order + 1)
    slack = np.clip(np.sort(lsf, axis=1) - lower_bounds, 0, np.pi - MIN_LSF_SPACING * (order + 1))
    return np.maximum.accumulate(slack, axis=1) + lower_bounds


def _expand_roots(factor: Array, cosines: Array) -> Array:
    """Multiply `factor` by ``1 - 2 c / z + 1 / z**2`` for each c in ``(root, frame)`` `cosines`: ``(term, frame)``."""
    root_count, frame_count = cosines.shape
    polynomial = np.zeros((len(factor) + 2 * root_count, frame_count))
    polynomial[: len(factor)] = factor[:, None]
    for cosine in cosines:
        previous = polynomial.copy()
        polynomial[1:] -= 2 * cosine * previous[:-1]
        polynomial[2:] += previous[:-2]
    return polynomial


def _get_trivial_factors(order: int) -> tuple[Array, Array]:
    """Return the factors of P(z) and Q(z) whose roots are at z = 1 or z = -1 for any model of this `order`."""
    if order % 2:
        return np.array([1.0]), np.array([1.0, 0, -1])
    return np.array([1.0, 1]), np.array([1.0, -1])


@cache
def _make_lsf_polynomial_matrices(order: int) -> list[Array]:
    """Return the matrices that map LP coefficients to P and Q as polynomials in cos(angle), highest power first."""
    sum_factor, difference_factor = _get_trivial_factors(order)
    basis = np.eye(order + 1, order + 2)  # the map is linear, so the images of unit vectors define it
    return [
        np.array([_convert_to_cosine_polynomial(unit + unit[::-1], sum_factor) for unit in basis]),
        np.array([_convert_to_cosine_polynomial(unit - unit[::-1], difference_factor) for unit in basis]),
    ]


def _convert_to_cosine_polynomial(polynomial: Array, trivial_factor: Array) -> Array:
    """Rewrite the symmetric quotient of `polynomial` by `trivial_factor` in cos(angle), which halves its degree."""
    symmetric, _ = np.polydiv(polynomial, trivial_factor)
    degree = (len(polynomial) - len(trivial_factor)) // 2
    chebyshev = 2 * symmetric[degree::-1]  # on the unit circle, the terms at +k and -k sum to 2 cos(k angle)
    chebyshev[0] /= 2
    ascending = np.polynomial.chebyshev.cheb2poly(chebyshev)
    return np.pad(ascending, (0, degree + 1 - len(ascending)))[::-1]


@compile_lazily
def _find_real_roots(polynomials: Array) -> Array:
    """Return the roots of each row of `polynomials`, which must all be real and below 1. The rows are overwritten.

    Started above all roots, Newton's method converges monotonically to the largest, which deflation then removes.
    """
    roots = np.empty((len(polynomials), polynomials.shape[1] - 1))
    for frame in range(len(polynomials)):
        coefficients = polynomials[frame]
        root = 1.0
        for degree in range(roots.shape[1], 0, -1):
            for _ in range(MAX_NEWTON_ITERATIONS):
                value = coefficients[0]
                derivative = 0.0
                for k in range(1, degree + 1):  # Horner's rule
                    derivative = derivative * root + value
                    value = value * root + coefficients[k]
                step = value / derivative
                root -= step
                if abs(step) < NEWTON_TOLERANCE:
                    break
            roots[frame, degree - 1] = root
            for k in range(1, degree):
                coefficients[k] += root * coefficients[k - 1]
    return roots
