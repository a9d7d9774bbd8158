"""Directories, lists, and what all manifests share."""

import errno
import gzip
import os

import numpy as np
import pytest

from highband import HighbandError
from highband.storage import corpora
from highband.storage.audio import decoding
from highband.storage.corpora import discovery
from highband.storage.corpora.files import Segment
from tests.storage.corpora.support import read_utterances, rewrite_manifest, write_text
from tests.support import save_audio


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize("is_duplicated", [False, True])
def test_timit_directory_gives_thesis_split(tmp_path, wide, case, is_duplicated):
    for speaker in ("train/dr1/fcjf0", "train/dr2/marc0", "test/dr1/mdab0", "test/dr1/faks0"):
        for sentence in ("sa1", "si1027", "sx37"):
            path = save_audio(tmp_path / "data" / case(f"{speaker}/{sentence}.wav"), wide[:16000], 16000, format="NIST")
            path.with_suffix(case(".phn")).write_text("0 3050 h#")
            if is_duplicated:
                save_audio(path.with_name(path.name + ".wav"), wide[:16000], 16000)
    train, test = (
        [file.name.lower()[5:] for file in corpora.list_utterances(str(tmp_path), split)] for split in corpora.SPLITS
    )
    assert train == [
        f"train/{speaker}/{name}.wav" for speaker in ("dr1/fcjf0", "dr2/marc0") for name in ("si1027", "sx37")
    ]
    assert test == ["test/dr1/mdab0/si1027.wav", "test/dr1/mdab0/sx37.wav"]
    only_test = corpora.read_speech(str(tmp_path / "data" / case("test")), "train")
    assert (len(only_test.files), only_test.split) == (2, "test")
    assert "TIMIT files outside" in only_test.skipped[0][1]
    listed = list(map(str, (tmp_path / "data").rglob(case("*[0-9].wav"))))
    assert (
        len(corpora.list_utterances(write_text(tmp_path / "all.txt", "\n".join(listed)), "test")) == len(listed) == 12
    )
    np.testing.assert_array_equal(
        next(corpora.read_wideband_segments(corpora.list_utterances(str(tmp_path), "test")[0], 10**6)), wide[:16000]
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("files.txt", "a b.wav\nsub/é.wav\n"),
        ("FILES.TXT", '\ufeff# calls\r\n"a b.wav" \r\n\r\n./sub/é.wav\r\na b.wav'),
        ("files.csv", "sep=;\nCalls of March\n\nid;path\n1;a b.wav\n2;sub/é.wav"),
        ("files.txt", "id\tfile\r\n1\ta b.wav\r\n2\tsub/é.wav\r\n"),
        ("files.csv", "id,path\n1,a b.wav\n2,sub/é.wav\n,\n"),
        ("files.csv", '\ufeffNote; Path\r\n"x, y"; a b.wav\r\nz;sub/é.wav'),
    ],
)
def test_list_variants(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert [file.name for file in corpora.list_recordings(str(tmp_path / name))] == ["a b.wav", "sub/é.wav"]


def test_listed_name_may_hold_a_bar(tmp_path):
    (file,) = corpora.list_recordings(write_text(tmp_path / "files.txt", "a | b.mp3"))
    assert file.name == "a | b.mp3"


def test_ambiguous_relative_path_fails(tmp_path, monkeypatch):
    for directory in ("lists", "here"):
        save_audio(tmp_path / directory / "a.wav", np.zeros(9))
    (tmp_path / "lists" / "files.txt").write_text("a.wav")
    monkeypatch.chdir(tmp_path / "here")
    (row,) = corpora.list_recordings(str(tmp_path / "lists" / "files.txt"))
    assert "could be" in row.error_message


def test_links_are_followed_without_loops(tmp_path):
    save_audio(tmp_path / "elsewhere" / "a.wav", np.zeros(9))
    save_audio(tmp_path / "corpus" / "._a.wav", np.zeros(9))
    (tmp_path / "corpus" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "corpus" / "loop").symlink_to(tmp_path / "corpus")
    assert [file.name for file in corpora.list_recordings(str(tmp_path / "corpus"))] == ["linked/a.wav"]


def test_special_files_are_reported_unopened(tmp_path, monkeypatch):
    save_audio(tmp_path / "a.wav", np.zeros(9))
    for name in ("pipe.wav", "pipe"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "gone.wav").symlink_to("nothing")
    for name in ("lost+found", "private"):
        (tmp_path / name).mkdir()
    for name in ("a.txt", "b.TXT", "c.txt", "README"):
        (tmp_path / name).touch()
    scandir = os.scandir

    def scan_only_root(path):  # permissions would not stop a test that runs as root
        if path != str(tmp_path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_only_root)
        corpus = corpora.read_corpus(str(tmp_path))
    assert {file.name: file.error_message for file in corpus.files} == {
        "a.wav": "",
        "gone.wav": "is a dangling symbolic link",
        "pipe.wav": "is a pipe, a socket or a device, not a file",
        "private": "cannot be read: Permission denied",
    }
    assert [url for url, _ in corpus.skipped] == [f"{tmp_path}/lost+found", f"{tmp_path}/pipe"]
    assert discovery.count_suffixes(corpus.unused_urls) == {".txt": 2, "": 1}


def test_names_are_independent_of_other_rows(tmp_path):
    def list_names(*rows):
        return [
            file.name for file in corpora.read_corpus(write_text(tmp_path / "lists" / "l.txt", "\n".join(rows))).files
        ]

    monday = f"{tmp_path}/calls/mon/a.wav"
    others = ["../calls/tue/a.wav", "calls/mon/a.wav", "/x/../../a.wav", "memory://bucket/../../b.wav"]
    first, *later = list_names(monday, *others)
    assert [first] == list_names(monday) == ["calls/mon/a.wav"]
    assert len({first, *later}) == 5
    assert not any(name.startswith("/") or ".." in name.split("/") for name in later)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.jsonl", b'{"id": "s", "recording_id": "a"}', "names no audio"),
        ("m.jsonl.gz", gzip.compress(b'{"audio_filepath": "a.wav"}\n' * 99)[:-12], "is truncated"),
        ("m.csv", "path\na.wav".encode("utf-16"), "not UTF-8"),
        ("m.csv", b"name,age\nann,30", "no column of audio paths"),
        ("m.txt", b"\n", "holds no audio"),
    ],
)
def test_unreadable_manifest_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HighbandError, match=f"{name}: .*{message}"):
        corpora.read_corpus(str(tmp_path / name))


