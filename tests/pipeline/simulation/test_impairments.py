import numpy as np
import pytest

from highband.pipeline.simulation import impairments
from tests.support import measure_band_db, measure_snr_db


@pytest.fixture(params=range(4))
def rng(request, monkeypatch):
    """A seeded generator, with which every impairment is applied."""
    for name in ("REVERBERATION", "HUM", "TONE", "SILENCE", "STORAGE"):
        monkeypatch.setattr(impairments, f"{name}_PROBABILITY", 1)
    return np.random.default_rng(request.param)


def test_room_response_is_causal_and_decays(rng):
    impulse = np.zeros(32_000, np.float32)
    impulse[1000] = 1
    energy = impairments.add_reverberation(impulse, rng) ** 2
    assert energy.sum() == pytest.approx(1, rel=1e-3)
    assert energy.argmax() == 1000
    assert energy[:1000].sum() + energy[1000 + 14_400 :].sum() < 1e-8 < energy[2000:].sum()


def test_hum_is_at_mains_harmonics(narrow, rng):
    speech = narrow[:8000]
    power = np.abs(np.fft.rfft(impairments.add_hum(speech, rng) - speech)) ** 2
    assert max(power[:500:50].sum(), power[:500:60].sum()) > 0.999 * power.sum()


def test_prefixes_keep_alignment(wide, rng):
    channel_input, target = impairments.prepend_tone(wide / 2, wide, rng)
    np.testing.assert_array_equal(channel_input[: -len(wide)], target[: -len(wide)])
    narrowband, padded = impairments.prepend_silence(wide[::2], wide, rng)
    np.testing.assert_array_equal(narrowband, padded[::2])
    assert len(target) > len(wide) < len(padded)


def test_storage_keeps_alignment_and_removes_band_edge(rng):
    noise = np.random.default_rng(9).normal(0, 0.1, 16_000).astype(np.float32)
    stored = impairments.store_at_higher_rate(noise, rng)
    assert measure_snr_db(noise, stored) > 5
    assert measure_band_db(stored, 3950, 4000, 8000) < measure_band_db(noise, 3950, 4000, 8000) - 20
