"""Live calls: each input block immediately yields an output block of the same duration, with a fixed delay."""

from collections.abc import Buffer, Iterable, Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from highband.pipeline.dsp.concealment import PacketLossConcealer
from highband.pipeline.errors import HighbandError
from highband.pipeline.inference.extender import BlockValidator
from highband.pipeline.models.base import Model
from highband.pipeline.samples import Encoding, decode_bytes, quantize_pcm16, stack_packets
from highband.pipeline.typing import Array

DEFAULT_PACKET_LENGTH = 160  # samples: 20 ms
NO_CHANNELS = ()

type Packet = Buffer | None


class Stream:
    """Extends live 8 kHz audio: n input samples yield 2n output samples at 16 kHz, with a fixed delay.

    A stream is not thread-safe. An invalid block raises `HighbandError` and leaves the state unchanged.

    Parameters
    ----------
    model
        A result of `highband.load`.
    strength
        The level of the highband: 0 adds nothing, 1 is the model's estimate, and 2 is the brightest.
    channels
        The number of concurrent calls, which are computed together as the rows of ``(channel, sample)`` blocks.
        By default blocks are one-dimensional.

    Attributes
    ----------
    delay : int
        The number of 16 kHz samples by which the output lags the input.
    """

    def __init__(self, model: Model, strength: float = 1.0, *, channels: int | None = None) -> None:
        self._validator = BlockValidator(model, strength, channels)
        self._channel_count = self._validator.channel_count
        self._processor = model.create_processor(float(strength), self._channel_count)
        self._concealer = PacketLossConcealer(self._channel_count)
        self._pcm_aligner = _PcmAligner(self._channel_count)
        self.delay = self._processor.delay
        self._output_buffer: Array = np.zeros((self._channel_count, self.delay), np.float32)
        self._stale_counts: dict[int, int] = {}  # by reset channel, the output samples that remain of its old call
        self._packet_length = DEFAULT_PACKET_LENGTH  # of the most recent non-empty block

    def push(self, narrow: ArrayLike | None, *, lost: Iterable[int] = NO_CHANNELS) -> Array:
        """Process one block.

        Parameters
        ----------
        narrow : (sample,) or (channel, sample), or None
            8 kHz audio: floats with full scale at 1, or int16 or int32 PCM. None means that every channel lost
            a packet as long as the previous one.
        lost
            Indices of the channels that lost this packet. Packet loss concealment replaces their rows.

        Returns
        -------
        (2 * sample,) or (channel, 2 * sample)
            The next float32 samples at 16 kHz.
        """
        if narrow is None:
            narrow = self._create_silence(self._packet_length)
            lost = range(self._channel_count)
        lost = NO_CHANNELS if lost is NO_CHANNELS else self._validate_lost(lost)
        samples = self._concealer(self._validator.validate_block(narrow, last=False), lost)
        self._packet_length = samples.shape[1] or self._packet_length
        return self._delay_output(self._processor(samples, False), 2 * samples.shape[1])

    @overload
    def push_bytes(self, packets: Packet, encoding: Encoding) -> bytes: ...
    @overload
    def push_bytes(self, packets: Sequence[Packet], encoding: Encoding) -> list[bytes]: ...
    def push_bytes(self, packets: Packet | Sequence[Packet], encoding: Encoding) -> bytes | list[bytes]:
        """Process one packet of raw bytes for each channel.

        Parameters
        ----------
        packets
            One packet or, if `channels` is set, a list of packets of equal size. None denotes a lost packet.
        encoding
            ``"ulaw"``, ``"alaw"``, or ``"pcm"`` for 16-bit little-endian samples. If a PCM packet ends within a
            sample, the channel's next packet completes that sample.

        Returns
        -------
        bytes or list of bytes
            16-bit little-endian PCM at 16 kHz, as a list if `channels` is set.
        """
        packets = self._list_packets(packets)
        lost = [channel for channel, packet in enumerate(packets) if packet is None]
        received = [packet for packet in packets if packet is not None]
        if not received:
            if encoding != "pcm" or self._pcm_aligner.packet_size % 2 == 0:
                return self._encode_output(self.push(None))
            received = [bytes(self._pcm_aligner.packet_size)]
        codes = stack_packets([received[0] if packet is None else packet for packet in packets])
        if encoding == "pcm":
            codes = self._pcm_aligner.align_samples(codes, lost)
        return self._encode_output(self.push(self._validator.restore_shape(decode_bytes(codes, encoding)), lost=lost))

    def flush(self) -> Array:
        """Return the final `delay` samples of each channel, and end the stream."""
        samples = self._validator.validate_block(self._create_silence(0), last=True)
        return self._delay_output(self._processor(samples, True), self.delay)

    def flush_bytes(self) -> bytes | list[bytes]:
        """Return the result of `flush` in the format of `push_bytes`."""
        return self._encode_output(self.flush())

    def reset(self, channel: int = 0) -> None:
        """Start a new call on `channel`. As in a new stream, its next `delay` output samples are silence."""
        self._validator.require_open()
        channel = self._validator.validate_channel(channel)
        self._processor.reset(channel)
        self._concealer.reset(channel)
        self._pcm_aligner.reset(channel)
        self._stale_counts[channel] = self.delay

    def _create_silence(self, sample_count: int) -> Array:
        return self._validator.restore_shape(np.zeros((self._channel_count, sample_count), np.float32))

    def _delay_output(self, processed: Array, sample_count: int) -> Array:
        """Append ``(channel, sample)`` `processed` to the output buffer, then remove and return `sample_count`."""
        buffered = np.concatenate([self._output_buffer, processed], axis=1)
        self._output_buffer = buffered[:, sample_count:]
        wide = buffered[:, :sample_count]
        if self._stale_counts:
            for channel, count in self._stale_counts.items():
                wide[channel, :count] = 0  # the next caller must not hear the end of the previous call
            self._stale_counts = {
                channel: count - sample_count for channel, count in self._stale_counts.items() if count > sample_count
            }
        return self._validator.restore_shape(wide)

    def _validate_lost(self, lost: Iterable[int]) -> set[int]:
        if not isinstance(lost, Iterable):
            raise HighbandError(f"lost must be a list of channel indices, got {lost!r}; push None if all are lost")
        return set(map(self._validator.validate_channel, lost))

    def _list_packets(self, packets: Packet | Sequence[Packet]) -> Sequence[Packet]:
        """Return `packets` as a sequence with one entry per channel."""
        if packets is None:
            return [None] * self._channel_count
        if self._validator.is_flat:
            if isinstance(packets, Buffer):
                return [packets]
            raise HighbandError(f"packets must be bytes, got {type(packets).__name__}; decode base64 payloads first")
        if isinstance(packets, list | tuple) and len(packets) == self._channel_count:
            return packets
        actual = len(packets) if isinstance(packets, list | tuple) else type(packets).__name__
        raise HighbandError(f"packets must be a list of {self._channel_count} packets, got {actual}")

    def _encode_output(self, wide: Array) -> bytes | list[bytes]:
        pcm = quantize_pcm16(wide).astype("<i2", copy=False)
        return pcm.tobytes() if self._validator.is_flat else [row.tobytes() for row in pcm]


class _PcmAligner:
    """Carries the bytes of each channel's incomplete 16-bit sample over to its next packet."""

    def __init__(self, channel_count: int) -> None:
        self.packet_size = 0  # bytes in the most recent non-empty packet
        self._remainders = [b""] * channel_count

    def align_samples(self, codes: Array, lost: Sequence[int]) -> Array:
        """Return the complete samples of the remainders followed by `codes`, as uint8 ``(channel, byte)``."""
        self.packet_size = codes.shape[1] or self.packet_size
        if codes.shape[1] % 2 == 0 and not any(self._remainders):
            return codes
        rows = [
            remainder + (bytes(len(row)) if channel in lost else row.tobytes())
            for channel, (remainder, row) in enumerate(zip(self._remainders, codes, strict=True))
        ]
        size = min(map(len, rows)) // 2 * 2
        self._remainders = [row[size:] for row in rows]
        return stack_packets([row[:size] for row in rows])

    def reset(self, channel: int) -> None:
        """Discard the remainder of `channel`. One silent sample keeps it in step with channels that have one."""
        self._remainders[channel] = b""
        if any(self._remainders):
            self._remainders[channel] = bytes(2)
