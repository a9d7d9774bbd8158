import io
import os
import struct
from itertools import product

import av
import numpy as np
import pytest
import soundfile
import soxr

from highband.pipeline.samples import quantize_pcm16
from highband.storage.audio import decoding
from highband.storage.audio.recording import AudioAccessError, DecodeError, TruncatedAudioError
from tests.recordings import decode_audio, encode_shorten_sphere, encode_with_ffmpeg, encode_with_sndfile, measure_lag
from tests.support import measure_snr_db

NO_XING = {"options": {"write_xing": "0"}}
FRAGMENTED = {"movflags": "empty_moov", "frag_duration": "100000"}
ID3V1 = b"TAG" + bytes(125)
ID3V2 = b"ID3\4\0\0\0\0\0\x0fTIT2\0\0\0\5\0\0\3Call"
LYRICS = b"LYRICSBEGININD0000210LYR02000" + b"la" * 1000 + b"002029LYRICS200"
APE_ITEM = struct.pack("<II", 3000, 0) + b"Comment\0" + b"x" * 3000


def pack_ape_header(flags):
    return b"APETAGEX" + struct.pack("<IIII8x", 2000, len(APE_ITEM) + 32, 1, flags)


TRAILERS = {
    "padding": bytes(4000),
    "long padding": bytes(100_000),
    "lyrics": LYRICS + ID3V1,
    "ape": pack_ape_header(0xA0000000) + APE_ITEM + pack_ape_header(0x80000000) + ID3V1,
    "ape without header": APE_ITEM + pack_ape_header(0),
    "junk": np.random.default_rng(0).bytes(5000),
}


