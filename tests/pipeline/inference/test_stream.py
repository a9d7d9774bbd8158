import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import highband
from highband.pipeline.dsp.concealment import HISTORY_SAMPLES, PacketLossConcealer, estimate_pitch_period
from highband.pipeline.samples import decode_packets, quantize_pcm16
from tests.pipeline.small_models import build_small_model
from tests.support import measure_band_db, measure_snr_db

PACKET_LENGTH = 160
TIMES = np.arange(8000)


@pytest.fixture(scope="module", params=["default", "delta"])
def model(request, default, wide, narrow):
    return default if request.param == "default" else build_small_model(request.param, wide, narrow)


@pytest.fixture(scope="module")
def calls(narrow):
    return narrow[:48000].reshape(3, -1)


def split_packets(samples):
    return np.split(samples, samples.shape[-1] // PACKET_LENGTH, axis=-1)


def synthesize_vowel(period):
    return sum(0.2 / k * np.sin(2 * np.pi * k * TIMES / period + k) for k in range(1, 6)).astype(np.float32)


@settings(max_examples=5)
@given(st.lists(st.integers(0, 900), max_size=20))
def test_batched_calls_match_separate_calls(model, calls, sizes):
    stream = highband.Stream(model, channels=3)
    pushed = [stream.push(block) for block in np.split(calls, np.cumsum(sizes, dtype=int), axis=1)]
    streamed = np.hstack([*pushed, stream.flush()])
    assert not streamed[:, : stream.delay].any()
    np.testing.assert_allclose(streamed[:, stream.delay :], [highband.extend(call, model) for call in calls], atol=2e-4)


def push_with_reset(model, calls, first_call_length, previous_call):
    """Return the output of channel 1 after its reset, and the entire output of channel 0."""
    stream = highband.Stream(model, channels=2)
    first = stream.push([calls[0, :first_call_length], previous_call[:first_call_length]])
    stream.reset(1)
    second = np.hstack([stream.push(block) for block in split_packets(calls[:2, first_call_length:][:, :6400])])
    return second[1], np.r_[first[0], second[0]]


@pytest.mark.parametrize("first_call_length", [37, 80, 4800, 4837])
def test_reset_clears_only_its_channel(model, calls, first_call_length):
    after_speech, other_channel = push_with_reset(model, calls, first_call_length, previous_call=calls[2])
    after_silence, _ = push_with_reset(model, calls, first_call_length, previous_call=0 * calls[2])
    np.testing.assert_allclose(after_speech, after_silence, atol=1e-6)
    np.testing.assert_allclose(
        other_channel, highband.Stream(model).push(calls[0, : len(other_channel) // 2]), atol=2e-4
    )


@pytest.mark.parametrize("start", [0, 80, 4800])
def test_reset_channel_matches_new_stream(model, calls, start):
    calls = np.roll(calls, start - 4800, axis=1)  # so that the new call begins in mid-word
    second, _ = push_with_reset(model, calls, start, previous_call=calls[2])
    np.testing.assert_allclose(second, highband.Stream(model).push(calls[1, start : start + 6400]), atol=2e-4)


def test_input_buffer_may_be_reused(default, calls):
    stream = highband.Stream(default)
    buffer = np.empty(50, np.float32)
    pushed = []
    for block in np.split(calls[0, :4000], 80):
        buffer[:] = block
        pushed.append(stream.push(buffer))
    np.testing.assert_allclose(np.concatenate(pushed), highband.Stream(default).push(calls[0, :4000]), atol=2e-4)


def test_use_after_flush_raises(default):
    stream = highband.Stream(default)
    assert len(stream.flush()) == stream.delay
    for call in (lambda: stream.push(np.zeros(PACKET_LENGTH)), stream.flush, stream.reset):
        with pytest.raises(highband.HighbandError, match="has ended"):
            call()


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda stream: stream.push(np.zeros(PACKET_LENGTH)), r"shape \(2, samples\)"),
        (lambda stream: stream.push(np.full((2, PACKET_LENGTH), np.nan)), "not finite"),
        (lambda stream: stream.push(np.zeros((2, PACKET_LENGTH)), lost=[2]), "from 0 to 1"),
        (lambda stream: stream.push(np.zeros((2, PACKET_LENGTH)), lost=[False, True]), "must be an integer"),
        (lambda stream: stream.push(np.zeros((2, PACKET_LENGTH)), lost=True), "list of channel indices"),
        (lambda stream: stream.push([np.zeros(PACKET_LENGTH), np.zeros(80)]), "differ in length"),
        (lambda stream: stream.push(bytes(PACKET_LENGTH)), "push_bytes"),
        (lambda stream: stream.reset(-1), "from 0 to 1"),
        (lambda stream: stream.push_bytes(bytes(2), "ulaw"), "a list of 2 packets"),
        (lambda stream: stream.push_bytes([bytes(160), bytes(80)], "ulaw"), "from 80 to 160 bytes"),
        (lambda stream: stream.push_bytes([bytes(3), bytes(5)], "pcm"), "from 3 to 5 bytes"),
        (lambda stream: stream.push_bytes(["a", "b"], "ulaw"), "must be bytes"),
        (lambda stream: stream.push_bytes([bytes(2), bytes(2)], "mulaw"), "'ulaw'"),
    ],
)
def test_invalid_block_leaves_state_unchanged(default, calls, invalid_call, message):
    stream = highband.Stream(default, channels=2)
    with pytest.raises(highband.HighbandError, match=message):
        invalid_call(stream)
    block = calls[:2, 4000:5000]
    np.testing.assert_array_equal(stream.push(block), highband.Stream(default, channels=2).push(block))


