"""A loopback server for Asterisk's AudioSocket: each caller hears their own voice back, with its highband restored.

    python examples/audiosocket.py 9092

In Asterisk's dialplan, ``c(slin)`` selects the 8 kHz linear PCM that this server needs:

    exten => 100,1,Dial(AudioSocket/127.0.0.1:9092/40325ec2-5efd-4bd3-805f-53576e581d13/c(slin))

AudioSocket runs over TCP. A message is a one-byte type, a two-byte big-endian length, and that many bytes of payload.
This server receives 8 kHz audio and replies with 16 kHz audio, so its client must support that message type. Add your
own processing, such as speech recognition, where the reply is sent.
"""

import asyncio
import io
import struct
import sys
from contextlib import closing, suppress
from enum import IntEnum

import numpy as np
import soundfile

import highband

HOST = "127.0.0.1"  # the protocol has no authentication, so only local clients may connect
HEADER = struct.Struct(">BH")
MAX_PAYLOAD_BYTES = 0xFFFE  # the largest length that is a whole number of samples
MIN_DETECTION_BYTES = 80  # 10 ms of G.711
MIN_NOISE_ROUGHNESS = 5e-4  # anything smoother is too quiet to be G.711 that is misread as PCM
MIN_ROUGHNESS_RATIO = 8


class MessageType(IntEnum):
    """The message types that this server handles. Audio is 16-bit little-endian mono."""

    HANGUP = 0x00
    AUDIO_8_KHZ = 0x10
    AUDIO_16_KHZ = 0x12
    ERROR = 0xFF


UNSUPPORTED_AUDIO_TYPES = range(0x11, 0x19)  # 12 kHz and above


def pack_message(message_type: MessageType, payload: bytes = b"") -> bytes:
    """Return the bytes of a message."""
    return HEADER.pack(message_type, len(payload)) + payload


def measure_roughness(payload: bytes, subtype: str) -> float:
    """Decode `payload` as soundfile's `subtype`, and return its power with high frequencies emphasized."""
    samples, _ = soundfile.read(io.BytesIO(payload), format="RAW", subtype=subtype, samplerate=8000, channels=1)
    return float(np.mean(np.diff(samples) ** 2) + 0.01 * np.mean(samples**2))


def detect_codec(payload: bytes) -> str | None:
    """Return "pcm" or a description of the codec of `payload`, or None if it is ambiguous, as silence can be.

    Without ``c(slin)``, Asterisk sends the caller's own codec under the message type of 8 kHz PCM. Audio that is
    decoded with the wrong codec becomes loud noise, so the correct one gives by far the smoothest signal.
    """
    if len(payload) % 2:
        return "compressed"
    pcm_roughness = measure_roughness(payload, "PCM_16")
    g711_roughness = min(measure_roughness(payload, law) for law in ("ULAW", "ALAW"))
    if pcm_roughness > max(MIN_ROUGHNESS_RATIO * g711_roughness, MIN_NOISE_ROUGHNESS):
        return "mu-law, A-law or another codec"
    return "pcm" if g711_roughness > MIN_ROUGHNESS_RATIO * pcm_roughness else None


async def echo_call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, stream: highband.Stream) -> None:
    """Reply to each audio message of one call until it ends. The call's UUID and DTMF messages are ignored."""
    codec = None
    unexamined = b""  # audio that awaits codec detection
    while True:
        message_type, length = HEADER.unpack(await reader.readexactly(HEADER.size))
        payload = await reader.readexactly(length)
        if message_type in (MessageType.HANGUP, MessageType.ERROR):
            return
        if message_type in UNSUPPORTED_AUDIO_TYPES:
            raise highband.HighbandError(f"audio of type {message_type:#x} is not at 8 kHz: add /c(slin) to Dial()")
        if message_type == MessageType.AUDIO_8_KHZ:
            if codec is None and len(unexamined := unexamined + payload) >= MIN_DETECTION_BYTES:
                codec = detect_codec(unexamined)
                unexamined = b""
            if codec not in ("pcm", None):
                raise highband.HighbandError(f"audio is {codec}, not linear PCM: add /c(slin) to Dial()")
            wide = stream.push_bytes(payload if codec else bytes(len(payload)), "pcm")  # silence until it is known
            for start in range(0, len(wide), MAX_PAYLOAD_BYTES):
                writer.write(pack_message(MessageType.AUDIO_16_KHZ, wide[start : start + MAX_PAYLOAD_BYTES]))
            await writer.drain()


async def serve_calls(port: int) -> None:
    """Accept calls on `port` until interrupted. Port 0 selects any free port."""
    model = highband.load()

    async def handle_call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):  # a disconnect is a hangup
            try:
                await echo_call(reader, writer, highband.Stream(model))
            except highband.HighbandError as error:
                print(f"call ended: {error}", file=sys.stderr)
                writer.write(pack_message(MessageType.HANGUP))

    async with await asyncio.start_server(handle_call, HOST, port) as server:
        print(f"listening on {HOST}:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(serve_calls(int(sys.argv[1]) if len(sys.argv) > 1 else 9092))
