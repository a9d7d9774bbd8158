"""Directories, lists, manifests and shards."""

import io
import json
import os
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import highband as api
from highband.pipeline.samples import quantize_pcm16
from highband.storage import corpora
from highband.storage.audio import decoding
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import discovery
from highband.workflows import extend
from highband.workflows.commands.extend import batch, planning, report
from highband.workflows.commands.extend.extension import ExtendRequest
from highband.workflows.commands.extend.options import ExtendOptions
from tests.recordings import encode_with_sndfile
from tests.support import read_wav_files, save_audio


def read_log(directory):
    records = map(json.loads, (directory / "highband-log.jsonl").read_text().splitlines())
    return {os.path.basename(record["input"]): record for record in records}


def test_directory_is_mirrored_and_resumed(tmp_path, call, wide, client):
    calls = tmp_path / "calls"
    out = calls / "wide"
    save_audio(calls / "x [1]" / "a.wav", np.c_[call, call / 2])
    save_audio(calls / "x [1]" / "a.sph", call[:8000], format="NIST")
    save_audio(calls / "studio.flac", wide[:48000], 16000)
    save_audio(calls / "nan.wav", np.full(99, np.nan), 8000, "FLOAT")
    (calls / "a.txt").write_text("a transcript")
    assert extend(calls, out, dry_run=True, client=client)["files"] == {"would extend": 2, "wideband": 1, "failed": 1}
    assert not out.exists()

    first = extend(calls, out, client=client)
    assert first["files"] == {"extended": 2, "wideband": 1, "failed": 1}
    assert "1 passed over (1 .txt)" in report.format_result(first)
    assert set(read_wav_files(out)) == {"x [1]/a.wav", "x [1]/a.sph.wav", "studio.wav"}
    np.testing.assert_array_equal(soundfile.read(out / "studio.wav", dtype="float32")[0], wide[:48000])
    log = read_log(out)
    assert log["a.txt"]["status"] == "passed over"
    assert (log["a.wav"]["extended_seconds"], log["studio.flac"]["extended_seconds"]) == (1.5, 0)
    assert 3000 < log["a.wav"]["bandwidth"] <= 4000 < log["studio.flac"]["bandwidth"]

    save_audio(calls / "nan.wav", call)
    save_audio(calls / "x [1]" / "a.wav", call[:999])
    assert extend(calls, out, client=client)["files"] == {"extended": 2, "up to date": 2}
    assert extend(calls, out, strength=1.5, client=client)["files"] == {"extended": 3, "wideband": 1}


