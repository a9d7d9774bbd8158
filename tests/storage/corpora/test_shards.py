"""WebDataset and Parquet shards: reading their members, and writing them again with new audio."""

import io
import json
import tarfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from highband import HighbandError
from highband.storage import corpora
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import formats, rewriting
from tests.storage.corpora.support import write_tar


def encode_level(level, rate=8000, format="WAV"):
    """Return a file of 0.1 s in which every sample is `level`."""
    file = io.BytesIO()
    soundfile.write(file, np.full(rate // 10, level, np.int16), rate, format=format)
    return file.getvalue()


def decode_level(content):
    samples, rate = soundfile.read(io.BytesIO(content), dtype="int16")
    return samples[0], rate


def rewrite_shard(url, path):
    """Write the shard with each level at twice the rate, and return the labels of the omitted rows."""

    def convert(content):
        if content.startswith((b"RIFF", b"fLaC")):
            return corpora.NewAudio(
                "", ".wav", 16000, 8000, 1600, content=encode_level(decode_level(content)[0], 16000)
            )
        return None

    omitted = []
    with closing(formats.open_shard(url)) as shard, rewriting.open_temporary_files(lambda name: path) as open_output:
        shard.get_output_rate = lambda rate: 2 * rate
        rows = [(row, [convert(file.member.content) for file in row.files]) for row in shard.read_rows()]
        rewriting.write_rows(shard, rows, f"{path}.final", open_output, lambda row, _: omitted.append(row.label))
    return omitted


def read_levels(files):
    results = []
    for file in files:
        try:
            with corpora.open_source(file) as recording:
                results.append((file.speaker, next(recording.blocks)[0, 0] * 32768))
        except DecodeError as error:
            results.append(error.url.rpartition("/")[2])
    return results


LONG_STEM = "é" * 120
SAMPLES = {
    "1.json": b'{"speaker": "ann", "sample_rate": 8000, "num_samples": 800, "text": "hi"}',
    "1.flac": encode_level(1, format="FLAC"),
    "2.wav": b"no audio",
    "2.txt": b"lost",
    f"../{LONG_STEM}.flac": encode_level(3, format="FLAC"),
    f"../{LONG_STEM}.wav": encode_level(4),
    f"../{LONG_STEM}.json": b"{ not json",
}


@pytest.mark.parametrize("name", ["s.tar", "s.tar.gz"])
def test_webdataset(tmp_path, name):
    shard = write_tar(tmp_path / name, SAMPLES)
    files = corpora.list_utterances(str(tmp_path), "train")
    assert read_levels(files) == [("ann", 1), f"{name}, 2.wav", ("", 3), ("", 4)] == read_levels(files[::-1])[::-1]

    rewrite_shard(shard, tmp_path / "new")
    with tarfile.open(tmp_path / "new", "r:" if name == "s.tar" else "r:gz") as archive:
        new = {header.name: archive.extractfile(header).read() for header in archive}
    assert json.loads(new.pop("1.json")) == {"speaker": "ann", "sample_rate": 16000, "num_samples": 1600, "text": "hi"}
    assert new.pop(f"../{LONG_STEM}.json") == b"{ not json"
    levels = {name: decode_level(content) for name, content in new.items()}
    assert levels == {"1.wav": (1, 16000), f"../{LONG_STEM}.flac.wav": (3, 16000), f"../{LONG_STEM}.wav": (4, 16000)}


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:1024],  # between two members, which `tarfile` takes for the end
        lambda content: content[:1600],
        lambda content: content[:1024] + b"x" * 512 + content[1536:],
        lambda content: content + content,
        lambda content: b"",
    ],
)
def test_damaged_tar_is_refused(tmp_path, damage):
    shard = write_tar(tmp_path / "s.tar", SAMPLES)
    (tmp_path / "s.tar").write_bytes(damage((tmp_path / "s.tar").read_bytes()))
    assert read_levels(corpora.list_utterances(shard, "train")) == ["s.tar"]
    with pytest.raises(DecodeError, match="is truncated"):
        rewrite_shard(shard, tmp_path / "new")


def test_shards_beside_recordings_are_unused(tmp_path):
    write_tar(tmp_path / "backup.tar", SAMPLES)
    (tmp_path / "a.wav").write_bytes(encode_level(1))
    corpus = corpora.read_corpus(str(tmp_path))
    assert [file.name for file in corpus.files] == ["a.wav"]
    assert corpus.unused_urls == [str(tmp_path / "backup.tar")]


