"""The four invariants of a corpus, for every format, on generated corpora and on reruns that fail."""

import csv
import io
import json
import shutil
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from highband import HighbandError
from highband.workflows import extend
from tests.recordings import encode_with_ffmpeg, encode_with_sndfile
from tests.storage.corpora.support import format_json_lines, read_json_lines, read_tar, write_tar, write_text
from tests.support import save_audio

pytestmark = pytest.mark.usefixtures("in_process")

TEXTS = ['"Hello', "a, b; c", "é ü 中", "see a.wav now", "8000", "tab\there", "x|y"]


class Utterance(NamedTuple):
    """What every format stores. `name` is the audio's, and `content` its bytes."""

    key: str
    text: str
    rate: int
    sample_count: int
    name: str
    content: bytes

    def to_row(self, path_field):
        return {"id": self.key, path_field: self.name, "text": self.text} | self.to_counts()

    def to_counts(self):
        return {"sample_rate": self.rate, "num_samples": self.sample_count}

    @classmethod
    def from_row(cls, row, name, content):
        return cls(row["id"], row["text"], int(row["sample_rate"]), int(row["num_samples"]), name, content)

    def to_cut(self, source):
        duration = self.sample_count / self.rate
        sources = [{"channels": [0]} | source]
        recording = {"sources": sources, "sampling_rate": self.rate, "num_samples": self.sample_count}
        return {
            "id": self.key,
            "type": "MonoCut",
            "recording": recording | {"duration": duration},
            "supervisions": [{"text": self.text}],
        }

    @classmethod
    def from_cut(cls, cut, name, content):
        recording = cut["recording"]
        text = cut["supervisions"][0]["text"]
        return cls(cut["id"], text, recording["sampling_rate"], recording["num_samples"], name, content)


def write_audio(directory, utterances):
    for utterance in utterances:
        (directory / utterance.name).write_bytes(utterance.content)


def read_rows(directory, rows, path_field):
    return [Utterance.from_row(row, row[path_field], (directory / row[path_field]).read_bytes()) for row in rows]


