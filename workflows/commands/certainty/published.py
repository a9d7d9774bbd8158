"""The published results of chapter 4, on TIMIT's core test set."""

from typing import NamedTuple

from highband.pipeline.information.spaces import FeatureSpace


class PublishedStaticResult(NamedTuple):
    """A row of Table 4.2: information and entropy in bits, certainty in percent, and the bound in dB."""

    information: float
    entropy: float
    certainty: float
    printed_bound: float | None = None


class PublishedDeltaResult(NamedTuple):
    """A row of Table 4.4: the maximum certainty and its gain over the static space, in percent, and the bound in dB."""

    certainty: float
    gain: float
    printed_bound: float | None = None


TABLE_4_2 = {
    FeatureSpace("lsf", 10, 0, 7, 0, 7): PublishedStaticResult(2.24, 14.11, 15.9),
    FeatureSpace("lsf", 10, 0, 4, 0, 4): PublishedStaticResult(1.68, 10.60, 15.9),
    FeatureSpace("lsf", 5, 0, 4, 0, 4): PublishedStaticResult(1.55, 10.60, 14.6),
    FeatureSpace("lsf", 10, 0, 4, 0, 7): PublishedStaticResult(1.68, 18.69, 9.0),
    FeatureSpace("lsf", 5, 0, 4, 0, 7): PublishedStaticResult(1.55, 18.69, 8.3),
    FeatureSpace("mfcc", 10, 0, 7, 0, 7): PublishedStaticResult(1.78, 8.64, 20.5, 4.62),
    FeatureSpace("mfcc", 10, 0, 4, 0, 4): PublishedStaticResult(1.73, 5.89, 29.3, 4.88),
    FeatureSpace("mfcc", 5, 0, 4, 0, 4): PublishedStaticResult(1.62, 5.89, 27.6, 5.01),
    FeatureSpace("mfcc", 10, 0, 4, 0, 7): PublishedStaticResult(1.76, 9.07, 19.4, 4.68),
    FeatureSpace("mfcc", 5, 0, 4, 0, 7): PublishedStaticResult(1.69, 9.07, 18.7, 4.73),
}
TABLE_4_4 = {
    ("lsf", "A-2"): PublishedDeltaResult(31.3, 114.7),
    ("lsf", "S-2"): PublishedDeltaResult(17.5, 9.8),
    ("mfcc", "A-2"): PublishedDeltaResult(54.9, 99.2, 3.35),
    ("mfcc", "S-2"): PublishedDeltaResult(36.5, 77.5, 3.79),
}
