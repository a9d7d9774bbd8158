import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import highband
from highband.pipeline.metrics import distortions, perceptual
from highband.pipeline.models.gmm.model import MIN_BEAM_COMPONENTS
from highband.pipeline.simulation import channels
from highband.pipeline.simulation.codecs import apply_codec
from tests.pipeline.small_models import build_small_model
from tests.support import SPEECH, measure_band_db, measure_snr_db

TIMES = np.arange(8000) / 8000


@pytest.fixture(scope="module", params=["default", "bands", "lsf", "mfcc", "delta", "tree"])
def model(request, default, wide, narrow):
    return default if request.param == "default" else build_small_model(request.param, wide, narrow)


@settings(max_examples=8)
@given(st.integers(0, 40_000), st.lists(st.integers(0, 2000), max_size=30))
def test_stream_matches_single_block(model, narrow, length, sizes):
    samples, stream = narrow[:length], highband.Stream(model)
    blocks = np.split(samples, np.cumsum(sizes, dtype=int))
    pushed = [stream.push(block) for block in blocks]
    assert [len(output) for output in pushed] == [2 * len(block) for block in blocks]
    streamed = np.concatenate([*pushed, stream.flush()])
    np.testing.assert_allclose(streamed[stream.delay :], highband.extend(samples, model), atol=2e-4)


def test_preserves_passband_and_restores_envelope(model, wide, narrow):
    wide, narrow = wide / 8, narrow / 8  # below the limiter's threshold
    extended, upsampled = highband.extend(narrow, model)[: len(wide)], channels.upsample_narrowband(narrow)[: len(wide)]
    passband = signal.firwin(401, [500, 2700], pass_zero=False, fs=16000)
    assert measure_snr_db(signal.fftconvolve(upsampled, passband), signal.fftconvolve(extended, passband)) > 45
    reference = distortions.compute_lp_envelopes(wide)
    assert distortions.compute_lsd(reference, distortions.compute_lp_envelopes(extended)).mean() < 10


def test_silence_and_full_scale_stay_in_range(model, narrow):
    assert np.abs(highband.extend(np.zeros(4000), model)).max() < 1e-6
    assert np.abs(highband.extend(np.clip(narrow * 30, -1, 1), model)).max() <= 1 + 1e-5


def test_beam_search_matches_exact(wide, narrow):
    tree = build_small_model({"memory": {"kind": "tree", "levels": 2}}, wide, narrow, children=14)
    assert len(tree.heads["shape"][-1].mixture) > MIN_BEAM_COMPONENTS
    reference = distortions.compute_lp_envelopes(wide[:32000])
    outputs = (highband.extend(narrow[:16000], variant) for variant in (tree, replace(tree, beam=0)))
    pruned, exact = (
        distortions.compute_lsd(reference, distortions.compute_lp_envelopes(output)).mean() for output in outputs
    )
    assert pruned == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("condition", ["phone", "lowpass", "gsm"])
def test_default_improves_pesq(default, condition):
    pesq, gains = perceptual.SCORES["pesq"], []
    for path in sorted((SPEECH / "train").iterdir())[::6]:
        narrow = channels.simulate_channel(wide := soundfile.read(path, dtype="float32")[0], condition)
        outputs = highband.extend(narrow, default), channels.upsample_narrowband(narrow)
        gains.append(np.subtract(*(pesq(wide, output[: len(wide)]) for output in outputs)))
    assert np.mean(gains) > 0


def test_default_is_level_invariant_with_30_ms_delay(default, narrow):
    assert measure_snr_db(highband.extend(narrow / 2, default) / 10, highband.extend(narrow / 20, default)) > 60
    assert highband.Stream(default).delay == 480


def test_dc_offset_is_not_modulated(default, narrow):
    difference = highband.extend(narrow[:16000] / 4 + 0.1, default) - highband.extend(narrow[:16000] / 4, default)
    per_hop = difference[16000:-640].reshape(-1, 160).mean(axis=0)  # the component that is periodic with the hop
    np.testing.assert_allclose(per_hop, 0.1, atol=1e-3)