def test_hugging_face_parquet(tmp_path):
    (tmp_path / "beside.wav").write_bytes(encode_level(70))
    audio = [{"bytes": encode_level(row, format="FLAC"), "path": f"{row}.flac"} for row in range(70)]
    audio += [{"bytes": None, "path": "beside.wav"}, None]
    columns = {"audio": audio, "speaker_id": range(72), "sampling_rate": pa.array([8000] * 72, pa.int32())}
    features = {"info": {"features": {"audio": {"sampling_rate": 8000, "_type": "Audio"}}}}
    table = pa.table(columns, metadata={"huggingface": json.dumps(features)})
    pq.write_table(table, tmp_path / "s.parquet", row_group_size=67)
    files = corpora.list_utterances(str(tmp_path / "s.parquet"), "train")
    assert read_levels(files) == [*((str(row), row) for row in range(71)), "s.parquet, 71.wav"]
    assert read_levels(files[row] for row in (69, 3, 3, 1)) == [("69", 69), ("3", 3), ("3", 3), ("1", 1)]

    rewrite_shard(str(tmp_path / "s.parquet"), tmp_path / "new")
    new = pq.read_table(tmp_path / "new")
    assert new.schema == table.schema
    assert b'"sampling_rate": 16000' in new.schema.metadata[b"huggingface"]
    *rows, null_row = new.to_pylist()
    assert null_row == {"audio": None, "speaker_id": 71, "sampling_rate": 8000}
    assert [(row["speaker_id"], row["sampling_rate"]) for row in rows] == [(row, 16000) for row in range(71)]
    assert [decode_level(row["audio"]["bytes"]) for row in rows] == [(row, 16000) for row in range(71)]
    assert rows[5]["audio"]["path"] == "5.wav"


def test_parquet_with_plain_bytes(tmp_path):
    pq.write_table(pa.table({"image": [b"x", b"y"], "wav": [encode_level(1), encode_level(2)]}), tmp_path / "s.parquet")
    assert read_levels(corpora.list_utterances(str(tmp_path), "train")) == [("", 1), ("", 2)]
    rewrite_shard(str(tmp_path / "s.parquet"), tmp_path / "new")
    new = pq.read_table(tmp_path / "new").to_pydict()
    assert new == {"image": [b"x", b"y"], "wav": [encode_level(1, 16000), encode_level(2, 16000)]}


def test_parquet_without_audio_or_footer(tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    no_audio, cut = corpora.list_utterances(str(tmp_path), "train")
    assert "no column of audio" in no_audio.error_message
    assert "is truncated" in cut.error_message


def test_tar_without_audio_is_refused(tmp_path):
    with pytest.raises(DecodeError, match="holds no audio"):
        rewrite_shard(write_tar(tmp_path / "a.tar", {"1.npy": b"samples"}), tmp_path / "new")


def test_hard_links_follow_their_target(tmp_path):
    shard = write_tar(tmp_path / "a.tar", {"1.flac": encode_level(1, format="FLAC"), "2.wav": b"no audio"})
    with tarfile.open(shard, "a") as archive:
        for name, target in (("3.flac", "1.flac"), ("4.wav", "2.wav")):
            link = tarfile.TarInfo(name).replace(linkname=target)
            link.type = tarfile.LNKTYPE
            archive.addfile(link)
    assert rewrite_shard(shard, tmp_path / "new") == [f"{shard}, 2.wav", f"{shard}, 4.wav"]
    with tarfile.open(tmp_path / "new") as archive:
        levels = {member.name: decode_level(archive.extractfile(member).read()) for member in archive}
    assert levels == {"1.wav": (1, 16000), "3.wav": (1, 16000)}


def test_parquet_images_are_not_audio(tmp_path):
    features = {"face": {"_type": "Image"}, "voice": {"_type": "Audio"}}
    table = pa.table({"face": [{"bytes": b"PNG"}], "voice": [{"bytes": encode_level(1)}]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert read_levels(corpora.list_utterances(str(tmp_path / "a.parquet"), "train")) == [("", 1)]


def test_narrow_parquet_column_is_named(tmp_path):
    pq.write_table(
        pa.table({"audio": [encode_level(1)], "end_sample": pa.array([100], pa.int8())}), tmp_path / "a.parquet"
    )
    with pytest.raises(HighbandError, match="`end_sample`, of int8"):
        rewrite_shard(str(tmp_path / "a.parquet"), tmp_path / "new")


def test_nested_parquet_audio_and_fields_are_updated(tmp_path):
    def make_table(rate, suffix, format):
        turns = [
            {"voice": {"bytes": encode_level(level, rate, format), "path": f"d/{level}{suffix}"}} for level in (1, 2)
        ]
        columns = {"turns": [turns], "file": [f"d/1{suffix}"], "start_sample": [rate // 100], "embedding": [b"\x01"]}
        return pa.table(columns | {"start_time": pa.array([1_000_000_001], pa.timestamp("ns"))})

    pq.write_table(make_table(8000, ".flac", "FLAC"), tmp_path / "a.parquet")
    rewrite_shard(str(tmp_path / "a.parquet"), tmp_path / "new")
    assert pq.read_table(tmp_path / "new").equals(make_table(16000, ".wav", "WAV"))


def test_corrupt_parquet_page_is_an_input_error(tmp_path):
    pq.write_table(pa.table({"audio": [encode_level(1)]}), path := tmp_path / "a.parquet")
    path.write_bytes(b"PAR1" + b"\xff" * 60 + path.read_bytes()[64:])
    with pytest.raises(DecodeError, match="corrupt"):
        rewrite_shard(str(path), tmp_path / "new")
