"""The example server, tested on loopback with a client written from the protocol's specification."""

import socket
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

import highband
from highband.pipeline.samples import quantize_pcm16
from tests.recordings import encode_with_sndfile

EXAMPLE = Path(__file__).parents[2] / "examples" / "audiosocket.py"
HANGUP = b"\x00\x00\x00"


@pytest.fixture(scope="module")
def port():
    with subprocess.Popen([sys.executable, EXAMPLE, "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            host, port_text = server.stdout.readline().split()[-1].split(":")
            assert host == "127.0.0.1"
            yield int(port_text)
        finally:
            server.terminate()


def pack_message(message_type, payload):
    return bytes([message_type]) + len(payload).to_bytes(2, "big") + payload


def open_call(port):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(pack_message(0x01, uuid.uuid4().bytes))
        return connection.makefile("rwb")


def send_bytes(call_file, data):
    call_file.write(data)
    call_file.flush()


def receive_audio(call_file):
    header = call_file.read(3)
    assert header[0] == 0x12
    return np.frombuffer(call_file.read(int.from_bytes(header[1:], "big")), "<i2")


def test_concurrent_calls_are_independent(port, default, narrow):
    calls = quantize_pcm16(narrow[8000:16000]).astype("<i2").reshape(2, -1, 160)
    with open_call(port) as first, open_call(port) as second:
        send_bytes(first, pack_message(0x03, b"5"))  # DTMF
        received = [[], []]
        for packets in calls.transpose(1, 0, 2):
            for call_file, packet, replies in zip((first, second), packets, received, strict=True):
                message = pack_message(0x10, packet.tobytes())
                send_bytes(call_file, message[:2])  # TCP may split a message anywhere
                send_bytes(call_file, message[2:])
                replies.append(receive_audio(call_file))
        send_bytes(first, HANGUP)
        assert first.read() == b""
    for call, replies in zip(calls, received, strict=True):
        np.testing.assert_allclose(np.concatenate(replies), 32768 * highband.Stream(default).push(call.ravel()), atol=8)


@pytest.mark.parametrize(
    "invalid", [pack_message(0x10, bytes(99)), pack_message(0x12, bytes(640))], ids=["half a sample", "16 kHz"]
)
def test_invalid_audio_ends_only_its_call(port, invalid):
    with open_call(port) as valid_call, open_call(port) as invalid_call:
        send_bytes(invalid_call, invalid)
        assert invalid_call.read() == HANGUP
        send_bytes(valid_call, pack_message(0x10, bytes(40000)))  # whose reply is too long for one message
        assert len(receive_audio(valid_call)) + len(receive_audio(valid_call)) == 40000


@pytest.mark.parametrize("law", ["ULAW", "ALAW"])
@pytest.mark.parametrize("gain", [0, 0.1, 1])
def test_g711_call_is_ended_before_any_noise(port, narrow, law, gain):
    codes = encode_with_sndfile(gain * narrow[:32000], "RAW", law)
    with open_call(port) as call_file:
        for start in range(0, len(codes), 160):
            send_bytes(call_file, pack_message(0x10, codes[start : start + 160]))
            if call_file.peek(1)[:1] == HANGUP[:1]:
                return
            assert np.abs(receive_audio(call_file)).max() < 300
    assert (law, gain) == ("ULAW", 0)  # mu-law silence is also silence as PCM


@pytest.mark.parametrize("packet_size", [20, 160])
def test_loud_or_short_packets_of_another_codec_return_no_noise(port, packet_size):
    samples = np.random.default_rng(0).normal(size=1600) * np.repeat([0.3, 0.01], 800)  # ambiguous while it is loud
    codes = encode_with_sndfile(samples.clip(-1, 1), "RAW", "ULAW")
    with open_call(port) as call_file:
        for start in range(0, len(codes), packet_size):
            send_bytes(call_file, pack_message(0x10, codes[start : start + packet_size]))
            if call_file.peek(1)[:1] == HANGUP[:1]:
                return
            assert not receive_audio(call_file).any()
    pytest.fail("the server did not hang up")


def test_loud_pcm_is_not_taken_for_g711(port, narrow):
    tones = [0.9 * np.sin(2 * np.pi * frequency / 8000 * np.arange(800)) for frequency in (425, 1000, 2100, 3400)]
    samples = quantize_pcm16(np.r_[narrow[:16000], 100 * narrow[:16000], *tones]).astype("<i2")
    with open_call(port) as call_file:
        for packet in samples.reshape(-1, 160):
            send_bytes(call_file, pack_message(0x10, packet.tobytes()))
            assert len(receive_audio(call_file)) == 320
