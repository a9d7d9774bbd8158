"""The claims of the model card, on speakers outside the training set."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import highband
from benchmarks import impairments
from highband.pipeline.dsp.excitation import NOISE_PERIOD_FRAMES
from highband.pipeline.metrics import perceptual, spectral
from highband.pipeline.metrics.mos import predict_mos
from highband.pipeline.simulation import augmentation
from highband.pipeline.simulation.channels import simulate_channel, upsample_narrowband
from highband.storage import recipes
from tests.support import measure_band_db, measure_snr_db

SAMPLE_RATE = 8000
CORPUS_DIRECTORY = Path(__file__).parents[4] / "corpus"


@pytest.mark.parametrize(("name", "recipe_file"), [("default", "default-2"), ("low-distortion", "low-distortion-2")])
def test_size_and_recipe(name, recipe_file):
    directory = files("highband.storage") / "data" / f"{name}.zarr"
    assert sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) < 2_000_000
    assert highband.load(name).recipe == recipes.load_recipe(CORPUS_DIRECTORY / f"{recipe_file}.yaml")


@pytest.mark.parametrize("condition", ["phone", "gsm", "narrow", "lowpass"])
@pytest.mark.parametrize("name", ["default", "low-distortion"])
def test_pesq_against_upsampling(wide, name, condition):
    min_gain = -0.1 if (name, condition) == ("default", "lowpass") else 0  # the price of its noise, on a perfect line
    reference = wide / 2
    narrowband = simulate_channel(reference, condition)
    baseline = upsample_narrowband(narrowband)[: len(reference)]
    extended = highband.extend(narrowband, highband.load(name))[: len(reference)]
    assert perceptual.SCORES["pesq"](reference, extended) > perceptual.SCORES["pesq"](reference, baseline) + min_gain
    assert spectral.compute_scores(reference, extended)["envelope_db"] < 12


@pytest.mark.interop
def test_default_has_best_predicted_listening_score(wide, narrow):
    pytest.importorskip("distillmos")
    outputs = upsample_narrowband(narrow), highband.extend(narrow, highband.load("low-distortion"))
    assert predict_mos(highband.extend(narrow)) > max(map(predict_mos, outputs))


def test_passband_is_preserved(narrow):
    assert spectral.compute_scores(upsample_narrowband(narrow), highband.extend(narrow))["kept_db"] > 40


def test_silence_stays_silent():
    assert not highband.extend(np.zeros(SAMPLE_RATE, np.float32)).any()


@pytest.mark.parametrize("frequencies_hz", [(425,), (350, 440), (697, 1209), (941, 1633), (1000,), (2100,)])
def test_signalling_tones_are_undistorted(frequencies_hz):
    times = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    tone = np.sin(2 * np.pi * np.outer(frequencies_hz, times)).sum(axis=0).astype(np.float32) / 8
    steady_state = highband.extend(tone)[SAMPLE_RATE:-SAMPLE_RATE]
    tone_db = measure_band_db(steady_state, min(frequencies_hz) - 100, max(frequencies_hz) + 100)
    assert measure_band_db(steady_state, 2600, 8000) < tone_db - 50
    power = np.square(np.abs(np.fft.rfft(steady_state.astype(float))))  # of one second, so bins are 1 Hz apart
    assert np.delete(power, frequencies_hz).sum() < 10**-3.5 * power.sum()


@pytest.mark.parametrize("prefix_kind", ["silence", "music"])
def test_state_decays_within_two_seconds(narrow, prefix_kind):
    prefix = np.zeros(3 * NOISE_PERIOD_FRAMES * 80, np.float32)  # 31 s, so that the speech meets the same noise
    if prefix_kind == "music":
        hold_music = augmentation.generate_music(2 * len(prefix), np.random.default_rng(0))
        prefix = simulate_channel(hold_music / np.abs(hold_music).max(), "phone")
    expected = highband.extend(narrow / 4)
    actual = highband.extend(np.concatenate([prefix, narrow / 4]))[2 * len(prefix) :]
    two_seconds = 4 * SAMPLE_RATE
    assert measure_snr_db(expected[two_seconds:], actual[two_seconds:]) > 50


def test_impairments_keep_highband_level(wide, default):
    losses_db = impairments.measure_highband_losses(wide / 2, default)
    limits_db = {"hum at -10 dB": 2, "room": 5, "stored at 16 kHz": 1, "stored at 44.1 kHz": 1, "A-law at 16 kHz": 4}
    assert {name: loss for name, loss in losses_db.items() if not -3 < loss < limits_db[name]} == {}


@pytest.mark.parametrize("frequency_hz", impairments.TONE_FREQUENCIES_HZ)
def test_tone_at_band_edge_is_unchanged(default, frequency_hz):
    gain_db, side_tones_db = impairments.measure_tone(frequency_hz, default)
    assert abs(gain_db) < 1
    assert side_tones_db < -45


def test_noise_after_silence_adds_no_hiss(default):
    first_db, later_db = np.mean([impairments.measure_noise_onset(default, seed) for seed in range(4)], axis=0)
    assert first_db < 6
    assert later_db < 2
