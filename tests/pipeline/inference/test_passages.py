import io
import tracemalloc
from itertools import product

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import highband
from highband.pipeline.dsp.filters import apply_filter, design_filter
from highband.pipeline.inference.passages.classifier import DILATIONS, FrameClassifier, load_bundled_weights
from highband.pipeline.inference.passages.detector import ViterbiDecoder
from highband.pipeline.inference.passages.mixing import TrackMixer
from highband.pipeline.inference.passages.tracking import Passage, compute_median_bandwidth
from highband.pipeline.simulation.channels import simulate_channel, upsample_narrowband
from highband.pipeline.simulation.codecs import apply_codec
from tests.recordings import encode_with_sndfile
from tests.support import measure_band_db, measure_snr_db

TURN_SECONDS = 3
HALF_BAND_FILTER = signal.firwin(255, 4000, window=("kaiser", 8), fs=16000)

UPSAMPLERS = {
    "resampled": upsample_narrowband,
    "linear": lambda call: np.interp(np.arange(2 * len(call)) / 2, np.arange(len(call)), call),
    "repeated": lambda call: np.repeat(call, 2),
    "by packet": lambda call: signal.resample_poly(call.reshape(-1, 160), 2, 1, axis=1).ravel(),
    "roll-off from 2.6 kHz": lambda call: apply_filter(
        upsample_narrowband(call), design_filter(((2600, 0), (3900, -70)))
    ),
    "mu-law": lambda call: apply_codec(upsample_narrowband(call), "ulaw"),
    "clipped": lambda call: np.clip(upsample_narrowband(call) * 2 / call.max(), -1, 1),
    "one click": lambda call: upsample_narrowband(call) / 2 + 0.5 * signal.unit_impulse(2 * len(call), 20000),
}


def run_extender(model, samples, rate=16000, out_rate=16000):
    extender = highband.PassageExtender(model, rate=rate, out_rate=out_rate)
    return extender(samples, last=True), extender.passages[0]


def store_samples(samples, rate, subtype):
    """Return `samples` after a round trip through a WAV file of `subtype`."""
    return soundfile.read(io.BytesIO(encode_with_sndfile(samples, "WAV", subtype, rate)), dtype="float32")[0]