class Csv:
    def write(directory, utterances):
        write_audio(directory, utterances)
        with open(directory / "metadata.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, utterances[0].to_row("file_name"))
            writer.writeheader()
            writer.writerows(utterance.to_row("file_name") for utterance in utterances)
        return directory

    def read(directory):
        with open(directory / "metadata.csv", newline="") as file:
            return read_rows(directory, csv.DictReader(file), "file_name")


class Nemo:
    def write(directory, utterances):
        write_audio(directory, utterances)
        return write_text(
            directory / "m.json", format_json_lines(*(one.to_row("audio_filepath") for one in utterances))
        )

    def read(directory):
        return read_rows(directory, read_json_lines(directory / "m.json"), "audio_filepath")


class ParquetPaths:
    def write(directory, utterances):
        write_audio(directory, utterances)
        pq.write_table(pa.Table.from_pylist([one.to_row("path") for one in utterances]), directory / "m.parquet")
        return directory / "m.parquet"

    def read(directory):
        return read_rows(directory, pq.read_table(directory / "m.parquet").to_pylist(), "path")


class Kaldi:
    tables = frozendict({"wav.scp": "name", "text": "text", "utt2fs": "rate", "utt2num_samples": "sample_count"})

    def write(directory, utterances):
        write_audio(directory, utterances)
        for table, field in Kaldi.tables.items():
            write_text(directory / table, "".join(f"{one.key} {getattr(one, field)}\n" for one in utterances))
        return directory

    def read(directory):
        tables = [[line.split(" ", 1) for line in (directory / name).read_text().splitlines()] for name in Kaldi.tables]
        utterances = []
        for lines in zip(*tables, strict=True):
            ((key,), (name, text, rate, count)) = {key for key, _ in lines}, (value for _, value in lines)
            name = name.removeprefix("flac -c -d -s ").removesuffix(" |")
            utterances.append(Utterance(key, text, int(rate), int(count), name, (directory / name).read_bytes()))
        return utterances


class Lhotse:
    def write(directory, utterances):
        write_audio(directory, utterances)
        cuts = (one.to_cut({"type": "file", "source": one.name}) for one in utterances)
        return write_text(directory / "cuts.jsonl.gz", format_json_lines(*cuts))

    def read(directory):
        cuts = read_json_lines(directory / "cuts.jsonl.gz")
        names = [cut["recording"]["sources"][0]["source"] for cut in cuts]
        return [Utterance.from_cut(cut, n, (directory / n).read_bytes()) for cut, n in zip(cuts, names, strict=True)]


class Shar:
    def write(directory, utterances):
        cuts = [one.to_cut({"type": "shar", "source": ""}) for one in utterances]
        members = {}
        for one, cut in zip(utterances, cuts, strict=True):
            members |= {one.name: one.content, f"{one.key}.json": json.dumps(cut["recording"]).encode()}
        write_tar(directory / "recording.000000.tar", members)
        write_text(directory / "cuts.000000.jsonl.gz", format_json_lines(*cuts))
        return directory

    def read(directory):
        cuts = read_json_lines(directory / "cuts.000000.jsonl.gz")
        members = list(read_tar(directory / "recording.000000.tar").items())
        assert [json.loads(content) for _, content in members[1::2]] == [cut["recording"] for cut in cuts]
        return [Utterance.from_cut(cut, *member) for cut, member in zip(cuts, members[::2], strict=True)]


class NemoTarred:
    def write(directory, utterances):
        write_tar(directory / "audio_0.tar", {one.name: one.content for one in utterances})
        rows = (one.to_row("audio_filepath") | {"shard_id": 0} for one in utterances)
        return write_text(directory / "tarred_audio_manifest.json", format_json_lines(*rows))

    def read(directory):
        members = read_tar(directory / "audio_0.tar")
        rows = read_json_lines(directory / "tarred_audio_manifest.json")
        return [Utterance.from_row(row, row["audio_filepath"], members[row["audio_filepath"]]) for row in rows]


class WebDataset:
    def write(directory, utterances):
        members = {}
        for one in utterances:
            members |= {f"{one.key}.json": json.dumps(one.to_row("path")).encode(), one.name: one.content}
        return write_tar(directory / "0.tar", members)

    def read(directory):
        members = read_tar(directory / "0.tar")
        rows = [json.loads(content) for name, content in members.items() if name.endswith(".json")]
        assert len(members) == 2 * len(rows)
        return [Utterance.from_row(row, row["path"], members[row["path"]]) for row in rows]


class Parquet:
    def write(directory, utterances):
        rows = [one.to_row("file") | {"audio": {"bytes": one.content, "path": one.name}} for one in utterances]
        pq.write_table(pa.Table.from_pylist(rows), directory / "0.parquet")
        return directory

    def read(directory):
        rows = pq.read_table(directory).to_pylist()
        assert all(row["file"] == row["audio"]["path"] for row in rows)
        return [Utterance.from_row(row, row["file"], row["audio"]["bytes"]) for row in rows]


FORMATS = [Csv, Nemo, ParquetPaths, Kaldi, Lhotse, Shar, NemoTarred, WebDataset, Parquet]


def generate_utterance(random, key):
    rate = int(random.choice([8000, 8000, 11025, 16000, 48000]))
    samples = 0.1 * random.standard_normal(int(random.uniform(0.05, 0.2) * rate))
    format, suffix = [("WAV", "wav"), ("FLAC", "flac"), ("NIST", "sph")][random.integers(3)]
    content = encode_with_sndfile(samples, format, rate=rate)
    return Utterance(key, str(random.choice(TEXTS)), rate, len(samples), f"{key}.{suffix}", content)


def corrupt(utterance):
    return utterance._replace(content=utterance.content[:30])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", FORMATS)
def test_invariants(tmp_path, format, seed):
    random = np.random.default_rng([seed, FORMATS.index(format)])
    utterances = [generate_utterance(random, f"u{index}") for index in range(5)]
    corrupt_keys = set(random.choice([one.key for one in utterances], seed, replace=False))
    options = {"rate": [None, 24000, "same"][random.integers(3)], "format": [None, "flac"][random.integers(2)]}
    (tmp_path / "in").mkdir()

    def run(keys, **more):
        source = format.write(tmp_path / "in", [corrupt(one) if one.key in keys else one for one in utterances])
        return extend(source, tmp_path / "out", **options, **more)["failed"]

    predicted = run(corrupt_keys, dry_run=True)
    assert not (tmp_path / "out").exists()
    failed = run(corrupt_keys)
    assert failed == predicted
    assert len(failed) == len(corrupt_keys)
    assert all(any(key in label.rpartition("/")[2] for label in failed) for key in corrupt_keys)

    outputs = format.read(shutil.copytree(tmp_path / "out", tmp_path / "moved"))
    inputs = [one for one in utterances if one.key not in corrupt_keys]
    assert [(one.key, one.text) for one in outputs] == [(one.key, one.text) for one in inputs]
    for old, new in zip(inputs, outputs, strict=True):
        header = soundfile.info(io.BytesIO(new.content))
        expected_rate = {None: max(old.rate, 16000), "same": old.rate if old.rate > 8000 else 16000, 24000: 24000}
        assert header.samplerate == new.rate == expected_rate[options["rate"]]
        assert header.frames == new.sample_count == pytest.approx(old.sample_count * new.rate / old.rate, abs=1)
        assert new.name == f"{old.key}.{header.format.lower()}"

    assert run(corrupt_keys | {inputs[0].key})
    assert format.read(tmp_path / "out") == outputs
    assert run({one.key for one in utterances}, overwrite=True)
    assert format.read(tmp_path / "out") == outputs


def test_failed_rerun_keeps_old_rows_and_adds_new(tmp_path, call):
    for name in "ab":
        save_audio(tmp_path / "data" / f"{name}.wav", call[:800])
    extend(write_text(tmp_path / "data" / "wav.scp", "a a.wav\n"), tmp_path / "out")
    (tmp_path / "data" / "a.wav").unlink()
    result = extend(write_text(tmp_path / "data" / "wav.scp", "a a.wav\nb b.wav\n"), tmp_path / "out")
    assert result["files"] == {"extended": 1, "failed": 1}
    assert (tmp_path / "out" / "wav.scp").read_text() == "a a.wav\nb b.wav\n"


def test_failed_shard_keeps_its_rows_in_tarred_manifest(tmp_path, call):
    rows = [{"audio_filepath": f"{index}.sph", "shard_id": index, "sample_rate": 8000} for index in range(2)]
    source = write_text(tmp_path / "in" / "tarred_audio_manifest.json", format_json_lines(*rows))
    for index in range(2):
        write_tar(tmp_path / "in" / f"audio_{index}.tar", {f"{index}.sph": encode_with_sndfile(call[:800], "NIST")})
    extend(source, tmp_path / "out")
    (tmp_path / "in" / "audio_0.tar").write_bytes(b"corrupt")
    assert list(extend(source, tmp_path / "out", rate=24000, format="flac")["failed"]) == [f"{tmp_path}/in/audio_0.tar"]
    assert read_json_lines(tmp_path / "out" / "tarred_audio_manifest.json") == [
        rows[0] | {"audio_filepath": "0.wav", "sample_rate": 16000},
        rows[1] | {"audio_filepath": "1.flac", "sample_rate": 24000},
    ]


def test_shar_cuts_without_their_tar_are_reported(tmp_path):
    source = Shar.write(tmp_path / "in", [generate_utterance(np.random.default_rng(0), "a")])
    shutil.copy(source / "cuts.000000.jsonl.gz", source / "cuts.000001.jsonl.gz")
    assert list(extend(source, tmp_path / "out")["failed"]) == [f"{source}/recording.000001.tar"]


def test_malformed_row_costs_finished_manifest_nothing(tmp_path, call):
    save_audio(tmp_path / "a.wav", call[:800])
    extend(write_text(tmp_path / "t.csv", "path,sr\na.wav,8000\na.wav,8000\n"), tmp_path / "out")
    finished = {path.name: path.read_bytes() for path in (tmp_path / "out").glob("[at].*")}
    source = write_text(tmp_path / "t.csv", "path,sr\na.wav,8000\n,8000\n")
    assert "would lose 1" in extend(source, tmp_path / "out")["failed"][f"{tmp_path}/out/t.csv"]
    with pytest.raises(HighbandError, match="would lose 1"):
        extend(source, tmp_path / "out", rate=24000)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").glob("[at].*")} == finished
    extend(source, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out" / "t.csv").read_text() == "path,sr\na.wav,16000\n"


def test_rate_change_never_falsifies_other_manifest(tmp_path, call):
    save_audio(tmp_path / "a.wav", call[:800])
    plain = write_text(tmp_path / "plain.csv", "path,text\na.wav,one\n")
    counted = write_text(tmp_path / "counted.csv", "path,num_samples\na.wav,800\n")
    extend(plain, tmp_path / "out")
    assert extend(counted, tmp_path / "out", rate=24000)["files"] == {"extended": 1}
    for overwrite in (False, True):
        with pytest.raises(HighbandError, match=r"counted\.csv: shares"):
            extend(plain, tmp_path / "out", overwrite=overwrite)
    assert soundfile.info(tmp_path / "out" / "a.wav").frames == 2400


@pytest.mark.parametrize(
    ("manifest_directory", "source", "output"),
    [("en/train", "plain.csv", "out"), ("en", "plain.csv", "out"), ("", "en/train", "out/en/train")],
)
def test_rate_change_never_falsifies_manifest_at_other_depth(tmp_path, call, manifest_directory, source, output):
    audio = save_audio(tmp_path / "in" / "en" / "train" / "a.wav", call[:800])
    metadata = tmp_path / "in" / manifest_directory / "metadata.csv"
    write_text(metadata, f"file_name,num_samples\n{audio.relative_to(metadata.parent)},800\n")
    write_text(tmp_path / "in" / "plain.csv", "path,text\nen/train/a.wav,one\n")
    extend(tmp_path / "in", tmp_path / "out")
    with pytest.raises(HighbandError, match=r"metadata\.csv: shares"):
        extend(tmp_path / "in" / source, tmp_path / output, rate=24000)
    assert extend(tmp_path / "in" / source, tmp_path / output)["files"] == {"up to date": 1}


def test_timit_transcripts_follow_the_rate(tmp_path, call):
    save_audio(tmp_path / "in" / "SX1.WAV", call[:800], format="NIST")
    transcripts = {"SX1.TXT": "0 {} 1 2 go\n", "SX1.PHN": "0 0 h#\n0 {} g\n", "SX1.WRD": "0 {} go\n"}
    for name, text in transcripts.items():
        write_text(tmp_path / "in" / name, text.format(800))
    for rate in (16000, 24000):
        assert not extend(tmp_path / "in", tmp_path / "out", rate=rate)["failed"]
        for name, text in transcripts.items():
            assert (tmp_path / "out" / name).read_text() == text.format(rate // 10)


def test_transcripts_are_copied_and_protected(tmp_path, call):
    save_audio(tmp_path / "in" / "a.flac", call[:800])
    for text in ("one", "two"):
        write_text(tmp_path / "in" / "a.lab", text)
        assert extend(tmp_path / "in", tmp_path / "out")["passed_over"] == {}
        assert (tmp_path / "out" / "a.lab").read_text() == text
    write_text(tmp_path / "out" / "a.lab", "edited")
    assert list(extend(tmp_path / "in", tmp_path / "out")["failed"]) == [f"{tmp_path}/in/a.lab"]
    assert (tmp_path / "out" / "a.lab").read_text() == "edited"


def test_sample_with_bad_member_is_omitted_whole(tmp_path, call):
    audio = encode_with_sndfile(call[:800])
    members = {
        "0.wav": audio,
        "0.m4a": encode_with_ffmpeg(call, "ipod", "aac"),
        "1.a.wav": audio,
        "1.b.wav": audio[:99],
        "1.txt": b"",
    }
    source = write_tar(tmp_path / "s.tar", members)
    assert list(extend(source, tmp_path / "out")["failed"]) == [f"{source}, 1.a.wav", f"{source}, 1.b.wav"]
    assert list(read_tar(tmp_path / "out" / "s.tar")) == ["0.wav", "0.m4a.wav"]
