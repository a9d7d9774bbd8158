import numpy as np
import pytest
from scipy import signal

from highband.pipeline.metrics import spectral

NOISE = np.random.default_rng(0).normal(0, 0.1, 32000)


def apply_band_gain(samples, low_hz, high_hz, gain_db):
    frequencies = np.fft.rfftfreq(len(samples), 1 / 16000)
    gains = np.where((low_hz <= frequencies) & (frequencies < high_hz), 10 ** (gain_db / 20), 1)
    return np.fft.irfft(np.fft.rfft(samples) * gains)


def test_scores_of_constant_gain():
    assert spectral.compute_scores(NOISE, 10 * NOISE)["lsd"] == pytest.approx(2)
    assert spectral.compute_scores(NOISE, 1.1 * NOISE)["kept_db"] == pytest.approx(20)


def test_band_scores_ignore_other_bands():
    scores = spectral.compute_scores(NOISE, apply_band_gain(NOISE, 4600, 8000, 6))
    assert scores["envelope_db"] == pytest.approx(6 * np.sqrt(4.85 / 6), abs=0.1)  # 4.8 of its 6 bands are boosted
    assert scores["join_db"] < 0.01
    assert scores["kept_db"] > 50
    assert spectral.compute_scores(NOISE, apply_band_gain(NOISE, 3000, 4400, 6))["join_db"] == pytest.approx(
        6, abs=0.05
    )


def test_excess_in_pauses_affects_only_hiss():
    is_pause = np.arange(len(NOISE)) < len(NOISE) // 2
    reference = NOISE * np.where(is_pause, 0.003, 1)
    scores = spectral.compute_scores(reference, reference * np.where(is_pause, 2, 1))
    assert scores["hiss_db"] == pytest.approx(6, abs=0.05)
    assert scores["envelope_db"] < 0.05
    assert spectral.compute_scores(reference, reference / 2)["hiss_db"] == 0


def test_spectrogram_matches_scipy():
    expected = signal.ShortTimeFFT(signal.get_window("hann", 320), 160, 16000).spectrogram(NOISE, padding="even").T
    assert spectral.Spectrograms.from_samples(NOISE).power == pytest.approx(expected, rel=1e-2, abs=1e-5)
