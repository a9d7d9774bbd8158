"""Concatenated Matroska documents, built element by element as streaming services write them."""

import struct

import numpy as np
import pytest

from highband.pipeline.samples import quantize_pcm16
from highband.storage.audio.recording import DecodeError
from tests.recordings import decode_audio

EPOCH_MS = 1_700_000_000_000
BLOCK_MS = 64
BLOCK_LENGTH = 8 * BLOCK_MS
TITLES = ("AUDIO_FROM_CUSTOMER", "AUDIO_TO_CUSTOMER")
SAMPLES = quantize_pcm16(np.random.default_rng(0).uniform(-0.5, 0.5, (2, 12, BLOCK_LENGTH))).astype(
    "<i2"
)  # track, block


def pack_element(identifier, *children):
    """Return an element whose size takes 8 bytes, as do its integer children."""
    body = b"".join(child.to_bytes(8) if isinstance(child, int) else child for child in children)
    return bytes.fromhex(identifier) + b"\1" + len(body).to_bytes(7) + body


def pack_track(number, title, codec):
    fields = [pack_element("d7", number), pack_element("83", 2), pack_element("536e", title.encode())]
    if codec == "A_AAC":
        fields.append(pack_element("63a2", b"\x15\x88"))
    else:
        audio = [pack_element("b5", struct.pack(">d", 8000)), pack_element("9f", 1), pack_element("6264", 16)]
        fields.append(pack_element("e1", *audio))
    return pack_element("ae", *fields, pack_element("86", codec.encode()))


def pack_document(blocks, codec="A_PCM/INT/LIT", *, start_ms=EPOCH_MS, tag_position=None, is_sized=True):
    """Return a document with the blocks of `SAMPLES` whose indices `blocks` gives for each track."""
    fields = [
        pack_element(identifier, value) for identifier, value in {"4286": 1, "42f7": 1, "42f2": 4, "42f3": 8}.items()
    ]
    header = pack_element("1a45dfa3", *fields, pack_element("4282", b"matroska"))
    numbers = {track: number for number, track in enumerate(blocks, 1)}
    packets = [
        pack_element(
            "a3", struct.pack(">BhB", 0x80 | numbers[track], index * BLOCK_MS, 0x80), SAMPLES[track, index].tobytes()
        )
        for index, track in sorted((index, track) for track in blocks for index in blocks[track])
    ]
    elements = [
        pack_element("1549a966", pack_element("2ad7b1", 1_000_000)),
        pack_element("1654ae6b", *(pack_track(numbers[track], TITLES[track], codec) for track in blocks)),
        pack_element("1f43b675", pack_element("e7", start_ms), *packets),
    ]
    if tag_position:
        tag = pack_element(
            "67c8", pack_element("45a3", b"MimeType"), pack_element("4487", b"audio/L16;rate=8000;channels=1;")
        )
        elements.insert(tag_position, pack_element("1254c367", pack_element("7373", tag)))
    return header + (pack_element("18538067", *elements) if is_sized else b"\x18\x53\x80\x67\xff" + b"".join(elements))


def assert_decodes_to(content, expected):
    samples, rate = decode_audio("a.mkv", content)
    assert rate == 8000
    np.testing.assert_array_equal(quantize_pcm16(samples.T), expected.reshape(2, -1))


@pytest.mark.parametrize("is_sized", [True, False])
@pytest.mark.parametrize(("codec", "tag_position"), [("A_PCM/INT/LIT", None), ("A_AAC", 2), ("A_AAC", 3)])
@pytest.mark.parametrize(
    "fragments",
    [
        [{0: range(12), 1: range(12)}],
        [{0: range(start, start + 3), 1: range(start, start + 3)} for start in (0, 3, 6, 9)],
        [{0: range(5), 1: range(3)}, {0: range(5, 7), 1: range(3, 9)}, {0: range(7, 12), 1: range(9, 12)}],
        [{0: range(3), 1: range(3)}, {0: range(8, 12), 1: range(8, 12)}],
        [{0: range(4), 1: []}, {0: range(4, 12), 1: range(6, 12)}],
        [{0: [], 1: []}, {0: range(4), 1: range(4)}, {0: [], 1: []}, {0: range(8, 12), 1: range(8, 12)}],
        [{0: range(4)}, {1: range(4, 8)}, {1: range(8, 12), 0: range(8, 12)}],
    ],
    ids=["single", "even", "staggered", "gap", "late track", "empty fragments", "varying tracks"],
)
def test_fragments_share_one_timeline(fragments, codec, tag_position, is_sized):
    expected = np.zeros_like(SAMPLES)
    for blocks in fragments:
        for track, indices in blocks.items():
            expected[track, indices] = SAMPLES[track, indices]
    documents = [pack_document(blocks, codec, tag_position=tag_position, is_sized=is_sized) for blocks in fragments]
    assert_decodes_to(b"".join(documents), expected)


@pytest.mark.parametrize("second_start_ms", [0, EPOCH_MS, 2 * EPOCH_MS])
def test_unrelated_documents_are_concatenated(second_start_ms):
    blocks = {0: range(12), 1: range(12)}
    content = pack_document(blocks) + pack_document(blocks, start_ms=second_start_ms)
    assert_decodes_to(content, np.concatenate([SAMPLES, SAMPLES], axis=1))


def test_pcm_labelled_aac_needs_its_tag():
    with pytest.raises(DecodeError, match="corrupt"):
        decode_audio("a.mkv", pack_document({0: range(12)}, "A_AAC"))


@pytest.mark.parametrize("is_sized", [True, False])
def test_truncated_last_fragment_raises(is_sized):
    content = b"".join(pack_document({0: range(start, start + 6)}, is_sized=is_sized) for start in (0, 6))
    with pytest.raises(DecodeError, match="truncated"):
        decode_audio("a.mkv", content[:-1500])
