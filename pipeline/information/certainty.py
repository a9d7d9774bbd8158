"""Highband certainty, I(X; Y) / H(Y), and the lower bound on spectral distortion that it implies (section 4.3)."""

import math
from typing import Any

from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.information import densities
from highband.pipeline.information.entropy import RateDistortionCurve, estimate_entropy
from highband.pipeline.information.spaces import LSF_UNIT_DB, MFCC_UNIT_DB, FeatureSpace


def compute_certainties(space: FeatureSpace, information_bits: float, curve: RateDistortionCurve) -> dict[str, Any]:
    """Compute the highband's entropy and certainty at three distortions.

    Parameters
    ----------
    space : FeatureSpace
    information_bits : float
        The mutual information I(X; Y).
    curve : sequence of RateDistortionPoint
        The rate-distortion curve of Y, with distortions in dB.

    Returns
    -------
    dict
        ``entropy`` in bits, ``certainty`` in percent and the entropy's ``basis``, at `space.unit_db`. The same keys
        with the prefix ``fine_`` are at 1.41 dB, and with ``coarse_`` at 2.16 dB, in every space.
    """
    measures: dict[str, Any] = {}
    for prefix, distortion_db in {"": space.unit_db, "fine_": LSF_UNIT_DB, "coarse_": MFCC_UNIT_DB}.items():
        entropy_bits, basis = estimate_entropy(curve, distortion_db)
        measures[f"{prefix}entropy"] = entropy_bits
        measures[f"{prefix}certainty"] = 100 * information_bits / entropy_bits if entropy_bits else None
        measures[f"{prefix}basis"] = basis
    return measures


def compute_lsd_bounds(
    space: FeatureSpace, certainty_percent: float | None, reference_curve: RateDistortionCurve, differential_bits: float
) -> dict[str, float | None]:
    """Compute the lower bound on the RMS log-spectral distortion of any estimator (Eqs. 4.32 and 4.38).

    Parameters
    ----------
    space : FeatureSpace
        An MFCC space.
    certainty_percent : float or None
        The certainty in `space`.
    reference_curve : sequence of RateDistortionPoint
        The rate-distortion curve of the space's reference vectors.
    differential_bits : float
        The differential entropy of the reference vectors.

    Returns
    -------
    dict
        ``bound`` in dB; ``printed_bound``, the same by the formula behind the thesis's tables; and ``scalar_entropy``,
        Eq. 4.10 at 1 dB, in bits. The bounds are None if the certainty or the reference's entropy is unknown.
    """
    front_end = space.front_ends.reference
    assert isinstance(front_end, MfccFrontEnd)
    db_per_distance = front_end.highband_filterbank.db_per_cepstral_distance
    dimension = space.reference_dim
    bounds: dict[str, float | None] = {"bound": None, "printed_bound": None}
    reference_bits, _ = estimate_entropy(reference_curve, space.unit_db)
    if certainty_percent is not None and reference_bits is not None:
        conditional_bits = differential_bits - reference_bits * certainty_percent / 100
        bounds["bound"] = db_per_distance * densities.compute_rms_error_bound(conditional_bits, dimension)
        bounds["printed_bound"] = db_per_distance * _compute_printed_bound(conditional_bits, dimension)
    bounds["scalar_entropy"] = densities.compute_scalar_quantizer_entropy(
        differential_bits, dimension, 1 / db_per_distance
    )
    return bounds


def _compute_printed_bound(conditional_bits: float, dimension: int) -> float:
    """Evaluate Eq. 4.30 as the thesis's tables do: with pi e for 2 pi e, and bits in an exponent that needs nats."""
    return math.sqrt(dimension / (math.pi * math.e)) * math.exp(conditional_bits / dimension)