def encode_amr(call):
    """Return random 12.2 kbit/s frames with the duration of `call`. PyAV has no encoder, but any bits decode."""
    rng = np.random.default_rng(0)
    return b"#!AMR\n" + b"".join(b"\x3c" + rng.bytes(31) for _ in range(len(call) // 160))


def make_header_stale(wav):
    """Return `wav` as left by a recorder that crashed after its header counted the first second."""
    return wav[:4] + struct.pack("<I", 16036) + wav[8:40] + struct.pack("<I", 16000) + wav[44:]


def concatenate_halves(encode, separator=b""):
    return lambda call: encode(call[:16000]) + separator + encode(call[16000:])


def make_ffmpeg_encoder(format, codec, **options):
    return lambda call: encode_with_ffmpeg(call, format, codec, **options)


def make_sndfile_encoder(format, subtype=None):
    return lambda call: encode_with_sndfile(call, format, subtype)


# Files whose headers declare their size or length, so that truncation is detectable.
SIZED = {
    "ulaw.wav": make_sndfile_encoder("WAV", "ULAW"),
    "gsm.wav49": make_sndfile_encoder("WAV", "GSM610"),
    "adpcm.wav": make_sndfile_encoder("WAV", "MS_ADPCM"),
    "sphere.WAV": make_sndfile_encoder("NIST", "PCM_16"),
    "alaw.sph": make_sndfile_encoder("NIST", "ALAW"),
    "rf64.wav": make_sndfile_encoder("RF64"),
    "a.w64": make_sndfile_encoder("W64"),
    "a.au": make_sndfile_encoder("AU", "ULAW"),
    "a.aiff": make_sndfile_encoder("AIFF"),
    "a.caf": make_sndfile_encoder("CAF"),
    "alac.caf": make_sndfile_encoder("CAF", "ALAC_16"),
    "a.flac": make_sndfile_encoder("FLAC", "PCM_24"),
    "a.mp3": make_sndfile_encoder("MP3"),
    "vorbis.ogg": make_sndfile_encoder("OGG", "VORBIS"),
    "a.gsm": make_sndfile_encoder("RAW", "GSM610"),
    "shorten.sph": lambda call: encode_shorten_sphere(quantize_pcm16(call)),
    "g726.wav": make_ffmpeg_encoder("wav", "g726"),
    "mp3.wav": make_ffmpeg_encoder("wav", "libmp3lame"),
    "flac.oga": make_ffmpeg_encoder("ogg", "flac"),
    "a.opus": make_ffmpeg_encoder("ogg", "libopus"),
    "opus.webm": make_ffmpeg_encoder("webm", "libopus"),
    "a.wv": make_ffmpeg_encoder("wv", "wavpack"),
    "flac.mka": make_ffmpeg_encoder("matroska", "flac"),
    "a.mp4": make_ffmpeg_encoder("mp4", "aac"),
    "a.3ga": make_ffmpeg_encoder("3gp", "aac"),
    "really-m4a.mp3": make_ffmpeg_encoder("ipod", "aac"),
    "really-wav.ul": make_sndfile_encoder("WAV"),
    "really-mp3.ul": make_sndfile_encoder("MP3"),
    "really-tagged-mp3.gsm": lambda call: ID3V2 + encode_with_sndfile(call, "MP3"),
}
UNSIZED = {
    "rtp.PCMU": make_sndfile_encoder("RAW", "ULAW"),
    "a.alaw": make_sndfile_encoder("RAW", "ALAW"),
    "a.slin": make_sndfile_encoder("RAW", "PCM_16"),
    "a.vox": make_sndfile_encoder("RAW", "VOX_ADPCM"),
    "stale.wav": lambda call: make_header_stale(encode_with_sndfile(call)),
    "stale.flac": lambda call: (flac := encode_with_sndfile(call, "FLAC"))[:22] + struct.pack(">I", 8000) + flac[26:],
    "with-xml.wav": lambda call: (
        encode_with_sndfile(call) + b'<?xml version="1.0"?>\r\n<call>' + b"<hold/>" * 400 + b"</call>\r\n"
    ),
    "with-json.wav": lambda call: encode_with_sndfile(call) + b'{"agent": "' + "Zoë ".encode() * 600 + b'"}',
    "tagged.wav": lambda call: encode_with_sndfile(call) + ID3V1,
    "piped.wav": make_ffmpeg_encoder("wav", "pcm_s16le", piped=True),
    "piped-rf64.wav": make_ffmpeg_encoder("wav", "pcm_s16le", piped=True, options={"rf64": "always"}),
    "piped.w64": make_ffmpeg_encoder("w64", "pcm_s16le", piped=True),
    "piped.aiff": make_ffmpeg_encoder("aiff", "pcm_s16be", piped=True),
    "piped.au": make_ffmpeg_encoder("au", "pcm_mulaw", piped=True),
    "piped.flac": make_ffmpeg_encoder("flac", "flac", piped=True),
    "live.webm": make_ffmpeg_encoder("webm", "libopus", piped=True),
    "no-length.mp3": make_ffmpeg_encoder("mp3", "libmp3lame", **NO_XING),
    "a.aac": make_ffmpeg_encoder("adts", "aac"),
    "really-aac.sln": make_ffmpeg_encoder("adts", "aac"),
    "really-bare-mp3.vox": make_ffmpeg_encoder("mp3", "libmp3lame", options={"write_xing": "0", "id3v2_version": "0"}),
    "after-junk.mp3": lambda call: b"ICY 200 OK\r\n" + encode_with_sndfile(call, "MP3"),
    "joined.wav": concatenate_halves(make_sndfile_encoder("WAV")),
    "joined.flac": concatenate_halves(make_sndfile_encoder("FLAC")),
    "joined.mp3": concatenate_halves(make_sndfile_encoder("MP3"), separator=ID3V1),
    "chained.opus": concatenate_halves(make_ffmpeg_encoder("ogg", "libopus")),
}


@pytest.fixture(scope="module")
def call(narrow):
    return narrow[:32000]


@pytest.mark.parametrize("name", SIZED | UNSIZED)
def test_decodes_complete_aligned_and_quietly(tmp_path, capfd, call, name):
    (tmp_path / name).write_bytes((SIZED | UNSIZED)[name](call))
    capfd.readouterr()
    samples, rate = decode_audio(tmp_path / name)
    assert (rate, samples.shape[1]) == (8000, 1)
    assert 0 <= len(samples) - len(call) <= 1024  # a codec may fill its last frame
    for half in (slice(0, 16000), slice(16000, 32000)):
        assert abs(measure_lag(call[half], samples[half, 0])) <= 1
        assert measure_snr_db(call[half], samples[half, 0]) > 5
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", SIZED)
@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_truncated_file_raises(call, name, fraction):
    content = SIZED[name](call)
    with pytest.raises(TruncatedAudioError, match=f"{name}: is truncated"):
        decode_audio(name, content[: int(len(content) * fraction) + 1])


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("name", ["a.mp3", "no-length.mp3", "a.aac", "a.flac", "a.opus", "a.mp4"])
def test_trailer_is_ignored(call, name, trailer):
    content = (SIZED | UNSIZED)[name](call[:8000])
    np.testing.assert_array_equal(decode_audio(name, content + TRAILERS[trailer])[0], decode_audio(name, content)[0])


CONCATENABLE = {
    name: (SIZED | UNSIZED)[name]
    for name in ("ulaw.wav", "alaw.sph", "a.aiff", "a.au", "a.mp3", "a.aac", "a.flac", "a.opus", "a.mp4", "opus.webm")
} | {
    "a.amr": encode_amr,
    "a.wma": make_ffmpeg_encoder("asf", "wmav2", bit_rate=32000),
    "a.avi": make_ffmpeg_encoder("avi", "libmp3lame", bit_rate=32000),
}
# Formats that must be last in a file.
FINAL_ONLY = {
    "a.wv": SIZED["a.wv"],
    "a.flv": make_ffmpeg_encoder("flv", "aac"),
    "a.voc": make_ffmpeg_encoder("voc", "pcm_s16le"),
    "a.ts": make_ffmpeg_encoder("mpegts", "aac"),
    "a.mpg": make_ffmpeg_encoder("mpeg", "libmp3lame"),
}
SINGLE_STREAM_PAIRS = {("a.mp3", "really-bare-mp3.vox")} | {(name, name) for name in ("a.aac", "really-bare-mp3.vox")}
OPEN_ENDED = ("piped.wav", "piped.flac", "live.webm", "really-bare-mp3.vox")


@pytest.mark.parametrize("separator", [b"", b"\r\n"])
def test_concatenated_formats(call, separator):
    encoders = CONCATENABLE | FINAL_ONLY | {name: UNSIZED[name] for name in OPEN_ENDED}
    files = {name: encode(call[8000:12001]) for name, encode in encoders.items()}
    separate = {name: decode_audio("a", content)[0] for name, content in files.items()}
    for first, second in product([*CONCATENABLE, *OPEN_ENDED], files):
        is_bare = second in ("a.mp3", "a.aac", "really-bare-mp3.vox")
        if is_bare and first == "piped.wav":
            continue  # these could be the first file's own samples
        if not separator and (first, second) in SINGLE_STREAM_PAIRS:
            continue
        joined = decode_audio("a", files[first] + separator + files[second])[0]
        np.testing.assert_array_equal(joined, np.r_[separate[first], separate[second]], f"{first} + {second}")


@pytest.mark.parametrize("name", FINAL_ONLY)
def test_file_appended_to_final_only_format_raises(call, name):
    with pytest.raises(DecodeError, match=r"corrupt|truncated"):
        decode_audio(name, FINAL_ONLY[name](call) + encode_with_sndfile(call))


def test_amr_header_overrides_suffix(call):
    assert len(decode_audio("a.ul", encode_amr(call))[0]) == len(call)


def test_periodic_samples_are_not_mp3():
    content = b"\xff\xe3\x48\xc4\x7f\x63\xc8\x44" * 900  # a frame's header at every eighth byte
    assert len(decode_audio("a.ul", content)[0]) == len(content)


# Files whose demuxers resynchronize after damage, and would drop the damaged audio.
RESYNCHRONIZING = {name: (SIZED | UNSIZED | CONCATENABLE | FINAL_ONLY)[name] for name in (
    "a.ts", "a.mpg",
    "opus.webm", "live.webm", "flac.mka", "a.wma", "a.avi", "a.opus", "vorbis.ogg", "a.mp3", "no-length.mp3", "a.aac"
)} | {
    "a.mp2": lambda call: encode_with_ffmpeg(np.repeat(call, 2), "mp2", "mp2", rate=16000, bit_rate=32000),
    "a.flv": make_ffmpeg_encoder("flv", "libmp3lame", rate=11025),
    "fragments.mp4": make_ffmpeg_encoder("mp4", "aac", piped=True, options=FRAGMENTED),
}  # fmt: skip
DAMAGES = {"zeros": bytes, "noise": lambda size: np.random.default_rng(0).bytes(size), "lost": lambda size: b""}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", RESYNCHRONIZING)
def test_damaged_middle_raises(call, capfd, name, damage):
    content = RESYNCHRONIZING[name](call)
    middle = len(content) // 2
    size = len(content) // 5 + 1
    assert len(decode_audio(name, content)[0]) >= 0.99 * len(call)
    for _ in range(2):  # by default, FFmpeg's log suppresses a repeated message
        with pytest.raises(DecodeError, match=r"corrupt|truncated"):
            decode_audio(name, content[:middle] + DAMAGES[damage](size) + content[middle + size :])
    assert capfd.readouterr() == ("", "")


def test_damaged_last_mp4_fragment_raises(call):
    start, _, end = RESYNCHRONIZING["fragments.mp4"](call).rpartition(b"moof")
    with pytest.raises(DecodeError, match="corrupt"):
        decode_audio("a.mp4", start + bytes(4) + end)


@pytest.mark.parametrize("fill", [b"\0", b"\xff", None], ids=["zeros", "ones", "noise"])
@pytest.mark.parametrize(
    ("format", "codec", "rate"),
    [
        *product(["mp4", "matroska", "adts", "flv", "avi", "mpegts"], ["aac"], [8000]),
        *product(["mp4", "matroska", "mp3", "wav", "avi"], ["libmp3lame"], [16000]),
        *product(["mp4", "matroska"], ["libopus", "flac", "alac"], [8000]),
        *product(["mpeg", "mp2"], ["mp2"], [16000]),
        *product(["ac3", "mp4"], ["ac3"], [32000]),
        ("flac", "flac", 8000),
        ("asf", "wmav2", 8000),
    ],
)
def test_damaged_first_packets_raise_or_stay_aligned(call, format, codec, rate, fill):
    options = {"write_xing": "0"} if format == "mp3" else {}
    content = encode_with_ffmpeg(
        soxr.resample(call, 8000, rate), format, codec, rate=rate, options=options, bit_rate=32000
    )
    damaged = bytearray(content)
    offset = 0
    with av.open(io.BytesIO(content)) as container:
        for packet in map(bytes, list(container.demux())[:4]):
            offset = content.index(packet[:32], offset)
            size = len(packet) if content.startswith(packet, offset) else 32  # a container may split a packet
            damaged[offset : offset + size] = fill * size if fill else np.random.default_rng(offset).bytes(size)
            offset += size
    expected = decode_audio("a", content)[0][:, 0]
    try:
        actual = decode_audio("a", bytes(damaged))[0][:, 0]
    except DecodeError:
        return
    assert len(actual) == pytest.approx(len(expected), abs=8)  # Matroska's timestamps are in milliseconds
    assert abs(measure_lag(expected, actual)) <= 8


@pytest.mark.parametrize(("format", "codec", "rate"), [("mp2", "mp2", 16000), ("ac3", "ac3", 32000)])
def test_capture_may_start_within_frame(call, format, codec, rate):
    content = encode_with_ffmpeg(soxr.resample(call, 8000, rate), format, codec, rate=rate, bit_rate=32000)
    frame_length = 1152 if codec == "mp2" else 1536
    assert len(decode_audio("a", content[50:])[0]) == len(decode_audio("a", content)[0]) - frame_length


@pytest.mark.parametrize("pack_index", [1, 2, 7])
def test_program_stream_may_start_within_frame(call, pack_index):
    content = encode_with_ffmpeg(soxr.resample(call, 8000, 32000), "vob", "mp2", rate=32000, bit_rate=384000)
    expected = decode_audio("a", content)[0]
    actual = decode_audio("a", content[2048 * pack_index :])[0]
    assert len(actual) == len(expected) - 1152 * -(-2020 * pack_index // 1728)  # payload and frame sizes in bytes
    np.testing.assert_allclose(actual[1152:], expected[1152 - len(actual) :], atol=1e-4)


def test_mp3_in_wav_may_start_within_frame(call):
    content = encode_with_ffmpeg(call, "wav", "libmp3lame", piped=True, bit_rate=32000)
    start = content.index(b"data") + 8
    assert (
        len(decode_audio("a", content[:start] + content[start + 50 :])[0]) == len(decode_audio("a", content)[0]) - 576
    )


def test_ogg_capture_may_start_late(call):
    content = encode_with_ffmpeg(call, "ogg", "libopus", options={"output_ts_offset": "3600"})
    np.testing.assert_array_equal(decode_audio("a", content)[0], decode_audio("a", SIZED["a.opus"](call))[0])


@pytest.mark.parametrize("trailer", [ID3V1, TRAILERS["ape"], TRAILERS["padding"]], ids=["id3", "ape", "padding"])
def test_wavpack_trailer_is_ignored(call, trailer):
    assert len(decode_audio("a", SIZED["a.wv"](call) + trailer)[0]) == len(call)


def test_zero_padding_before_mp3_is_ignored(call):
    content = UNSIZED["really-bare-mp3.vox"](call)
    np.testing.assert_array_equal(decode_audio("a", ID3V2 + bytes(2000) + content)[0], decode_audio("a", content)[0])


def set_fact_count(wav, sample_count):
    offset = wav.index(b"fact") + 8
    return wav[:offset] + struct.pack("<I", sample_count) + wav[offset + 4 :]


@pytest.mark.parametrize("subtype", ["GSM610", "IMA_ADPCM", "MS_ADPCM", "NMS_ADPCM_16", "G721_32"])
@pytest.mark.parametrize("sample_count", [14000, 14081, 14400])
def test_fact_chunk_removes_only_padding(call, subtype, sample_count):
    content = encode_with_sndfile(call[:sample_count], subtype=subtype)
    padded = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]
    np.testing.assert_array_equal(decode_audio("a", set_fact_count(content, sample_count))[0], padded[:sample_count])
    for stale_count in (0, 8000, sample_count - 640, 2 * sample_count, 0xFFFFFFFF):
        assert len(decode_audio("a", set_fact_count(content, stale_count))[0]) == len(padded)


@pytest.mark.parametrize("name", ["a.vox", "rtp.PCMU", "a.slin", "a.gsm"])
def test_input_rate_sets_raw_rate(call, name):
    samples, rate = decode_audio(name, (SIZED | UNSIZED)[name](call), input_rate=6000)
    assert (rate, len(samples)) == (6000, len(call))


def test_input_rate_never_overrides_declared_rate(call):
    assert decode_audio("a.vox", encode_with_sndfile(call), input_rate=6000)[1] == 8000
    assert decode_audio("a.sln16", bytes(64), input_rate=16000)[1] == 16000
    with pytest.raises(DecodeError, match="specifies 16000 Hz, but --input-rate is 6000"):
        decode_audio("a.sln16", bytes(64), input_rate=6000)


def test_missing_file_raises_access_error(tmp_path):
    with pytest.raises(AudioAccessError, match="does not exist"):
        decode_audio(tmp_path / "a.wav")


@pytest.mark.parametrize("is_cover", [False, True])
def test_has_video_stream(is_cover):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        audio = container.add_stream("aac", 8000, layout="mono")
        video = container.add_stream("png", width=16, height=16, pix_fmt="rgb24")
        if is_cover:
            video.disposition = av.stream.Disposition.attached_pic
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.int16), "s16", "mono")
        frame.rate = 8000
        container.mux([*video.encode(av.VideoFrame(16, 16, "rgb24")), *video.encode(None)])
        container.mux([*audio.encode(frame), *audio.encode(None)])
    with av.open(io.BytesIO(file.getvalue())) as container:
        assert len(container.streams.video) == 1
    assert decoding.has_video_stream(file.getvalue()) != is_cover
    assert not any(map(decoding.has_video_stream, [b"", b"<html>", encode_with_sndfile(np.zeros(9))]))


