"""One file, or a pipe."""

import io
import os
import resource
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
import soxr

import highband as api
from highband.pipeline.samples import quantize_pcm16
from highband.storage.audio import decoding, encoding
from highband.storage.datasets import models
from highband.workflows import extend
from highband.workflows.commands.extend.command import extend_pipe
from highband.workflows.commands.extend.options import ExtendOptions
from tests.recordings import encode_with_ffmpeg
from tests.support import measure_band_db, measure_snr_db, run_highband, save_audio


@pytest.fixture
def call(narrow):
    return narrow[:16000]


@pytest.fixture
def source(tmp_path, call):
    return save_audio(tmp_path / "in.wav", call)


def extend_one(*arguments, **options):
    """Extend one file, and return its status or its error message."""
    result = extend(*arguments, **options)
    (outcome,) = result["failed"].values() or result["files"]
    return outcome


def test_file_matches_array(tmp_path, source, default):
    assert extend_one(source, tmp_path / "out.wav") == "extended"
    wide, rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert rate == 16000
    np.testing.assert_allclose(wide, quantize_pcm16(api.extend(soundfile.read(source)[0], default)), atol=1)


@pytest.mark.parametrize("rate", [6000, 8000, 11025, 16000, 44100])
@pytest.mark.parametrize("length", [0, 1, 79, 12345])
def test_length_is_exact(tmp_path, narrow, rate, length):
    extend(
        save_audio(tmp_path / "in.wav", soxr.resample(narrow[:20000], 8000, rate)[:length], rate), tmp_path / "out.wav"
    )
    assert soundfile.info(tmp_path / "out.wav").frames == int(length * max(rate, 16000) / rate + 0.5)


@pytest.fixture
def interview(tmp_path, wide, narrow):
    """At 48 kHz: a host with a tone at 12 kHz, a caller, and silence."""
    host = soxr.resample(wide[:64000], 16000, 48000) + 0.001 * np.sin(np.arange(192000) * np.pi / 2)
    caller = soxr.resample(narrow[:32000], 8000, 48000)
    return save_audio(tmp_path / "interview.wav", np.transpose([host, caller, 0 * host]), 48000, "PCM_24")


def test_channels_are_extended_independently(tmp_path, interview, wide):
    extend(interview, tmp_path / "out.flac", rate=16000)
    kept, extended, silent = soundfile.read(tmp_path / "out.flac")[0].T
    assert measure_snr_db(wide[: len(kept)], kept) > 35
    assert abs(measure_band_db(extended, 4500, 7000) - measure_band_db(kept, 4500, 7000)) < 20
    assert not silent.any()


def test_split_channels_keep_wideband_samples(tmp_path, interview):
    options = {"bits": 24, "split_channels": True}
    assert extend_one(interview, tmp_path / "out.wav", **options) == "extended"
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out-1.wav", "out-2.wav", "out-3.wav"]
    before = soundfile.read(interview)[0]
    np.testing.assert_array_equal(soundfile.read(tmp_path / "out-1.wav")[0], before[:, 0])
    caller, rate = soundfile.read(tmp_path / "out-2.wav")
    assert measure_band_db(caller, 4500, 7000, rate) > measure_band_db(before[:, 1], 4500, 7000, rate) + 20
    assert extend_one(interview, tmp_path / "out.wav", **options) == "up to date"
    (tmp_path / "out-2.wav").unlink()
    assert extend_one(interview, tmp_path / "out.wav", **options) == "extended"


def test_input_rate_applies_to_headerless_file(tmp_path, call):
    raw = save_audio(tmp_path / "in.vox", call, 6000, "VOX_ADPCM", format="RAW")
    for input_rate, seconds in ((None, 2.0), (6000, 16000 / 6000)):
        assert extend_one(raw, tmp_path / "out.wav", input_rate=input_rate) == "extended"
        assert soundfile.info(tmp_path / "out.wav").duration == pytest.approx(seconds, abs=1e-3)