def synthesize_music(length, rate):
    """Return plucked sawtooth triads at unit power, with harmonics up to the Nyquist frequency."""
    times = np.arange(rate // 2) / rate
    chords = [
        sum(
            np.sin(2 * np.pi * number * pitch * times + number**2) / number
            for pitch in root * np.array([1, 1.26, 1.498])
            for number in range(1, int(0.45 * rate / pitch))
        )
        for root in (262, 349, 392)
    ]
    music = np.resize(chords * np.exp(-3 * times) * signal.windows.tukey(len(times), 0.05), length)
    return (music / music.std()).astype(np.float32)


def build_interview(wide, narrow, rate):
    """Return a host, a caller and the host again. The host has background noise up to the Nyquist frequency."""
    host = soxr.resample(wide[: 3 * TURN_SECONDS * 16000], 16000, rate)
    host += np.random.default_rng(0).normal(0, 1e-4, len(host))
    caller = slice(TURN_SECONDS * rate, 2 * TURN_SECONDS * rate)
    host[caller] = soxr.resample(narrow, 8000, rate)[caller]
    return host


@pytest.mark.parametrize("upsampler", UPSAMPLERS)
def test_upsampling_artefacts_are_replaced(default, narrow, upsampler):
    call = narrow[:48000]
    output, passages = run_extender(default, UPSAMPLERS[upsampler](call))
    assert [passage[:3] for passage in passages] == [(0, 6, True)]
    below_4_khz = signal.resample_poly(UPSAMPLERS[upsampler](call), 1, 2, window=HALF_BAND_FILTER)
    assert measure_snr_db(highband.extend(below_4_khz, default), output) > 40


@pytest.mark.parametrize(
    ("rate", "subtype", "tolerance_db"), [(16000, "PCM_16", 1), (44100, "PCM_16", 1), (16000, "ALAW", 4)]
)
def test_higher_storage_rate_keeps_highband_level(default, narrow, rate, subtype, tolerance_db):
    for call in np.array_split(narrow / 2, 3):
        stored = store_samples(signal.resample_poly(call, rate, 8000), rate, subtype)
        actual_db = measure_band_db(highband.extend(stored, default, rate=rate), 4300, 7500)
        assert actual_db == pytest.approx(measure_band_db(highband.extend(call, default), 4300, 7500), abs=tolerance_db)


@pytest.mark.parametrize("rate", [11025, 16000, 22050, 44100])
@pytest.mark.parametrize("is_dithered", [False, True])
@pytest.mark.parametrize("peak", [0.25, 0.9])
def test_8_bit_call_is_extended_and_8_bit_wideband_is_not(default, wide, narrow, rate, is_dithered, peak):
    for samples, source_rate in ((narrow, 8000), (wide, 16000)):
        resampled = soxr.resample(samples * peak / np.abs(samples).max(), source_rate, rate)
        dither = is_dithered * np.random.default_rng(0).triangular(-1, 0, 1, len(resampled)) / 128
        _, passages = run_extender(default, store_samples(resampled + dither, rate, "PCM_U8"), rate)
        assert [passage.extended for passage in passages] == [samples is narrow]


@pytest.mark.parametrize(("rate", "out_rate"), [(16000, 16000), (48000, 16000), (44100, 44100)])
def test_music_under_caller_keeps_its_highband(default, narrow, rate, out_rate):
    call = soxr.resample(narrow[:48000] / 2, 8000, rate)
    music = synthesize_music(len(call), rate) * call.std() / 8
    output, passages = run_extender(default, call + music, rate, out_rate)
    assert [passage.extended for passage in passages] == [True]

    highpass = signal.butter(12, 4500, "highpass", fs=out_rate, output="sos")
    expected, actual = (signal.sosfilt(highpass, samples) for samples in (soxr.resample(music, rate, out_rate), output))
    assert actual @ expected / (expected @ expected) == pytest.approx(1, abs=0.1)
    generated_db = measure_band_db(actual - expected, 4500, 7500, out_rate)
    assert generated_db > measure_band_db(highband.extend(narrow[:48000] / 2, default), 4500, 7500) - 6
    if out_rate > 16000:
        assert (
            measure_band_db(actual - expected, 9000, 20000, out_rate)
            < measure_band_db(expected, 9000, 20000, out_rate) - 40
        )


@pytest.mark.parametrize(("subtype", "rate"), [("PCM_U8", 11025), ("PCM_U8", 22050), ("ULAW", 16000), ("ALAW", 22050)])
def test_quantization_noise_is_removed(default, narrow, subtype, rate):
    stored = store_samples(soxr.resample(narrow[:48000] / 2, 8000, rate), rate, subtype)
    output = highband.extend(stored, default, strength=0, rate=rate, out_rate=rate)
    assert measure_band_db(output, 4500, 5000, rate) < measure_band_db(stored, 4500, 5000, rate) - 20


@pytest.mark.parametrize(
    "microphone",
    [
        lambda wide: wide,
        lambda wide: wide / 300,
        lambda wide: apply_codec(wide, "ulaw"),
        lambda wide: signal.lfilter(*signal.butter(2, 2500, fs=16000), wide).astype(np.float32),
        lambda wide: np.pad(wide[:48000], 16000 * 25),
        lambda wide: np.random.default_rng(0).normal(0, 0.1, 32000).astype(np.float32),
    ],
    ids=["clean", "quiet", "mu-law", "dull", "zero-padded", "white noise"],
)
def test_wideband_input_is_unchanged(default, wide, microphone):
    output, passages = run_extender(default, microphone(wide))
    np.testing.assert_array_equal(output, microphone(wide))
    assert [passage.extended for passage in passages] == [False]


@pytest.mark.parametrize("rate", [11025, 16000, 44100, 48000])
def test_only_caller_passage_is_extended(default, wide, narrow, rate):
    recorded = build_interview(wide, narrow, rate)
    output, (before, caller, after) = run_extender(default, recorded, rate, rate)
    assert (caller.start, caller.end) == pytest.approx((TURN_SECONDS, 2 * TURN_SECONDS), abs=0.2)
    assert (before.extended, caller.extended, after.extended) == (False, True, False)
    assert 3300 <= caller.bandwidth_hz <= 3900
    assert min(before.bandwidth_hz, after.bandwidth_hz) >= min(0.45 * rate, 7000)

    start, end = round(caller.start * rate), round(caller.end * rate)
    np.testing.assert_array_equal(output[:start], recorded[:start])
    np.testing.assert_array_equal(output[end:], recorded[end:])
    inside = slice((TURN_SECONDS * rate + rate // 4), 2 * TURN_SECONDS * rate - rate // 4)
    assert measure_band_db(output[inside], 4300, 5000, rate) > measure_band_db(recorded[inside], 4300, 5000, rate) + 30
    passband = signal.firwin(rate // 40 | 1, [600, 2200], pass_zero=False, fs=rate)
    assert measure_snr_db(*(signal.fftconvolve(samples, passband, "same") for samples in (recorded, output))) > 35


@settings(max_examples=12)
@given(
    st.sampled_from([6000, 8000, 11025, 16000, 22051, 48000]),
    st.sampled_from([8000, 11025, 16000, 48000]),
    st.sampled_from([0, 1e-4, 0.01, 0.4, 1]),
    st.lists(st.integers(0, 20001), max_size=12),
)
def test_blocks_match_single_call(default, wide, narrow, rate, out_rate, fraction, sizes):
    recorded = build_interview(wide, narrow, rate)
    with_music = np.roll(recorded, -TURN_SECONDS * rate)
    with_music[rate : 4 * rate] += synthesize_music(3 * rate, rate) / 50
    pair = np.stack([recorded, with_music])[:, : int(fraction * (len(recorded) - 7))]
    extender = highband.PassageExtender(default, rate=rate, out_rate=out_rate, channels=2)
    outputs = []
    for block in np.split(pair.copy(), np.cumsum(sizes, dtype=int), axis=1):
        outputs.append(extender(block))
        block[:] = 0.5  # like a reader that reuses its buffer
    actual = np.hstack([*outputs, extender(pair[:, :0], last=True)])
    assert actual.dtype == np.float32
    assert actual.shape[1] == int(pair.shape[1] * out_rate / rate + 0.5)
    for channel, row in enumerate(pair):
        expected, passages = run_extender(default, row, rate, out_rate)
        np.testing.assert_allclose(actual[channel], expected, atol=3e-4)
        assert extender.passages[channel] == passages


def test_8_khz_is_one_extended_passage(default, wide):
    calls = np.stack(
        [simulate_channel(wide, "narrow"), simulate_channel(wide, "lowpass"), np.zeros((len(wide) + 1) // 2)]
    )
    extender = highband.PassageExtender(default, channels=3)
    np.testing.assert_allclose(
        extender(calls, last=True)[0], highband.Extender(default)(calls[0], last=True), atol=2e-4
    )
    assert extender.extended_seconds == [calls.shape[1] / 8000] * 3
    assert extender.bandwidth_hz == pytest.approx([3050, 3900, 0], abs=200)


@pytest.mark.parametrize("split_index", [21_000, 37_111, 70_500])
def test_transition_is_detected_within_200_ms(default, wide, narrow, split_index):
    call = upsample_narrowband(narrow)
    for first, second in ((wide, call), (call, wide)):
        _, (before, after) = run_extender(
            default, np.r_[first[:split_index], second[split_index : split_index + 32000]]
        )
        assert (before.extended, after.extended) == (first is call, second is call)
        assert after.start == pytest.approx(split_index / 16000, abs=0.2)


def test_short_wideband_start_is_detected(default, wide, narrow):
    _, passages = run_extender(default, np.r_[wide[4000:20000], upsample_narrowband(narrow[24000:56000])])
    assert [passage.extended for passage in passages] == [False, True]
    assert passages[0].end == pytest.approx(1, abs=0.2)


def test_memory_is_bounded(default, wide, narrow):
    extender = highband.PassageExtender(default, rate=16000)
    allocated = []
    tracemalloc.start()
    for block in [np.zeros(20 * 16000, np.float32)] * 5 + [build_interview(wide, narrow, 16000)] * 5:
        extender(block)
        allocated.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated[4] - allocated[2] < 200_000  # bytes: a sixth of one block
    assert allocated[9] - allocated[7] < 200_000


def test_fades_lie_within_extended_passage():
    mixer = TrackMixer(1000)
    mixer.extended_gate.set_state(0.1, is_open=True)
    first = mixer(np.zeros(300, np.float32), np.ones(200, np.float32), last=False)
    mixer.extended_gate.set_state(0.2, is_open=False)
    fraction = np.r_[first, mixer(np.empty(0, np.float32), np.ones(100, np.float32), last=True)]
    np.testing.assert_allclose(fraction, np.interp(range(300), [100, 110, 190, 200], [0, 1, 1, 0]), atol=1e-6)


@given(st.lists(st.integers(0, 900), max_size=12))
def test_background_gate_adds_only_highband(sizes):
    times = np.arange(6400) / 32000
    low, high = np.sin(2 * np.pi * np.outer([3800, 12000], times)).astype(np.float32)
    mixer = TrackMixer(32000)
    mixer.extended_gate.set_state(0, is_open=True)
    mixer.background_gate.set_state(0.05, is_open=True)
    mixer.background_gate.set_state(0.15, is_open=False)
    outputs = [mixer(block, 0 * block, last=False) for block in np.split(low + high, np.cumsum(sizes, dtype=int))]
    actual = np.concatenate([*outputs, mixer(low[:0], low[:0], last=True)])
    np.testing.assert_allclose(actual, high * np.interp(times, [0.05, 0.06, 0.14, 0.15], [0, 1, 1, 0]), atol=1e-3)


def test_viterbi_matches_exhaustive_search():
    paths = np.array(list(product([0, 1], repeat=9)))
    costs = 2.5 * np.abs(np.diff(paths)).sum(axis=1)
    for log_odds in np.random.default_rng(0).normal(0, 2, (200, 9)):
        decoder = ViterbiDecoder(transition_cost=2.5, max_pending_frames=99)
        states = decoder(log_odds[:4], last=False) + decoder(log_odds[4:], last=True)
        np.testing.assert_array_equal(states, paths[np.argmax(paths @ log_odds - costs)])


@given(st.integers(0, 90))
def test_classifier_matches_naive_convolution(split_index):
    weights = load_bundled_weights()
    features = np.random.default_rng(split_index).normal(size=(90, len(weights.input_kernel))).astype(np.float32)
    hidden = np.maximum(features @ weights.input_kernel + weights.input_bias, 0)
    for kernel, bias, dilation in zip(weights.layer_kernels, weights.layer_biases, DILATIONS, strict=True):
        padded = np.pad(hidden, ((dilation, dilation), (0, 0)))
        context = [padded[[frame, frame + dilation, frame + 2 * dilation]].ravel() for frame in range(90)]
        hidden = hidden + np.maximum(context @ kernel + bias, 0)
    classifier = FrameClassifier(weights)
    in_blocks = np.r_[classifier(features[:split_index], last=False), classifier(features[split_index:], last=True)]
    np.testing.assert_allclose(in_blocks, hidden @ weights.output_kernel, rtol=1e-3, atol=1e-3)


def test_bandwidth_is_duration_weighted_median():
    host = Passage(0, 50, False, 7900)
    callers = [Passage(50, 51, True, 3000), Passage(51, 52, True, 3100), Passage(52, 60, True, 3600)]
    assert compute_median_bandwidth([host, *callers]) == 3600
    assert compute_median_bandwidth([host]) == 7900
