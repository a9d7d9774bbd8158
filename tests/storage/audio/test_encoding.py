import errno
import io
import wave

import av
import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from highband.storage.audio import decoding, encoding, tags
from highband.storage.audio.encoding import OutputFormat
from tests.recordings import decode_audio, encode_with_ffmpeg

SAMPLES = np.random.default_rng(0).uniform(-1.2, 1.2, (1001, 3)).astype(np.float32)
TAGS = {"title": "Entretien à Sète", "artist": "A = B", "comment": "two\nlines", "date": "2026"}


def write_samples(path, output, metadata=None, sample_count=0):
    with encoding.open_writer(str(path), output, metadata or {}, sample_count) as write:
        for block in np.array_split(SAMPLES[:, : output.channels], [0, 10, 500]):
            write(block)
    return path


def read_tags(name, content):
    return tags.read_tags(name, io.BytesIO(content))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("format", "bits"), [("wav", 16), ("wav", 24), ("wav", "float"), ("flac", 16), ("flac", 24)])
def test_samples_round_trip(tmp_path, format, bits, channels):
    path = write_samples(tmp_path / "a", OutputFormat(format, 22050, channels, bits), TAGS)
    expected = SAMPLES[:, :channels]
    if bits != "float":
        full_scale = 2 ** (bits - 1)
        expected = np.clip(np.round(expected * full_scale), -full_scale, full_scale - 1) / full_scale
    samples, rate = soundfile.read(path, always_2d=True)
    np.testing.assert_array_equal(samples, expected)
    assert rate == 22050
    if format == "wav":
        assert len(wavfile.read(path)[1]) == len(SAMPLES)
    if (format, bits) == ("wav", 16):
        with wave.open(str(path)) as file:
            assert file.getparams()[:4] == (channels, 2, 22050, len(SAMPLES))


@pytest.mark.parametrize(("format", "bits"), [("wav", 16), ("wav", 24), ("wav", "float"), ("flac", 16)])
def test_channel_mask_round_trips(tmp_path, format, bits):
    path = write_samples(tmp_path / "a", OutputFormat(format, 8000, 3, bits, channel_mask=0x103))
    with av.open(path) as container:
        assert [channel.name for channel in container.streams.audio[0].codec_context.layout.channels] == [
            "FL",
            "FR",
            "BC",
        ]
    with decoding.open_recording(str(path)) as recording:
        assert recording.channel_mask == 0x103
        np.testing.assert_allclose(recording.read_all().clip(-1, 1), SAMPLES.clip(-1, 1), atol=1e-4)


def test_default_channel_mask_writes_plain_wav(tmp_path):
    assert soundfile.info(write_samples(tmp_path / "a", OutputFormat(channels=2, channel_mask=0x3))).format == "WAV"


def test_compressed_track_has_channel_mask():
    with av.open(file := io.BytesIO(), "w", format="ac3") as container:
        stream = container.add_stream("ac3", 32000, layout="5.1(side)")
        frame = av.AudioFrame.from_ndarray(np.zeros((6, 16000), np.float32), "fltp", "5.1(side)")
        frame.rate = 32000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with decoding.open_recording("a", file.getvalue()) as recording:
        assert recording.channel_mask == 0x60F


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_full_disk_error_names_path(format):
    with pytest.raises(OSError, match="/dev/full") as raised:
        write_samples("/dev/full", OutputFormat(format))
    assert raised.value.errno == errno.ENOSPC


def test_large_wav_becomes_rf64(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_WAV_BYTES", 2000)
    path = write_samples(tmp_path / "a.wav", OutputFormat(channels=3, bits="float"), TAGS, sample_count=len(SAMPLES))
    assert soundfile.info(path).format == "RF64"
    np.testing.assert_array_equal(wavfile.read(path)[1], SAMPLES)
    np.testing.assert_array_equal(decode_audio(path)[0], SAMPLES)
    assert read_tags("a.wav", path.read_bytes()) == TAGS
    with pytest.raises(encoding.EncodeError, match="write FLAC"):
        write_samples(path, OutputFormat(channels=3), sample_count=1)


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_ffmpeg_reads_written_tags(tmp_path, format):
    metadata = TAGS | {"time_reference": str(2**33 + 5), "originator": "Recorder"}
    path = write_samples(tmp_path / "a", OutputFormat(format), metadata)
    with av.open(path) as container:
        actual = {name.lower(): value for name, value in container.metadata.items()}
    assert actual.items() >= (TAGS | {"time_reference": str(2**33 + 5)}).items()
    assert read_tags("a", path.read_bytes()) == metadata


@pytest.mark.parametrize(
    ("format", "codec"),
    [("wav", "pcm_mulaw"), ("flac", "flac"), ("mp3", "libmp3lame"), ("ipod", "aac"), ("ogg", "libopus")],
)
def test_reads_ffmpeg_tags(format, codec):
    assert read_tags("a", encode_with_ffmpeg(SAMPLES[:, 0], format, codec, tags=TAGS)).items() >= TAGS.items()


def test_non_utf8_wav_tag_is_preserved(tmp_path):
    latin = encode_with_ffmpeg(SAMPLES[:, 0], "wav", "pcm_s16le", tags={"title": "S?te"}).replace(b"S?te", b"S\xe8te")
    assert b"S\xe8te" in write_samples(tmp_path / "a.wav", OutputFormat(), read_tags("a.wav", latin)).read_bytes()