def test_channel_mask_is_kept_unless_split(tmp_path, call):
    with encoding.open_writer(
        str(source := tmp_path / "in.wav"), encoding.OutputFormat("wav", 8000, 3, 16, 0x109), {}
    ) as write:
        write(np.tile(call[:, None], 3))
    extend(source, tmp_path / "out.wav")
    extend(source, tmp_path / "split.wav", split_channels=True)
    for name, mask in (("out.wav", 0x109), ("split-1.wav", 0)):
        with decoding.open_recording(str(tmp_path / name)) as recording:
            assert recording.channel_mask == mask


def test_dry_run_detects_wideband(tmp_path, interview, wide):
    studio = save_audio(tmp_path / "studio.wav", wide[:64000], 16000)
    assert extend_one(studio, tmp_path / "out.wav", dry_run=True) == "wideband"
    assert extend_one(interview, tmp_path / "out.wav", dry_run=True) == "would extend"


@pytest.mark.parametrize(("rate", "expected"), [("same", 16000), (44100, 44100)])
def test_rate_and_bits_options(tmp_path, source, rate, expected):
    extend(source, tmp_path / "out.wav")
    assert extend_one(source, tmp_path / "out.wav", rate=rate, bits="float") == "extended"
    info = soundfile.info(tmp_path / "out.wav")
    assert (info.samplerate, info.frames, info.subtype) == (expected, 2 * expected, "FLOAT")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rate": 8000}, "rate"), ({"rate": "16k"}, "rate"), ({"bits": 8}, "bits"), ({"bits": "float"}, "FLAC")],
)
def test_invalid_options_are_refused(tmp_path, source, options, message):
    with pytest.raises(api.HighbandError, match=message):
        extend(source, tmp_path / "out.flac", **options)


@pytest.mark.parametrize("name", ["out.wav", "out.flac"])
def test_tags_are_carried_over(tmp_path, call, name):
    tags = {"title": "Call 7", "comment": "checked", "time_reference": str(8000 * 36000)}
    (tmp_path / "in.wav").write_bytes(
        encode_with_ffmpeg(call, "wav", "pcm_alaw", tags=tags, options={"write_bext": "1"})
    )
    extend(tmp_path / "in.wav", tmp_path / name)
    with av.open(tmp_path / name) as container:
        found = {key.lower(): value for key, value in container.metadata.items()}
    assert found.items() >= (tags | {"time_reference": str(16000 * 36000)}).items()


def test_output_records_its_input(tmp_path, call):
    monday = save_audio(tmp_path / "mon" / "c.wav", call)
    tuesday = save_audio(tmp_path / "tue" / "c.wav", call[::-1])
    os.utime(tuesday, ns=(0, monday.stat().st_mtime_ns))
    output = tmp_path / "c.wav"
    extend(monday, output)
    first = output.read_bytes()
    for options in ({}, {"dry_run": True}, {"strength": 2}):
        assert "another input" in extend_one(tuesday, output, **options)
    assert extend_one(shutil.copy(monday, tmp_path / "moved.wav"), output) == "up to date"
    assert output.read_bytes() == first
    shutil.copy2(tuesday, monday)  # the same path, size and time
    assert extend_one(monday, output) == "extended"
    assert extend_one(save_audio(tuesday, call / 2), output, overwrite=True) == "extended"