@pytest.mark.parametrize("frequencies", [(350, 440), (425,), (440, 480), (697, 1209), (941, 1633), (1100,), (2100,)])
@pytest.mark.parametrize("after_speech", [False, True])
def test_tones_gain_no_highband(default, narrow, frequencies, after_speech):
    tone = np.tile(sum(0.15 * np.sin(2 * np.pi * frequency * TIMES) for frequency in frequencies) * (TIMES < 0.5), 2)
    samples = np.r_[narrow[: 24000 * after_speech], np.zeros(2000), apply_codec(tone, "ulaw")]
    extended = highband.extend(samples, default)[-32000:]
    assert measure_band_db(extended, 4100, 8000) < measure_band_db(extended, 0, 4000) - 45


def test_highband_level_increases_with_strength(default, narrow):
    levels = [measure_band_db(highband.extend(narrow, default, strength), 4500, 7500) for strength in (0, 0.5, 1, 2)]
    assert levels == sorted(levels)
    assert levels[0] < levels[2] - 40


@pytest.mark.parametrize(("dtype", "full_scale"), [(np.int16, 2**15), (np.int32, 2**31)])
def test_integer_input_matches_float(default, narrow, dtype, full_scale):
    pcm = (narrow * full_scale).astype(dtype)
    np.testing.assert_array_equal(highband.extend(pcm, default), highband.extend(narrow, default))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.r_[np.zeros(50), np.nan], "not finite"),
        (np.r_[np.zeros(50), -np.inf], "not finite"),
        (np.zeros((99, 2)), "transpose"),
        (np.zeros((1, 2, 99)), "shape"),
        ([[0.1, 0.2], [0.1]], "differ in length"),
        ("call.wav", "workflows.extend takes files"),
        ([1, 2], "int64"),
        (np.int32([0, 8316, -5000]), "int16 scale"),
        (np.zeros(99, np.uint8), "uint8"),
        (np.full(99, -20000.0), "int16 scale"),
        (np.resize([0.0, 2, -1, 1, -3], 99), "int16 scale"),  # a pause
        (np.resize([0.0, 1, 0, 0, -1], 99), "int16 scale"),  # dither
    ],
)
@pytest.mark.parametrize("rate", [8000, 16000])
def test_invalid_samples_raise(default, samples, message, rate):
    with pytest.raises(highband.HighbandError, match=message):
        highband.extend(samples, default, rate=rate)


def test_int16_scale_raises_but_overshoot_passes(default, narrow):
    normalized = narrow[:8000] / np.abs(narrow[:8000]).max()
    with pytest.raises(highband.HighbandError, match="divide them by 32768"):
        highband.extend(8316 * normalized, default)
    for samples in (1.5 * normalized, signal.unit_impulse(800, 400), np.sign(normalized + 1e-9)):
        assert np.isfinite(highband.extend(samples, default)).all()


@pytest.mark.parametrize(
    "arguments",
    [{"rate": 16}, {"rate": 8000.5}, {"rate": "8k"}, {"out_rate": 10**7}, {"strength": np.nan}, {"model": "default"}],
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(highband.HighbandError, match=next(iter(arguments))):
        highband.extend(np.zeros(99), **arguments)


def test_model_defaults_to_bundled(default, narrow):
    np.testing.assert_array_equal(highband.extend(narrow[:4000]), highband.extend(narrow[:4000], default))


def test_used_model_pickles_without_caches(model, narrow):
    extended = highband.extend(narrow[:8000], model)
    pickled = pickle.dumps(model)
    np.testing.assert_array_equal(highband.extend(narrow[:8000], pickle.loads(pickled)), extended)
    assert len(pickled) < 1.5 * len(pickle.dumps(replace(model)))


def test_model_is_thread_safe(model, narrow):
    segments = np.array_split(narrow, 8)
    unused = replace(model)
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda segment: highband.extend(segment, unused), segments))
    for segment, extended in zip(segments, threaded, strict=True):
        np.testing.assert_array_equal(extended, highband.extend(segment, model))


def load_and_extend(samples):
    return highband.extend(samples, highband.load(), rate=16000)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_extend_after_fork(narrow):
    samples = channels.upsample_narrowband(narrow[:8000])
    in_parent = load_and_extend(samples)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        np.testing.assert_array_equal(pool.submit(load_and_extend, samples).result(60), in_parent)
