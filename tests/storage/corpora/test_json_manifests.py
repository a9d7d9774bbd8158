"""NeMo's and lhotse's manifests."""

import gzip
import json

import pytest

from highband.storage import corpora
from tests.recordings import encode_with_sndfile
from tests.storage.corpora.support import (
    RAMP,
    format_json_lines,
    read_json_lines,
    read_utterances,
    rewrite_manifest,
    write_tar,
    write_text,
)


@pytest.mark.parametrize("name", ["train.json", "train.jsonl.gz"])
def test_nemo(directory, name):
    rows = [
        {"audio_filepath": "audio/a.wav", "offset": 0.5, "duration": 1, "text": "é", "speaker": 7, "sample_rate": 8000},
        {"audio_filepath": "audio/b.sph", "duration": 1.99, "channel_selector": 1, "more": {"k": [1]}},
    ]
    source = write_text(directory / name, format_json_lines(*rows) + "\n{broken\n")
    *results, failure = read_utterances(source)
    assert results == [("7", 4000, 11999), ("audio", 0, -15999)]
    assert "line 4: is not a JSON object" in failure
    rewrite_manifest(source, directory / "out")
    url = directory / "out" / name
    with (gzip.open if name.endswith(".gz") else open)(url, "rt") as file:
        assert list(map(json.loads, file)) == [
            rows[0] | {"audio_filepath": "audio/a.wav", "sample_rate": 16000},
            rows[1] | {"audio_filepath": "audio/b.wav"},
        ]


def test_nemo_duration_cuts_file_without_offset(directory):
    rows = [{"audio_filepath": "audio/a.wav", "duration": duration} for duration in (0.5, 9)]
    assert read_utterances(write_text(directory / "m.json", format_json_lines(*rows))) == [
        ("audio", 0, 3999),
        ("audio", 0, 15999),
    ]
    (file,) = corpora.list_utterances(write_text(directory / "m.json", format_json_lines(rows[0])), "train")
    assert file.name == "audio/a.wav"
    described = write_text(directory / "m.json", format_json_lines({"file_name": "audio/a.wav", "duration": 0.5}))
    assert read_utterances(described) == [("audio", 0, 15999)]


def test_nan_is_carried_over(directory):
    text = '{"audio_filepath": "audio/a.wav", "snr": NaN}\n'
    assert rewrite_manifest(write_text(directory / "m.json", text), directory / "out") == {}
    assert (directory / "out" / "m.json").read_text() == text


def test_nested_paths_are_rewritten(directory):
    row = {"audio_filepath": ["audio/a.wav", "audio/b.sph"], "context": {"audio": "audio/b.sph"}, "text": "see b.sph"}
    rewrite_manifest(write_text(directory / "m.json", format_json_lines(row)), directory / "out")
    changes = {"audio_filepath": ["audio/a.wav", "audio/b.wav"], "context": {"audio": "audio/b.wav"}}
    assert read_json_lines(directory / "out" / "m.json") == [row | changes]


def test_tarred_manifest_gives_segments_of_members(tmp_path):
    write_tar(tmp_path / "audio_0.tar", {"a.wav": encode_with_sndfile(RAMP), "unlisted.wav": encode_with_sndfile(RAMP)})
    rows = [
        {"audio_filepath": name, "offset": offset, "duration": 0.5, "shard_id": 0, "speaker": "ann"}
        for name, offset in (("a.wav", 0), ("a-sub1.wav", 1))
    ]
    source = write_text(tmp_path / "tarred_audio_manifest.json", format_json_lines(*rows))
    assert read_utterances(source) == read_utterances(tmp_path) == [("ann", 0, 3999), ("ann", 8000, 11999)]


def make_recording(path, channels, **others):
    source = {"type": "file", "channels": channels, "source": path}
    return {"id": path, "sources": [source], "sampling_rate": 8000, "num_samples": 16000, "duration": 2.0, **others}


def make_cut(recording, start, channel):
    supervision = {"id": "s", "start": 0, "duration": 0.5, "speaker": "ann"}
    position = {"start": start, "duration": 0.5, "channel": channel, "supervisions": [supervision]}
    return {"id": "cut", **position, "recording": recording, "type": "MonoCut"}


def test_lhotse_cuts(directory):
    resampled = make_recording("audio/a.wav", [0], transforms=[{"name": "Resample", "kwargs": {}}])
    padding = {"id": "p", "duration": 1.0, "sampling_rate": 8000, "num_samples": 8000, "feat_value": -23.0}
    mixed = {"id": "m", "type": "MixedCut", "tracks": [{"cut": make_cut(resampled, 0.25, 0)}, {"cut": padding}]}
    right = make_cut(make_recording("audio/b.sph", [0, 1]), 1, 1) | {
        "features": {"sampling_rate": 8000},
        "custom": {"k": 1},
    }
    faster = make_cut(make_recording("audio/a.wav", [0], transforms=[{"name": "Speed"}]), 0, 0)
    source = write_text(directory / "cuts.jsonl.gz", format_json_lines(mixed, right, faster, {"type": "MonoCut"}))
    *results, speed, empty = read_utterances(source)
    assert results == [("ann", 2000, 5999), ("ann", -8000, -11999)]
    assert "line 3: has the transform `Speed`" in speed and "line 4: has no `recording`" in empty

    rewrite_manifest(source, directory / "out")
    new_mixed, new_right, new_faster = read_json_lines(directory / "out" / "cuts.jsonl.gz")
    new = {"sampling_rate": 16000, "num_samples": 32000}
    assert new_right == make_cut(make_recording("audio/b.wav", [0, 1], id="audio/b.sph", **new), 1, 1) | {
        "custom": {"k": 1}
    }
    assert "transforms" not in new_mixed["tracks"][0]["cut"]["recording"]
    assert new_mixed["tracks"][1]["cut"] == padding | {"sampling_rate": 16000, "num_samples": 16000}
    assert new_faster["recording"]["transforms"] == [{"name": "Speed"}]


@pytest.mark.parametrize("name", ["ReverbWithImpulseResponse", "Narrowband", "DereverbWPE"])
def test_rate_dependent_transform_is_refused_before_work(directory, name):
    cut = make_cut(make_recording("audio/a.wav", [0], transforms=[{"name": name, "kwargs": {}}]), 0, 0)
    (file,) = corpora.read_corpus(write_text(directory / "cuts.jsonl", format_json_lines(cut))).files
    assert name in file.error_message


def test_speakers_are_per_channel(directory):
    sides = [{"speaker": "ann", "channel": 0}, {"speaker": "bob", "channel": [1]}]
    both = make_cut(make_recording("audio/b.sph", [0, 1]), 1, [0, 1]) | {"supervisions": sides, "type": "MultiCut"}
    assert read_utterances(write_text(directory / "cuts.jsonl", format_json_lines(both))) == [
        ("ann", 8000, 11999),
        ("bob", -8000, -11999),
    ]


def test_lhotse_json_array(directory):
    source = write_text(
        directory / "r.json", json.dumps([make_recording("audio/a.wav", [0]), make_recording("audio/b.sph", [0, 1])])
    )
    assert read_utterances(source) == [("audio", 0, 15999)] * 2
    rewrite_manifest(source, directory / "out")
    assert [row["num_samples"] for row in json.loads((directory / "out" / "r.json").read_text())] == [32000] * 2
