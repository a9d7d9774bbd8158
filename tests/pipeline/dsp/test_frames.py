import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from highband.pipeline.dsp.frames import WIDE_HOP, Framer, OverlapAdd, frames
from highband.pipeline.dsp.windows import (
    make_blackman_window,
    make_hann_window,
    make_modified_hann_window,
    make_synthesis_window,
)

SAMPLES = np.random.default_rng(0).uniform(-0.5, 0.5, 10 * WIDE_HOP).astype(np.float32)
HANN = make_hann_window(2 * WIDE_HOP)


def test_windows_match_scipy():
    np.testing.assert_allclose(make_blackman_window(256), signal.windows.blackman(256), atol=1e-7)
    np.testing.assert_allclose(HANN, signal.get_window("hann", 320), atol=1e-7)
    np.testing.assert_allclose(make_modified_hann_window(320), signal.get_window("hann", 640)[1::2], atol=1e-7)
    np.testing.assert_allclose(make_synthesis_window(HANN), signal.ShortTimeFFT(HANN, 160, 16000).dual_win, atol=1e-6)


@given(st.lists(st.integers(0, len(SAMPLES)), max_size=5))
def test_framer_is_independent_of_block_size(boundaries):
    framer = Framer(WIDE_HOP)
    blocks = [*np.split(SAMPLES, sorted(boundaries)), np.zeros(WIDE_HOP)]
    np.testing.assert_array_equal(np.vstack([framer(block) for block in blocks]), frames(SAMPLES, WIDE_HOP))


@pytest.mark.parametrize("window", [HANN * make_synthesis_window(HANN), make_modified_hann_window(320)])
def test_overlap_add_reconstructs_signal(window):
    overlap_add = OverlapAdd(window)
    blocks = np.split(frames(SAMPLES, WIDE_HOP) * window, [1, 4])
    np.testing.assert_allclose(np.hstack([overlap_add(block) for block in blocks]), SAMPLES, atol=1e-6)


def test_limiter_prevents_clipping():
    assert 0.9 < np.abs(OverlapAdd(HANN)(frames(10 * SAMPLES, WIDE_HOP) * HANN)).max() <= 1