def test_rerun_opens_no_audio(tmp_path, call, in_process, monkeypatch):
    save_audio(tmp_path / "in" / "a.wav", np.c_[call, call])
    out = tmp_path / "out"

    def read_measurements():
        return {key: value for key, value in read_log(out)["a.wav"].items() if key not in ("status", "took")}

    extend(tmp_path / "in", out)
    first = read_measurements()
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "open_file", None)
        assert extend(tmp_path / "in", out)["files"] == {"up to date": 1}
    assert read_measurements() == first
    (out / "highband-log.jsonl").unlink()
    assert extend(tmp_path / "in", out)["files"] == {"up to date": 1}
    assert read_measurements() == first
    assert (first["seconds"], first["channels"], len(first["by_channel"])) == (1.5, 2, 2)

    before = (out / "a.wav").stat()
    with open(out / "a.wav", "r+b") as file:
        file.seek(9000)
        file.write(b"an edit")
    os.utime(out / "a.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "edited" in str(extend(tmp_path / "in", out)["failed"])


def test_batched_files_match_single_files(tmp_path, narrow, default, in_process):
    random = np.random.default_rng(0)
    for number, length in enumerate([1, 4000, 777, 8001, 4000]):
        starts = random.integers(20000, size=1 + number % 2)
        save_audio(
            tmp_path / "in" / f"{number}.wav", np.transpose([narrow[start : start + length] for start in starts])
        )
    assert extend(tmp_path / "in", tmp_path / "out")["files"] == {"extended": 5}
    for path in (tmp_path / "in").iterdir():
        alone = [api.extend(channel, default) for channel in soundfile.read(path, always_2d=True)[0].T]
        actual = soundfile.read(tmp_path / "out" / path.name, dtype="int16", always_2d=True)[0]
        np.testing.assert_allclose(actual.T, quantize_pcm16(np.array(alone)), atol=2)


def test_special_files_are_logged_without_cluster(tmp_path, call, monkeypatch):
    monkeypatch.setitem(sys.modules, "highband.workflows.cluster.connection", None)
    monkeypatch.chdir(tmp_path)
    save_audio(tmp_path / "in" / "a.wav", call)
    os.mkfifo(tmp_path / "in" / "pipe.wav")
    os.mkfifo(tmp_path / "in" / "control")
    os.symlink("gone.wav", tmp_path / "in" / "link.wav")
    (tmp_path / "in" / os.fsdecode(b"caf\xe9.wav")).write_bytes(encode_with_sndfile(call))
    assert extend("in", "out")["files"] == {"extended": 2, "failed": 2}
    log = read_log(tmp_path / "out")
    assert (len(log), log["control"]["status"]) == (5, "passed over")
    assert "pipe" in log["pipe.wav"]["cause"]
    assert "dangling symbolic link" in log["link.wav"]["cause"]


def test_crash_fails_one_file(tmp_path, call, in_process, monkeypatch):
    def crash_on_b(url, function, request, items):
        actual = function(request, [item for item in items if item.file.name != "b.wav"])
        if len(actual) < len(items):
            raise DecodeError(url, "crashed")
        return actual

    monkeypatch.setattr(batch, "run_in_subprocess", crash_on_b)
    for name in "abc":
        save_audio(tmp_path / "in" / f"{name}.wav", call)
    result = extend(tmp_path / "in", tmp_path / "out")
    assert (result["files"], result["failed"]) == ({"extended": 2, "failed": 1}, {f"{tmp_path}/in/b.wav": "crashed"})


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_dry_run_predicts_failures(tmp_path, call, in_process, format):
    calls = tmp_path / "in"
    for name in ("fine.wav", "taken.wav", "blocked/a.wav", f"new/{'n' * 251}.au", "b.au", f"b.{format}/c.wav"):
        save_audio(calls / name, call)
    save_audio(calls / "nine.wav", np.tile(call[:99, None], 9))
    save_audio(calls / "empty.wav", call[:0])
    (calls / "cut.flac").write_bytes(encode_with_sndfile(call, "FLAC")[:5000])
    save_audio(tmp_path / "out" / f"taken.{format}", call)
    (tmp_path / "out" / "blocked").write_text("mine")
    predicted = extend(calls, tmp_path / "out", format=format, dry_run=True)
    actual = extend(calls, tmp_path / "out", format=format)
    assert predicted["failed"] == actual["failed"]
    assert predicted["files"]["would extend"] == actual["files"]["extended"] == {"wav": 6, "flac": 3}[format]


def test_no_input_is_overwritten(tmp_path, call, in_process):
    directory = save_audio(tmp_path / "in" / "a.wav", call).parent
    save_audio(directory / "in" / "a.wav", call)
    save_audio(directory / "b.wav", call)
    (tmp_path / "out").mkdir()
    os.symlink(directory / "a.wav", tmp_path / "out" / "b.wav")
    before = read_wav_files(tmp_path)
    for output in (directory, tmp_path, tmp_path / "out"):
        with pytest.raises(api.HighbandError, match="input"):
            extend(directory, output, overwrite=True)
    assert read_wav_files(tmp_path) == before


def test_split_channel_never_replaces_input(tmp_path, call, in_process):
    save_audio(tmp_path / "a.flac", call)
    save_audio(tmp_path / "out" / "a-1.wav", -call)
    (tmp_path / "calls.txt").write_text("a.flac\nout/a-1.wav")
    before = read_wav_files(tmp_path)
    with pytest.raises(api.HighbandError, match=r"a-1\.wav: is an input"):
        extend(tmp_path / "calls.txt", tmp_path / "out", split_channels=True, overwrite=True)
    assert read_wav_files(tmp_path) == before


def test_other_corpus_manifest_is_protected(tmp_path, call, in_process):
    for day in ("mon", "tue"):
        save_audio(tmp_path / day / f"{day}.wav", call)
        (tmp_path / day / "train.json").write_text(json.dumps({"audio_filepath": f"{day}.wav"}))
    out = tmp_path / "out"
    extend(tmp_path / "mon" / "train.json", out)
    for dry_run in (True, False):
        with pytest.raises(api.HighbandError, match="another input"):
            extend(tmp_path / "tue" / "train.json", out, dry_run=dry_run)
    assert "mon.wav" in (out / "train.json").read_text()
    extend(tmp_path / "tue" / "train.json", out, overwrite=True)
    assert "tue.wav" in (out / "train.json").read_text()


def test_output_names_are_unique():
    colliding = [f"{stem}{suffix}" for stem in ("a", "A", "a.sph", "a.wav") for suffix in (".wav", ".WAV", ".sph")]
    random = np.random.default_rng(0)
    for split in random.integers(8, size=200):
        inputs = random.choice(colliding, 7, replace=False).tolist()
        namer = planning.OutputNamer(".wav")
        names = namer.assign_names(inputs[:split]) + namer.assign_names(inputs[split:])
        assert len({name.lower() for name in names}) == len(inputs)
        assert all(name.endswith(".wav") for name in names)


def test_new_row_moves_no_output(tmp_path, call, in_process):
    rows = [save_audio(tmp_path / "mon" / "a.wav", call), save_audio(tmp_path / "tue" / "a.wav", -call)]
    (tmp_path / "lists").mkdir()
    for count, expected in ((1, {"extended": 1}), (2, {"up to date": 1, "extended": 1})):
        (tmp_path / "lists" / "calls.txt").write_text("\n".join(map(str, rows[:count])))
        assert extend(tmp_path / "lists" / "calls.txt", tmp_path / "out")["files"] == expected


def test_long_manifest_is_planned_in_parts(tmp_path, call, client, monkeypatch):
    monkeypatch.setattr(discovery, "EAGER_ROW_COUNT", 2)
    monkeypatch.setattr(planning, "FIRST_PART_FILE_COUNT", 2)
    names = ["a.wav", "b.wav", "a.flac", "missing.wav", "a.wav"]
    for name in names[:3]:
        save_audio(tmp_path / name, call)
    rows = [{"audio_filepath": name, "offset": 0.5, "duration": 0.25, "text": str(n)} for n, name in enumerate(names)]
    (tmp_path / "train.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for expected in ("extended", "up to date"):
        assert extend(tmp_path / "train.json", tmp_path / "out", client=client)["files"] == {expected: 3, "failed": 1}
        new = [json.loads(line) for line in (tmp_path / "out" / "train.json").read_text().splitlines()]
        assert [(row["text"], row["offset"], row["duration"]) for row in new] == [(n, 0.5, 0.25) for n in "0124"]
        outputs = [tmp_path / "out" / row["audio_filepath"] for row in new]
        assert [path.name for path in outputs] == ["a.wav", "b.wav", "a.flac.wav", "a.wav"]
        assert {soundfile.info(path).frames for path in outputs} == {24000}
    with pytest.raises(api.HighbandError, match="split"):
        extend(tmp_path / "train.json", tmp_path / "out", split_channels=True)


def test_kaldi_channels_get_separate_files(tmp_path, call, in_process):
    sphere = save_audio(tmp_path / "call.sph", np.c_[call, 0 * call], 8000, "PCM_16", format="NIST")
    (tmp_path / "data").mkdir()
    lines = [f"{side} sph2pipe -f wav -p -c {n} {sphere} |\n" for n, side in ((1, "A"), (2, "B"))]
    (tmp_path / "data" / "wav.scp").write_text("".join(lines) + "C sox a.wav -t wav - reverse |\n")
    result = extend(tmp_path / "data", tmp_path / "out")
    assert result["files"] == {"extended": 2, "failed": 1}
    assert "sox" in str(result["failed"])
    new = dict(line.split(maxsplit=1) for line in (tmp_path / "out" / "wav.scp").read_text().splitlines())
    assert {side: bool(soundfile.read(path)[0].any()) for side, path in new.items()} == {"A": True, "B": False}


def test_tar_shard_is_resumed_and_protected(tmp_path, call, default, in_process):
    members = {
        "0.flac": encode_with_sndfile(call, "FLAC"),
        "0.txt": b"one",
        "1.wav": b"no audio",
        "2.mp3": encode_with_sndfile(call, "MP3"),
    }
    with tarfile.open(source := tmp_path / "calls.tar", "w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    out = tmp_path / "out"
    assert extend(source, out, dry_run=True)["files"] == {"would extend": 2, "failed": 1}
    assert extend(source, out)["files"] == {"extended": 2, "failed": 1}
    with tarfile.open(out / "calls.tar") as archive:
        assert archive.getnames() == ["0.flac", "0.txt", "2.wav"]
        wide, _ = soundfile.read(archive.extractfile("0.flac"))
    np.testing.assert_allclose(wide, api.extend(call, default), atol=1e-3)
    assert extend(source, out)["files"] == {"up to date": 2, "failed": 1}
    assert extend(source, out, strength=2)["files"] == {"extended": 2, "failed": 1}
    with tarfile.open(out / "calls.tar", "a") as archive:
        archive.addfile(tarfile.TarInfo("mine.txt"))
    assert "edited" in extend(source, out)["failed"][str(source)]


def test_parquet_keeps_other_columns(tmp_path, call, in_process):
    audio = [{"bytes": encode_with_sndfile(call[:length]), "path": f"{length}.wav"} for length in (9000, 5000)]
    pq.write_table(pa.table({"audio": audio, "text": ["a", "b"]}), tmp_path / "calls.parquet")
    assert extend(tmp_path / "calls.parquet", tmp_path / "out", rate=24000)["files"] == {"extended": 2}
    rows = pq.read_table(tmp_path / "out" / "calls.parquet").to_pylist()
    found = [(row["text"], soundfile.info(io.BytesIO(row["audio"]["bytes"])).frames) for row in rows]
    assert found == [("a", 27000), ("b", 15000)]


def format_nemo_rows(*times):
    return "".join(json.dumps({"audio_filepath": "a.wav", "offset": offset, "duration": 1}) + "\n" for offset in times)


@pytest.mark.parametrize(
    ("name", "text", "line_count"),
    [
        ("a.csv", "path,start,end\na.wav,0,1\na.wav,2,1\na.wav,Mon 9:00,Mon 9:05\n", 3),
        ("a.json", format_nemo_rows(0, -1, 0.5), 2),
        ("a.json", format_nemo_rows(0, "soon", 0.5), 2),
        ("segments", "u a 0 1\nv b 0 1\n", 1),
        ("segments", "u a 0 1\nv a 1 0\n", 1),
    ],
)
def test_impossible_segment_is_reported(tmp_path, call, in_process, name, text, line_count):
    save_audio(tmp_path / "data" / "a.wav", call)
    (tmp_path / "data" / "wav.scp").write_text("a a.wav\n")
    (tmp_path / "data" / name).write_text(text)
    result = extend(tmp_path / "data" / name.replace("segments", "wav.scp"), tmp_path / "out")
    assert result["files"] == {"extended": 1, "failed": 1}
    assert f"{name}, line {2 + name.endswith('csv')}" in str(result["failed"])
    assert len((tmp_path / "out" / name).read_text().splitlines()) == line_count


def test_work_starts_before_manifest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "EAGER_ROW_COUNT", 100)
    rows = [json.dumps({"audio_filepath": f"{row // 50}.wav", "offset": row % 50}) + "\n" for row in range(5000)]
    (tmp_path / "a.json").write_bytes("".join(rows).encode() + b"\xff")
    parts = planning.plan_parts(
        ExtendRequest.from_options(ExtendOptions(input="in", output="out")),
        corpora.read_corpus(str(tmp_path / "a.json")).files,
        str(tmp_path / "out"),
    )
    assert next(parts).files
    with pytest.raises(api.HighbandError, match="not UTF-8"):
        list(parts)