@pytest.mark.parametrize("name", ["a.opus", "vorbis.ogg", "flac.oga", "a.flac", "a.wv"])
def test_bit_flip_fails_checksum(call, name):
    content = bytearray(SIZED[name](call))
    content[len(content) * 2 // 3] ^= 1
    with pytest.raises(DecodeError, match="corrupt"):
        decode_audio(name, bytes(content))


@pytest.mark.parametrize("name", ["live.webm", "a.aac", "piped.flac"])
def test_incomplete_last_packet_raises(call, name):
    content = UNSIZED[name](call)
    with pytest.raises(TruncatedAudioError, match="is truncated"):
        decode_audio(name, content[: len(content) // 2])


@pytest.mark.parametrize(("name", "rate"), [("a.sln16", 16000), ("a.g722", 16000), ("a.sln48", 48000)])
def test_suffix_sets_raw_rate(call, name, rate):
    samples = soxr.resample(call, 8000, rate)
    content = (
        encode_with_ffmpeg(samples, "g722", "g722", rate=rate)
        if name == "a.g722"
        else quantize_pcm16(samples).tobytes()
    )
    actual, actual_rate = decode_audio(name, content)
    assert (actual_rate, len(actual)) == (rate, len(samples))


def test_g722_in_au(call):
    samples, rate = decode_audio("a.au", encode_with_ffmpeg(call, "au", "g722", rate=16000))
    assert (rate, len(samples)) == (16000, len(call))


@pytest.mark.parametrize("format", ["ogg", "webm"])
def test_timestamp_gap_becomes_silence(call, format):
    options = {"page_duration": "20000"} if format == "ogg" else {}
    samples = decode_audio("a", encode_with_ffmpeg(call, format, "libopus", lost=range(50, 100), options=options))[0][
        :, 0
    ]
    assert len(samples) == pytest.approx(len(call), abs=8)
    assert np.abs(samples[8200:15800]).max() < 1e-4
    assert abs(measure_lag(call[17000:], samples[17000:])) <= 8  # WebM's clock counts milliseconds


def test_opus_ignores_miscounted_mp4_delay(call):
    correct = encode_with_ffmpeg(np.repeat(call, 6), "mp4", "libopus", rate=48000)
    offset = correct.index(b"elst") + 16  # where the edit list starts to play
    assert correct[offset : offset + 4] == struct.pack(">I", 312)
    wrong = correct[:offset] + struct.pack(">I", 52) + correct[offset + 4 :]
    assert measure_lag(decode_audio("a.mp4", correct)[0][:, 0], decode_audio("a.mp4", wrong)[0][:, 0]) == 0
    trimmed = correct[:offset] + struct.pack(">I", 312 + 4800) + correct[offset + 4 :]
    assert measure_lag(decode_audio("a.mp4", correct)[0][:, 0], decode_audio("a.mp4", trimmed)[0][:, 0]) == -4800


def test_concatenated_rates_keep_timing(call):
    wide = soxr.resample(call, 8000, 16000)
    samples, rate = decode_audio(
        "a.mp3", encode_with_sndfile(call, "MP3") + encode_with_sndfile(np.c_[wide, -wide], "MP3", rate=16000)
    )
    assert (rate, samples.shape) == (16000, (128000, 2))
    assert measure_snr_db(np.r_[wide, -wide], samples[:, 1]) > 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>" * 50, "unsupported format"),
        (b"RIFF\0\0\0\0WAVEfmt ", "within its header"),
        (b"#EXTM3U\nother.wav\n", "playlist"),
        (encode_with_sndfile(np.array([0, np.nan]), subtype="FLOAT"), "not finite"),
        (encode_with_sndfile(np.array([0, 8316.0, -700.5]), subtype="FLOAT"), "divide them by 32768"),
        (encode_with_sndfile(np.tile([0, 1.0, -2.0, 3.0], 50), subtype="DOUBLE"), "divide them by 32768"),
        (encode_with_sndfile(np.zeros(9), rate=500), "rate of 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_content_raises(content, message):
    with pytest.raises(DecodeError, match=message):
        decode_audio("a.wav", content)


def test_float_overshoot_is_preserved():
    assert decode_audio("a.wav", encode_with_sndfile(np.array([0.25, 1.5]), subtype="FLOAT"))[0].tolist() == [
        [0.25],
        [1.5],
    ]


@pytest.mark.parametrize(
    ("create", "message"),
    [(os.mkfifo, "pipe"), (os.mkdir, "directory"), (lambda path: os.symlink("gone", path), "link")],
)
def test_special_file_raises(tmp_path, create, message):
    create(tmp_path / "a.wav")
    with pytest.raises(DecodeError, match=message):
        decode_audio(tmp_path / "a.wav")


def test_fuzzed_header_decodes_or_raises(call):
    rng = np.random.default_rng(0)
    for name, encode in (SIZED | UNSIZED).items():
        intact = encode(call[:4096] if name in SIZED else call)
        for _ in range(3):
            content = bytearray(intact)
            content[rng.integers(min(len(content), 200))] = rng.integers(256)
            try:
                assert np.isfinite(decode_audio(name, bytes(content))[0]).all()
            except DecodeError as error:
                assert error.url == name
