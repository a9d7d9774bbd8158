"""The network in NumPy, with random weights that vary every synthesis parameter."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from highband.pipeline.dsp.excitation import NOISE_PERIOD_FRAMES, make_noise_spectra
from highband.pipeline.models.network import batching, estimator
from highband.pipeline.models.network.analysis import FEATURE_COUNT, FRAME_SIZE, analyse_frames
from highband.pipeline.models.network.processor import NetworkProcessor
from highband.pipeline.models.network.recurrence import scan_recurrence
from highband.pipeline.network_config import NetworkConfig
from highband.pipeline.simulation.channels import upsample_narrowband
from tests.support import measure_band_db, measure_snr_db
lazy from highband.pipeline.models.network import training

CONFIG = NetworkConfig(layer_count=2, width=16, recurrent_size=8, hidden_size=16, has_noise_excitation=True)
NOISELESS_CONFIG = msgspec.structs.replace(CONFIG, has_noise_excitation=False)
WEIGHTS = estimator.initialize_weights(CONFIG, seed=0)
WEIGHTS["output_matrix"] *= 10


def create_processor(strength=1.0, channel_count=1):
    return NetworkProcessor(CONFIG, WEIGHTS, strength, channel_count)


def extend_signal(narrowband, strength=1.0):
    return create_processor(strength)(narrowband[None], True)[0]


@pytest.fixture(scope="module")
def speech(narrow):
    return narrow[:12_000] / 4


@given(st.integers(1, 70))
def test_scan_matches_sequential_loop(length):
    rng = np.random.default_rng(length)
    decay, inputs = rng.random((2, length, 3), np.float32)
    state = initial = rng.random(3, np.float32)
    expected = []
    for frame_decay, frame_input in zip(decay, inputs, strict=True):
        state = frame_decay * state + frame_input
        expected.append(state)
    np.testing.assert_allclose(scan_recurrence(decay, inputs, initial), expected, rtol=1e-5)


def test_numpy_output_matches_jax(narrow):
    jax = pytest.importorskip("jax")
    inputs = narrow[: 2 * (batching.SEGMENT_HOPS + batching.LOOKAHEAD_HOPS) * 80].reshape(2, -1) / 4
    batch = batching.build_batch(inputs, None, noise_offsets=np.zeros(2, int))
    expected = np.asarray(jax.jit(training.extend_batch, static_argnums=1)(WEIGHTS, CONFIG, batch))
    assert (
        measure_snr_db(expected, create_processor(channel_count=2)(inputs, True)[:, : batching.SEGMENT_HOPS * 160]) > 80
    )


def test_accelerator_scan_matches_numpy(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("jax"), "default_backend", lambda: "gpu")
    decay, inputs = np.random.default_rng(0).random((2, 9, 3), np.float32)
    actual = np.asarray(training._scan_in_jax(decay, inputs, decay[0]))
    np.testing.assert_allclose(actual, scan_recurrence(decay, inputs, decay[0]), rtol=1e-5)


@given(boundaries=st.lists(st.integers(0, 12_000), max_size=6))
def test_streaming_matches_offline_within_30_ms_delay(speech, boundaries):
    processor = create_processor()
    input_length = 0
    outputs = []
    for block in np.split(speech, sorted(boundaries)):
        outputs.append(processor(block[None], False)[0])
        input_length += len(block)
        assert 0 <= 2 * input_length - sum(map(len, outputs)) <= 480
    outputs.append(processor(speech[None, :0], True)[0])
    assert measure_snr_db(extend_signal(speech), np.concatenate(outputs)) > 80


def test_reset_affects_one_channel(speech):
    processor = create_processor(channel_count=2)
    inputs = np.stack([speech, speech[::-1]])
    first_output = processor(inputs[:, :4000], False)
    processor.reset(0)
    output = np.concatenate([first_output, processor(inputs[:, 4000:], True)], axis=1)
    assert measure_snr_db(extend_signal(speech[4000:]), output[0, 8000:]) > 80
    assert measure_snr_db(extend_signal(inputs[1].copy()), output[1]) > 80


def test_identical_channels_give_identical_output(speech):
    output = create_processor(channel_count=3)(np.stack([speech, speech[::-1], speech]), True)
    assert measure_snr_db(output[0], output[2]) > 100
    assert measure_snr_db(extend_signal(speech), output[2]) > 80


def test_noise_wraps_independently_of_blocks(narrow):
    assert len(narrow) > 80 * NOISE_PERIOD_FRAMES
    processor = create_processor()
    outputs = [processor(block[None] / 4, False)[0] for block in np.array_split(narrow, 37)]
    assert measure_snr_db(extend_signal(narrow / 4)[: sum(map(len, outputs))], np.concatenate(outputs)) > 80


def test_noise_spectra_are_a_consistent_white_stft():
    spectra = make_noise_spectra()
    np.testing.assert_allclose(np.mean(np.abs(spectra[:, 1:]) ** 2, axis=0), 1, atol=0.15)
    frames = np.fft.irfft(spectra)
    samples = (frames[:, :160] + np.roll(frames[:, 160:], 1, axis=0)).ravel()  # Hann windows overlap-add to one
    expected = np.fft.rfft(samples.reshape(-1, 320) * signal.get_window("hann", 320))
    np.testing.assert_allclose(spectra[::2], expected, atol=1e-4)


def test_closed_gate_only_upsamples(speech):
    weights = WEIGHTS | {"output_bias": np.r_[WEIGHTS["output_bias"][:-1], -50].astype(np.float32)}
    assert (
        measure_snr_db(extend_signal(speech, 0), NetworkProcessor(CONFIG, weights, 1.0, 1)(speech[None], True)[0]) > 100
    )


def test_converted_weights_keep_highband_level(speech):
    noiseless = estimator.initialize_weights(NOISELESS_CONFIG, seed=1)
    noiseless["output_bias"][-20:] += 2
    converted = estimator.convert_weights(noiseless, NOISELESS_CONFIG, CONFIG)
    before, after = (
        NetworkProcessor(config, weights, 1.0, 1)(speech[None], True)[0]
        for config, weights in ((NOISELESS_CONFIG, noiseless), (CONFIG, converted))
    )
    assert measure_band_db(after, 4500, 7000) == pytest.approx(
        measure_band_db(before, 4500, 7000), abs=1.5
    )  # the gate: -1 dB
    assert (
        measure_band_db(after - before, 4500, 7000) > measure_band_db(before, 4500, 7000) - 4
    )  # half of it is now noise
    np.testing.assert_equal(estimator.convert_weights(converted, CONFIG, CONFIG), converted)


def test_output_scales_with_input_level(speech):
    assert measure_snr_db(extend_signal(speech), extend_signal(speech / 1000) * 1000) > 70


def test_strength_scales_highband(speech):
    assert measure_snr_db(upsample_narrowband(speech), extend_signal(speech, 0)) > 40
    levels_db = [measure_band_db(extend_signal(speech / 8, strength), 4500, 7500) for strength in (0.5, 1, 2)]
    assert np.diff(levels_db) == pytest.approx([6, 6], abs=0.1)


def test_strength_above_one_preserves_passband(speech):
    nominal, doubled = (extend_signal(speech / 8, strength) for strength in (1, 2))
    assert measure_band_db(doubled - nominal, 0, 2300) < measure_band_db(nominal, 0, 2300) - 50


def test_attenuation_is_limited_to_6_db(speech):
    muting_weights = WEIGHTS | {"output_bias": np.full_like(WEIGHTS["output_bias"], -50)}
    muting_weights["output_bias"][-1] = 50  # opens the gate
    output = NetworkProcessor(CONFIG, muting_weights, 1.0, 1)(speech[None], True)[0]
    for band_hz in ((150, 300), (2700, 3400)):
        assert measure_band_db(output, *band_hz) - measure_band_db(
            upsample_narrowband(speech), *band_hz
        ) == pytest.approx(-6, abs=0.5)


def test_parameters_depend_on_lookahead_frame():
    features = np.random.default_rng(0).normal(-3, 1, (2, 1, FEATURE_COUNT)).astype(np.float32)
    amplitude = np.ones((2, 1, 1), np.float32)
    state = estimator.RecurrentState.from_zeros(CONFIG, channel_count=1)
    before, _ = estimator.estimate_parameters(WEIGHTS, features, amplitude, state, scan_recurrence)
    features[1] += 1
    after, _ = estimator.estimate_parameters(WEIGHTS, features, amplitude, state, scan_recurrence)
    assert np.abs(after - before).max() > 0.01


def test_excitation_has_unit_power():
    frames = np.random.default_rng(0).normal(0, 0.01, (3, 2, FRAME_SIZE)).astype(np.float32)
    power = np.abs(analyse_frames(frames).excitation) ** 2
    np.testing.assert_allclose(power[..., 2:8].mean(axis=-1), 1, rtol=1e-5)
    np.testing.assert_allclose(power[..., 48:160], 1, rtol=1e-5)
    assert not power[..., 8:48].any()


def test_packed_weights_round_trip():
    weights = {name: values + np.float32(0.5) for name, values in WEIGHTS.items()}
    np.testing.assert_equal(estimator.unpack_weights(estimator.pack_weights(weights)), weights)


def test_segments_are_aligned_and_within_one_utterance():
    lengths = np.array([50, 400, 230])
    hop_numbers = np.arange(1, lengths.sum() + 1, dtype=np.float32)[:, None]
    narrowband, wideband = hop_numbers.repeat(80, 1), hop_numbers.repeat(160, 1)
    analysis, targets, _ = next(batching.generate_batches(narrowband, wideband, lengths, 32, np.random.default_rng(0)))
    for segment, hops in enumerate(targets[:, ::160]):
        unpadded = hops[hops > 0]
        assert (np.diff(unpadded) == 1).all()
        assert len(set(np.searchsorted(np.cumsum(lengths), unpadded))) == 1
        mean_of_first_two_hops = 2 * analysis.spectrum[1, segment, 0].real
        assert mean_of_first_two_hops == pytest.approx(unpadded[0] + 0.5, abs=0.02)
