import numpy as np

from highband.pipeline.dsp.noise import CACHED_SAMPLES, NoiseGenerator


def test_stream_continues_after_cached_prefix():
    expected = np.random.default_rng(0).standard_normal(CACHED_SAMPLES + 1000, np.float32)
    for generator in (NoiseGenerator(), NoiseGenerator()):
        np.testing.assert_array_equal(np.hstack([generator(7), generator(CACHED_SAMPLES), generator(993)]), expected)
