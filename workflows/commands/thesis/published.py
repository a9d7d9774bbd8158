"""The published results of the thesis and the conference paper. Those for speech are on TIMIT."""

from typing import NamedTuple


class PublishedScores(NamedTuple):
    """A system's row of Table 3.1, 5.1, 5.3 or 5.6. LSD is in dB, and operations are per frame."""

    lsd: float
    lsd_rms: float | None
    pesq: float
    cosh: float
    itakura: float
    operations: int | None


SYSTEM_SCORES = {
    "lsf": PublishedScores(5.11, 5.82, 3.06, 10.53, 0.5835, None),
    "mfcc": PublishedScores(5.17, 5.89, 3.01, 12.32, 0.5820, 81_000),
    "delta": PublishedScores(5.06, None, 3.07, 10.37, 0.5588, 78_000),
    "thesis-tree, 120 ms": PublishedScores(4.55, None, 3.28, 5.42, 0.5293, 35_000_000),
    "thesis-tree, 160 ms": PublishedScores(4.55, None, 3.29, 5.33, 0.5305, 200_000_000),
}

HALF_DELAY_GAIN_PERCENT = {"lsd": 84.1, "pesq": 78.1, "cosh": 91.4, "itakura": 85.4}  # Table 5.4
TREE_OVER_CODEBOOK_DB = 1.59  # the sum of several papers' LSD improvements (Figure 5.19)

# The conference paper's Tables 1 and 2: mean improvements, in percent.
PAPER_GAINS_PERCENT = {
    "deltas, for lsf": {"lsd": 4.9, "cosh": 38.0, "itakura": 44.6},
    "deltas, for mfcc": {"lsd": 6.9, "cosh": 36.2, "itakura": 45.8},
    "mfcc over lsf, static": {"lsd": -0.1, "cosh": 6.6, "itakura": 14.3},
    "mfcc over lsf, dynamic": {"lsd": 2.0, "cosh": 3.3, "itakura": 16.2},
}

MAPPING_MSE = {  # on the thesis's random instance of the problem (Table 2.1)
    "linear": 6.56,
    "codebook": 3.13,
    "piecewise linear": 2.29,
    "interpolated codebook": 2.55,
    "diagonal mixture": 1.77,
    "full mixture": 1.40,
}
