"""Discrete entropy at a given distortion, from the rate-distortion curve of vector quantizers (section 4.3.2)."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from highband.pipeline.information.quantization import Codebook, iter_codebooks
from highband.pipeline.typing import Array

MIN_POINTS_PER_CODEWORD = 10  # with fewer, the entropy measures the sample size and not the source
SLOPE_POINT_COUNT = 3  # extrapolation uses the slope over this many final points of a curve
MAX_EXTRAPOLATED_BITS = 6

type RateDistortionCurve = Sequence[RateDistortionPoint]
type Basis = Literal["measured", "extrapolated", "too little speech"]
BASES: tuple[Basis, ...] = get_args(Basis.__value__)  # in decreasing order of reliability


class RateDistortionPoint(NamedTuple):
    """The entropy and the distortion of one codebook."""

    bits: float
    distortion: float


class EntropyEstimate(NamedTuple):
    """An entropy, or None if the data are insufficient, and how it was obtained."""

    bits: float | None
    basis: Basis


def compute_rate_distortion_curve(
    points: Array, compute_distortion: Callable[[Codebook], float], target_distortion: float, seed: int
) -> list[RateDistortionPoint]:
    """Quantize `points` with codebooks of 2, 4, 8, ... codewords, and measure each codebook.

    Parameters
    ----------
    points : ndarray of shape (point, dimension)
    compute_distortion : callable
        Returns the distortion of a codebook trained on `points`.
    target_distortion : float
        The curve ends at this distortion, or earlier if a codeword would have under `MIN_POINTS_PER_CODEWORD` points.
    seed : int

    Returns
    -------
    list of RateDistortionPoint
        At least `SLOPE_POINT_COUNT` points, in increasing order of codebook size.
    """
    curve = []
    for codebook in iter_codebooks(points, seed):
        distortion = compute_distortion(codebook)
        curve.append(RateDistortionPoint(_compute_label_entropy(codebook.labels), distortion))
        can_double = 2 * len(codebook.codewords) * MIN_POINTS_PER_CODEWORD <= len(points)
        if len(curve) >= SLOPE_POINT_COUNT and (distortion <= target_distortion or not can_double):
            break
    return curve


def estimate_entropy(curve: RateDistortionCurve, distortion: float) -> EntropyEstimate:
    """Interpolate or extrapolate the entropy at which `curve` reaches `distortion` (Eqs. 4.16-4.19)."""
    for index, finer in enumerate(curve):
        if finer.distortion <= distortion:
            coarser = curve[max(index - 1, 0)]
            bits = np.interp(distortion, [finer.distortion, coarser.distortion], [finer.bits, coarser.bits])
            return EntropyEstimate(float(bits), "measured")
    return _extrapolate_entropy(curve[-SLOPE_POINT_COUNT], curve[-1], distortion)


def _extrapolate_entropy(earlier: RateDistortionPoint, last: RateDistortionPoint, distortion: float) -> EntropyEstimate:
    """Extend the line through `earlier` and `last` to `distortion`, with entropy linear in log distortion."""
    if earlier.distortion > last.distortion:
        slope = (last.bits - earlier.bits) / np.log(earlier.distortion / last.distortion)
        extrapolated_bits = slope * np.log(last.distortion / distortion)
        if extrapolated_bits <= MAX_EXTRAPOLATED_BITS:
            return EntropyEstimate(float(last.bits + extrapolated_bits), "extrapolated")
    return EntropyEstimate(None, "too little speech")


def _compute_label_entropy(labels: Array) -> float:
    """Return the entropy in bits of the empirical distribution of `labels` (Eqs. 4.14 and 4.15)."""
    counts = np.bincount(labels)
    probabilities = counts[counts > 0] / len(labels)
    return float(-(probabilities * np.log2(probabilities)).sum())
