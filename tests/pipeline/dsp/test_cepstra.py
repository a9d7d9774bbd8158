import librosa
import numpy as np
import pytest
from scipy import fft

from highband.pipeline.dsp.cepstra import MelFilterbank, make_dct_matrix

FILTERBANK = MelFilterbank(7, 4000)


def test_dct_matches_scipy():
    np.testing.assert_allclose(make_dct_matrix(7, 7), fft.dct(np.eye(7), norm="ortho"), atol=1e-12)


def test_mel_filters_match_librosa():
    expected = librosa.filters.mel(sr=16000, n_fft=320, n_mels=7, fmin=4000, htk=True, norm=None)
    np.testing.assert_allclose(FILTERBANK.weights.T, expected[:, 80:], atol=0.015)  # librosa's slopes are linear in Hz


def test_distortion_scale_matches_equation_4_25():
    assert FILTERBANK.db_per_cepstral_distance * np.sqrt(7) / 4.343 == pytest.approx(0.462, abs=1e-3)


def test_inverse_dct_recovers_smooth_spectrum():
    power = np.exp(np.cos(np.linspace(0, 2 * np.pi, 81)))[None]
    errors_db = 10 * np.log10(FILTERBANK.invert_cepstra(FILTERBANK.compute_cepstra(power)) / power)
    assert np.abs(errors_db[0, 8:-8]).max() < 0.8
