import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from highband.pipeline.dsp.filters import (
    FirFilterbank,
    apply_filter,
    design_filter,
    insert_zeros,
    interleave_phases,
    split_polyphase,
)

TAPS = design_filter(((1000, 0), (3000, -20)))


def test_design_approximates_cascade():
    taps = design_filter(((1000, 0), (3000, -20)), ((4000, 0), (6000, 10)))
    _, response = signal.freqz(taps, worN=[500, 2000, 3500, 5000, 7000], fs=16000)
    np.testing.assert_allclose(20 * np.log10(np.abs(response)), [0, -10, -20, -15, -10], atol=0.05)


@given(st.integers(1, 9000))
def test_overlap_save_matches_convolution(length):
    samples = np.random.default_rng(length).normal(size=length)
    np.testing.assert_allclose(apply_filter(samples, TAPS), np.convolve(samples, TAPS)[255 : 255 + length], atol=1e-5)


def test_polyphase_matches_zero_insertion():
    samples = np.random.default_rng(0).standard_normal(3001, np.float32)
    interpolated = interleave_phases(*FirFilterbank(*split_polyphase(TAPS))(samples, last=True))
    np.testing.assert_allclose(interpolated, np.convolve(insert_zeros(samples), TAPS)[255:-255], atol=1e-5)