@pytest.mark.parametrize(
    ("encoding", "packet", "samples"),
    [
        ("ulaw", b"\x00\x80\xff\xfe", [-32124, 32124, 0, 8]),
        ("alaw", b"\x2a\xaa\xd5\x55", [-32256, 32256, 8, -8]),
        ("pcm", b"\x01\x00\x00\x80", [1, -32768]),
    ],
)
def test_decoding_matches_standard_values(encoding, packet, samples):
    assert (decode_packets([packet], encoding) * 32768).tolist() == [samples]


def test_quantization_rounds_and_clips():
    assert quantize_pcm16(np.array([1, -1.5, 0.6 / 32768, -0.4 / 32768], np.float32)).tolist() == [32767, -32768, 1, 0]


def test_push_bytes_matches_push(default, calls):
    byte_stream, array_stream = (highband.Stream(default, channels=2) for _ in range(2))
    for index, block in enumerate(split_packets(quantize_pcm16(calls[:2, :8000]))):
        lost = {30: [1], 31: [0, 1]}.get(index, [])
        sent = [None if channel in lost else row.tobytes() for channel, row in enumerate(block)]
        assert byte_stream.push_bytes(sent, "pcm") == [
            row.tobytes() for row in quantize_pcm16(array_stream.push(block, lost=lost))
        ]
    assert byte_stream.flush_bytes() == [row.tobytes() for row in quantize_pcm16(array_stream.flush())]


@settings(max_examples=10)
@given(st.lists(st.integers(0, 401), max_size=20))
def test_pcm_packets_may_split_samples(default, calls, sizes):
    codes = quantize_pcm16(calls[:2, 4000:8000]).astype("<i2").view(np.uint8)
    stream = highband.Stream(default, channels=2)
    blocks = np.split(codes, np.cumsum(sizes, dtype=int), axis=1)
    outputs = [stream.push_bytes([row.tobytes() for row in block], "pcm") for block in blocks]
    actual = [np.frombuffer(b"".join(channel), "<i2") for channel in zip(*outputs, strict=True)]
    np.testing.assert_allclose(
        actual, quantize_pcm16(highband.Stream(default, channels=2).push(codes.view("<i2"))), atol=8
    )


@pytest.mark.parametrize("event", ["one lost", "all lost", "reset"])
def test_odd_pcm_packets_stay_aligned(default, event):
    """Bytes that are paired wrongly turn the constant 0x0140 into 0x4001."""
    content = b"\x40\x01" * 4000
    stream = highband.Stream(default, channels=2)
    offsets = np.zeros(2, int)
    for index in range(20):
        if index == 3 and event == "reset":
            stream.reset(1)
            offsets[1] = 0
        is_lost = [index == 3 and event == "all lost", index == 3 and event != "reset"]
        sent = [None if lost else content[offset : offset + 321] for lost, offset in zip(is_lost, offsets, strict=True)]
        output = stream.push_bytes(sent, "pcm")
        offsets += 321
    np.testing.assert_allclose([np.frombuffer(row, "<i2").mean() for row in output], 0x0140, rtol=0.05)


def test_reset_discards_pending_byte(default, calls):
    packet = quantize_pcm16(calls[0, 4000:5000]).astype("<i2").tobytes()
    stream = highband.Stream(default)
    assert stream.push_bytes(b"\x7f", "pcm") == b""
    stream.reset()
    assert stream.push_bytes(packet, "pcm") == highband.Stream(default).push_bytes(packet, "pcm")


def test_lost_packet_has_previous_length(default):
    stream = highband.Stream(default)
    sizes = [len(stream.push_bytes(packet, "alaw")) for packet in (None, bytes(240), b"", None)]
    assert sizes == [640, 960, 0, 960]


@given(st.integers(61, 120))
def test_pitch_period_is_found(period):
    assert estimate_pitch_period(synthesize_vowel(period)[:HISTORY_SAMPLES]) == period


def test_concealment_avoids_click(default):
    def run_stream(replace_packet):
        stream = highband.Stream(default)
        sent = split_packets(synthesize_vowel(73.3)[:3200])
        sent[10] = replace_packet(sent[10])
        return np.concatenate([stream.push(packet) for packet in sent])[3200:4800]

    intact = run_stream(lambda packet: packet)
    concealed = run_stream(lambda packet: None)
    silenced = run_stream(np.zeros_like)
    assert measure_snr_db(intact, concealed) > measure_snr_db(intact, silenced) + 8
    assert measure_band_db(concealed, 2000, 8000) < measure_band_db(silenced, 2000, 8000) - 15


def test_long_loss_fades_and_recovers():
    concealer = PacketLossConcealer(2)
    sent = np.stack([synthesize_vowel(70), synthesize_vowel(90)])[:, :1600]
    concealed = np.hstack([concealer(block, [1] if 3 <= n < 8 else []) for n, block in enumerate(split_packets(sent))])
    np.testing.assert_array_equal(concealed[0], sent[0])
    np.testing.assert_allclose(concealed[1, :560], sent[1, :560], atol=1e-5)
    assert not concealed[1, 960:1281].any()
    np.testing.assert_array_equal(concealed[1, 1312:], sent[1, 1312:])


def test_reset_clears_concealment_history(default):
    stream = highband.Stream(default)
    stream.push(synthesize_vowel(70))
    stream.reset()
    assert np.abs([stream.push(None) for _ in range(2)]).max() < 1e-6