@pytest.mark.parametrize("name", ["out.wav", "out.flac"])
def test_truncated_output_is_replaced(tmp_path, source, name):
    extend(source, output := tmp_path / name)
    whole = output.read_bytes()
    os.truncate(output, len(whole) * 2 // 3)
    assert extend_one(source, output) == "extended"
    assert output.read_bytes() == whole


@pytest.mark.parametrize("name", ["out.wav", "out.flac"])
@pytest.mark.parametrize("edit", [lambda samples: samples[:9000], lambda samples: -samples], ids=["trim", "invert"])
def test_edited_output_is_protected(tmp_path, source, name, edit):
    extend(source, output := tmp_path / name)
    content = output.read_bytes()
    tag = content[content.index(b"highband ") : content.index(b"}}") + 2].decode()
    codec = "flac" if "flac" in name else "pcm_s16le"
    output.write_bytes(encode_with_ffmpeg(edit(soundfile.read(output)[0]), name[4:], codec,
                            rate=16000, tags={"comment": tag}))  # fmt: skip
    edited = output.read_bytes()
    for strength in (1, 1.5):
        assert "edited" in extend_one(source, output, strength=strength)
    assert output.read_bytes() == edited
    assert extend_one(source, output, overwrite=True) == "extended"


def test_renamed_output_is_replaced(tmp_path, source):
    extend(source, tmp_path / "out.wav")
    assert extend_one(source, (tmp_path / "out.wav").rename(tmp_path / "out.flac")) == "extended"
    assert soundfile.info(tmp_path / "out.flac").format == "FLAC"


def test_foreign_file_and_input_are_protected(tmp_path, source, call):
    foreign = save_audio(tmp_path / "foreign.wav", call)
    os.link(source, tmp_path / "link.wav")
    os.mkfifo(tmp_path / "fifo.wav")
    assert "did not write" in extend_one(source, foreign)
    assert "not a file" in extend_one(source, tmp_path / "fifo.wav", overwrite=True)
    for output in (source, tmp_path / "link.wav"):
        with pytest.raises(api.HighbandError, match="input itself"):
            extend(source, output, overwrite=True)
    assert source.read_bytes() == foreign.read_bytes()
    assert extend_one(source, foreign, overwrite=True) == "extended"


@pytest.mark.parametrize("name", ["out.wav", "out.flac"])
def test_full_disk_names_output_and_leaves_nothing(tmp_path, source, name):
    extend(source, tmp_path / name)
    max_bytes = (tmp_path / name).stat().st_size - 100
    (tmp_path / name).unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stderr", io.StringIO())
            message = extend_one(source, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{tmp_path / name}: cannot be written" in message
    assert list(tmp_path.iterdir()) == [source]


class ShortReads(io.BytesIO):
    def read1(self, size):
        return super().read1(min(size, 1001))  # which cuts 16-bit samples in two


@pytest.mark.parametrize(("coding", "subtype"), [("pcm", "PCM_16"), ("ulaw", "ULAW")])
def test_pipe_matches_array(tmp_path, call, default, coding, subtype):
    raw = save_audio(tmp_path / "in.raw", call, 8000, subtype, format="RAW")
    samples, _ = soundfile.read(raw, samplerate=8000, channels=1, subtype=subtype)
    extend_pipe(
        ExtendOptions(input="-", output="-", encoding=coding), ShortReads(raw.read_bytes()), sink := io.BytesIO()
    )
    np.testing.assert_allclose(
        np.frombuffer(sink.getvalue(), "<i2"), quantize_pcm16(api.extend(samples, default)), atol=3
    )


def test_pipe_refuses_header(source):
    process = run_highband("extend", "-", "-", input=source.read_bytes(), text=False)
    assert (process.returncode, process.stdout) == (1, b"")
    assert b"header" in process.stderr


def test_decoder_prints_nothing(tmp_path, call):
    content = encode_with_ffmpeg(call, "ipod", "aac")
    (tmp_path / "in.m4a").write_bytes(content[:3000] + bytes(2000) + content[5000:])
    process = run_highband("extend", tmp_path / "in.m4a", tmp_path / "out.wav")
    assert process.returncode == 1
    assert "is corrupt" in process.stderr
    assert all(line.startswith(("extend", "Failed")) for line in process.stderr.splitlines())


def test_single_file_imports_no_heavy_module(tmp_path, source, default):
    models.save_model(default, str(tmp_path / "model"), str(tmp_path))
    script = "import sys; from highband.workflows.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    arguments = [
        "extend",
        source,
        tmp_path / "out.wav",
        "--rate",
        "same",
        "--bits",
        "24",
        "--model",
        tmp_path / "model",
    ]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "1 extended" in printed
    heavy = {"asyncio", "av", "dask", "distributed", "numba", "pandas", "pyarrow", "scipy", "sklearn", "xarray", "zarr"}
    assert not heavy & set(printed.split())
