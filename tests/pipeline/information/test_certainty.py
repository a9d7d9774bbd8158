import pytest

from highband.pipeline.information.certainty import compute_certainties, compute_lsd_bounds
from highband.pipeline.information.entropy import RateDistortionPoint
from highband.pipeline.information.spaces import MFCC_UNIT_DB, FeatureSpace

STATIC_MFCC = FeatureSpace("mfcc", 10, 0, 7, 0, 7)
REFERENCE_CURVE = [RateDistortionPoint(8.64, MFCC_UNIT_DB)]
DIFFERENTIAL_ENTROPY_BITS = 15.11  # unpublished: inferred from the first bound of Table 4.2


def test_certainty_is_information_over_entropy():
    measures = compute_certainties(STATIC_MFCC, 2, [RateDistortionPoint(6, 3.16), RateDistortionPoint(10, 1.16)])
    assert (measures["certainty"], measures["fine_entropy"]) == pytest.approx((25, 9.5), abs=0.05)


@pytest.mark.parametrize(
    ("space", "certainty", "expected_db"),
    [
        (STATIC_MFCC, 20.5, 4.62),
        (FeatureSpace("mfcc", 10, 0, 4, 0, 7), 19.4, 4.68),
        (FeatureSpace("mfcc", 5, 0, 4, 0, 7), 18.7, 4.73),
        (FeatureSpace("mfcc", 5, 5, 4, 4, 7), 36.5, 3.79),
    ],
)
def test_printed_bound_matches_tables_4_2_and_4_4(space, certainty, expected_db):
    bounds = compute_lsd_bounds(space, certainty, REFERENCE_CURVE, DIFFERENTIAL_ENTROPY_BITS)
    assert bounds["printed_bound"] == pytest.approx(expected_db, abs=0.01)


def test_corrected_bound():
    bounds = compute_lsd_bounds(STATIC_MFCC, 20.5, REFERENCE_CURVE, DIFFERENTIAL_ENTROPY_BITS)
    assert bounds["bound"] == pytest.approx(1.82, abs=0.01)
