import numpy as np
import pytest

from highband.pipeline.dsp.excitation import regenerate_harmonics, replicate_band
from highband.pipeline.dsp.windows import make_hann_window


def compute_tone_spectrum(*frequencies_hz):
    samples = np.cos(2 * np.pi * np.outer(frequencies_hz, np.arange(160) / 8000)).sum(axis=0)
    return np.fft.rfft(samples * make_hann_window(160))[None].astype(np.complex64)


@pytest.mark.parametrize(("start", "stop", "stop_bin"), [(20, 48, 160), (24, 60, 161)])
def test_replicated_bins_have_source_phase_and_unit_magnitude(start, stop, stop_bin):
    spectrum = np.random.default_rng(0).standard_normal((3, 162), np.float32).view(np.complex64)
    expected = np.zeros((3, 161), np.complex64)
    for index in range(stop, stop_bin):
        expected[:, index] = np.exp(1j * np.angle(spectrum[:, start + (index - stop) % (stop - start)]))
    excitation = replicate_band(spectrum, np.abs(spectrum), slice(start, stop), stop_bin, np.float32(1e-9))
    np.testing.assert_allclose(excitation, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("pitch_hz", [150, 200, 250])
def test_missing_fundamental_is_regenerated(pitch_hz):
    spectrum = compute_tone_spectrum(*range(3 * pitch_hz, 1300, pitch_hz))
    assert 50 * np.abs(regenerate_harmonics(spectrum, 8).view(np.complex64)).argmax() == pitch_hz


def test_pure_tone_gives_no_harmonics():
    tone, pair = (regenerate_harmonics(compute_tone_spectrum(*tones), 8) for tones in ([800], [600, 800]))
    assert np.abs(tone).max() < 1e-5 * np.abs(pair).max()
