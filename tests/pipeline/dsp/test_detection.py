import numpy as np
import pytest
import soxr

from highband.pipeline.dsp.detection import WidebandDetector


@pytest.mark.parametrize("sample_rate", [16000, 44100, 48000])
@pytest.mark.parametrize("noise_rms", [0, 3e-5, 1e-3])
def test_detector_ignores_resampling_noise_and_silence(wide, narrow, sample_rate, noise_rms):
    length = len(wide) // 2
    signals = [soxr.resample(wide[: 2 * length], 16000, sample_rate), soxr.resample(narrow[:length], 8000, sample_rate)]
    samples = np.pad(np.transpose(signals), ((20 * sample_rate, 0), (0, 0)))
    detector = WidebandDetector(sample_rate, 2)
    detector(np.round((samples + np.random.default_rng(0).normal(0, noise_rms, samples.shape)) * 32768) / 32768)
    assert detector.is_wideband == [True, False]