def test_long_manifest_is_read_lazily(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "EAGER_ROW_COUNT", 100)
    rows = "".join(f"/calls/{number // 500}.wav\n" for number in range(10_000))
    (tmp_path / "t.csv").write_bytes(f"path\n{rows}".encode() + b"\xff")
    files = iter(corpora.read_corpus(str(tmp_path / "t.csv")).files)
    assert [next(files).url for _ in range(2)] == ["/calls/0.wav", "/calls/1.wav"]
    with pytest.raises(HighbandError, match="not UTF-8"):
        list(files)


def test_recording_is_decoded_once_for_its_segments(directory, monkeypatch):
    decoded = []
    open_recording = decoding.open_recording
    monkeypatch.setattr(decoding, "open_recording", lambda url: decoded.append(url) or open_recording(url))
    rows = "".join(f"audio/{name},{start},{start + 0.5}\n" for start in (1, 0, 0.5) for name in ("a.wav", "b.sph"))
    source = write_text(directory / "t.csv", "path,start,end\n" + rows)
    assert [first for _, first, _ in read_utterances(source)] == [0, 4000, 8000] * 2
    assert len(decoded) == 2
    assert [file.segment for file in corpora.list_utterances(source, "train")][:2] == [Segment(0, 0.5), Segment(0.5, 1)]
    assert [file.name for file in corpora.read_corpus(source).files] == ["audio/a.wav", "audio/b.sph"]


@pytest.mark.parametrize(
    ("names", "output", "expected"),
    [
        (["a.txt", "a.TextGrid", "a.normalized.txt", "b.txt"], "a.wav", ["a.TextGrid", "a.normalized.txt", "a.txt"]),
        (["a.lab", "a.sph.txt"], "a.flac", ["a.lab", "a.flac.txt"]),
        (["a.lab"], "a.sph.wav", ["a.sph.lab"]),
        (["19-198.trans.txt"], "a.wav", ["19-198.trans.txt"]),
    ],
)
def test_transcripts_follow_their_recording(tmp_path, names, output, expected):
    for name in ["a.sph", *names]:
        (tmp_path / name).touch()
    for source in (str(tmp_path), write_text(tmp_path / "a.lst", "a.sph")):
        corpus = corpora.read_corpus(source)
        copies = corpus.transcripts.list_copies(corpus.files[0], f"/out/{output}")
        assert sorted(url for _, url in copies) == sorted(f"/out/{name}" for name in expected)


def test_common_voice_directory_keeps_its_tables(tmp_path):
    save_audio(tmp_path / "en" / "clips" / "a.flac", np.zeros(9))
    tables = {
        "train.tsv": "client_id\tpath\nann\ta.flac\n",
        "clip_durations.tsv": "clip\tduration[ms]\na.flac\t1\n",
        "reported.tsv": "sentence\treason\nHello\tgrammar\n",
    }
    for name, text in tables.items():
        write_text(tmp_path / "en" / name, text)
    assert len(corpora.list_utterances(str(tmp_path / "en"), "train")) == 1
    assert rewrite_manifest(tmp_path / "en", tmp_path / "out") == {}
    for name, text in tables.items():
        assert (tmp_path / "out" / name).read_text() == text.replace(".flac", ".wav")


@pytest.mark.parametrize(
    "card", ["# Calls\n", "---\nlicense: mit\n---\n", "---\nconfigs:\n- data_files: '*.sph'\n---\n"]
)
def test_card_without_valid_splits_is_unused(directory, card):
    url = write_text(directory / "README.md", card)
    assert corpora.read_corpus(str(directory)).unused_urls == [url]


def test_metadata_without_paths_is_copied(directory):
    write_text(directory / "audio" / "metadata.csv", "speaker,age\nann,30\n")
    rewrite_manifest(directory / "audio", directory / "out")
    assert (directory / "out" / "metadata.csv").read_text() == "speaker,age\nann,30\n"
