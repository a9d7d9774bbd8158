"""Each corpus format, made and loaded by its own tool."""

import importlib.util
import io
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import soxr

from highband.workflows import extend
from tests.storage.corpora.support import format_json_lines, read_tar, write_tar, write_text
from tests.support import measure_band_db, measure_snr_db, save_audio

pytestmark = pytest.mark.interop


@pytest.fixture
def calls(tmp_path, narrow, wide):
    save_audio(tmp_path / "calls" / "a.wav", narrow[:12000])
    save_audio(tmp_path / "calls" / "b.flac", np.column_stack([narrow[:16000], narrow[16000:32000]]))
    save_audio(tmp_path / "calls" / "studio.flac", soxr.resample(wide[:32000], 16000, 48000), 48000)
    return tmp_path / "calls"


@pytest.fixture
def video(calls, tmp_path):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    inputs = ["-f", "lavfi", "-i", "testsrc=duration=1:size=32x32:rate=5", "-i", calls / "a.wav"]
    subprocess.run(["ffmpeg", "-v", "error", *inputs, "-c:v", "mpeg4", tmp_path / "video.mp4"], check=True)
    return (tmp_path / "video.mp4").read_bytes()


@pytest.fixture
def lhotse():
    return pytest.importorskip("lhotse")


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    if not importlib.util.find_spec("torchcodec"):  # `datasets` imports it even where it decodes nothing
        monkeypatch.setattr(datasets.Audio, "encode_example", lambda self, path: {"bytes": None, "path": path})
    return datasets


def assert_extended(wide, narrow):
    """Assert that `wide` is the speech of `narrow` at 16 kHz, with a highband."""
    assert len(wide) == 2 * len(narrow)
    assert measure_snr_db(narrow, wide[::2]) > 3
    assert measure_band_db(wide, 4500, 7000) > measure_band_db(wide, 300, 3400) - 55


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_audiofolder(datasets, calls, tmp_path, narrow, client, name):
    pandas = pytest.importorskip("pandas")
    rows = [{"file_name": path, "text": "a, b"} for path in ("a.wav", "./b.flac", "studio.flac")]
    for split in ("train", "test"):
        path = shutil.copytree(calls, tmp_path / "in" / split) / name
        if name.endswith("jsonl"):
            write_text(path, format_json_lines(*rows))
        else:
            getattr(pandas.DataFrame(rows), f"to_{path.suffix[1:]}")(path, index=False)
    assert not extend(tmp_path / "in", tmp_path / "out", client=client)["failed"]
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    for dataset in datasets.load_dataset("audiofolder", data_dir=str(moved)).values():
        loaded = dataset.data.to_pylist()
        assert [row["text"] for row in loaded] == ["a, b"] * 3
        assert [soundfile.info(row["audio"]["path"]).samplerate for row in loaded] == [16000, 16000, 48000]
        assert_extended(soundfile.read(loaded[0]["audio"]["path"])[0], narrow[:12000])


def test_hugging_face_parquet(datasets, calls, video, tmp_path, narrow, client):
    pyarrow, pandas = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    call, studio = ({"bytes": (calls / name).read_bytes(), "path": name} for name in ("a.wav", "studio.flac"))
    features = {"video": datasets.Video(), "call": datasets.Audio(8000), "turns": datasets.List(datasets.Audio())}
    columns = {"video": [{"bytes": video, "path": "v.mp4"}], "call": [call], "turns": [[studio, call]]}
    (tmp_path / "in").mkdir()
    table = pyarrow.table(columns, schema=datasets.Features(features).arrow_schema)
    pyarrow.parquet.write_table(table, tmp_path / "in" / "train-00000-of-00001.parquet")
    assert extend(tmp_path / "in", tmp_path / "out", client=client)["files"] == {"extended": 2, "wideband": 1}
    dataset = datasets.load_dataset(str(tmp_path / "out"), split="train")
    assert dataset.features == features | {"call": datasets.Audio(16000)}
    (row,) = dataset.data.to_pylist()
    assert row["video"]["bytes"] == video
    assert_extended(soundfile.read(io.BytesIO(row["call"]["bytes"]))[0], narrow[:12000])
    assert [soundfile.info(io.BytesIO(turn["bytes"])).samplerate for turn in row["turns"]] == [48000, 16000]
    assert len(pandas.read_parquet(tmp_path / "out")) == 1


def test_dataset_card_keeps_subsets(datasets, calls, tmp_path, client):
    pyarrow = pytest.importorskip("pyarrow")
    schema = datasets.Features({"audio": datasets.Audio(8000)}).arrow_schema
    for subset, row_count in (("en", 1), ("fr", 2)):
        (tmp_path / "in" / subset).mkdir(parents=True)
        audio = [{"bytes": (calls / "a.wav").read_bytes(), "path": "a.wav"}] * row_count
        pyarrow.parquet.write_table(pyarrow.table({"audio": audio}, schema), tmp_path / "in" / subset / "0.parquet")
    statistics = "dataset_info:\n- config_name: fr\n  features:\n  - name: audio\n    dtype:\n"
    statistics += "      audio:\n        sampling_rate: 8000\n"
    configs = "configs:\n- config_name: en\n  data_files: en/*\n- config_name: fr\n  data_files: fr/*\n"
    write_text(tmp_path / "in" / "README.md", f"---\n{configs}{statistics}---\n# Calls\n")
    assert not extend(tmp_path / "in", tmp_path / "out", client=client)["failed"]
    assert (tmp_path / "out" / "README.md").read_text() == f"---\n{configs}---\n# Calls\n"
    dataset = datasets.load_dataset(str(tmp_path / "out"), "fr", split="train")
    assert (len(dataset), dataset.features["audio"].sampling_rate) == (2, 16000)


def test_lhotse_manifests(lhotse, calls, tmp_path, narrow, client):
    mono, stereo, studio = (lhotse.Recording.from_file(calls / name) for name in ("a.wav", "b.flac", "studio.flac"))
    lhotse.RecordingSet([mono, stereo, studio]).to_file(tmp_path / "recordings.jsonl.gz")
    cut = mono.to_cut().truncate(offset=0.25, duration=1)
    cut.supervisions = [lhotse.SupervisionSegment("s", mono.id, 0, 1, text="hello", speaker="ann")]
    with_target = mono.to_cut()
    with_target.target = mono
    cuts = {
        "plain": cut,
        "right": stereo.to_cut().with_channels(1),
        "padded": cut.pad(2),
        "upsampled": cut.resample(22050),
        "faster": cut.perturb_speed(1.1),
        "custom": with_target,
        "downsampled": studio.to_cut().resample(8000),
        "mixed": cut.resample(48000).mix(studio.to_cut()),
        "reverberant": cut.reverb_rir(mono),
    }
    lhotse.CutSet(one.with_id(name) for name, one in cuts.items()).to_file(tmp_path / "cuts.jsonl.gz")
    assert not extend(tmp_path / "recordings.jsonl.gz", tmp_path / "out", client=client)["failed"]
    (message,) = extend(tmp_path / "cuts.jsonl.gz", tmp_path / "out", client=client)["failed"].values()
    assert "Reverb" in message

    recordings = lhotse.load_manifest(tmp_path / "out" / "recordings.jsonl.gz")
    lhotse.validate(recordings, read_data=True)
    assert [one.load_audio().shape for one in recordings] == [(1, 24000), (2, 32000), (1, 96000)]
    new = {one.id: one for one in lhotse.load_manifest(tmp_path / "out" / "cuts.jsonl.gz")}
    lhotse.validate(lhotse.CutSet(new.values()), read_data=True)
    assert {name: one.sampling_rate for name, one in new.items()} == dict.fromkeys(list(cuts)[:7], 16000) | {
        "mixed": 48000
    }
    assert new["plain"].supervisions == cut.supervisions
    assert_extended(new["plain"].load_audio()[0], narrow[2000:10000])
    assert_extended(new["right"].load_audio()[0], narrow[16000:32000])
    assert_extended(new["custom"].load_target()[0], narrow[:12000])
    np.testing.assert_array_equal(new["upsampled"].load_audio(), new["plain"].load_audio())
    restored, original = new["downsampled"].load_audio()[0], studio.resample(16000).load_audio()[0]
    assert_extended(restored, cuts["downsampled"].load_audio()[0])
    assert measure_snr_db(original, restored) < 35


@pytest.mark.parametrize(("is_indexed", "shard_size"), [(False, 2), (True, 2), (False, None)])
def test_shar(lhotse, calls, tmp_path, narrow, client, is_indexed, shard_size):
    cuts = []
    for index, name in enumerate(["a.wav", "studio.flac", "a.wav"]):
        cut = lhotse.Recording.from_file(calls / name).to_cut().with_id(f"cut.{index}")
        cut.note = {"index": index}
        if index == 0:
            cut.target = cut.recording
        cuts.append(cut)
    (tmp_path / "in").mkdir()
    fields = {"recording": "flac", "target": "wav", "note": "jsonl"}
    lhotse.CutSet(cuts).to_shar(tmp_path / "in", fields, shard_size=shard_size, compress_jsonl=not is_indexed)
    for expected in ({"extended": 3, "wideband": 1}, {"up to date": 4}):
        assert extend(tmp_path / "in", tmp_path / "out", client=client)["files"] == expected
    new = list(lhotse.CutSet.from_shar(in_dir=tmp_path / "out", indexed=is_indexed))
    assert [(cut.id, cut.sampling_rate, cut.note["index"]) for cut in new] == [
        ("cut.0", 16000, 0),
        ("cut.1", 48000, 1),
        ("cut.2", 16000, 2),
    ]
    assert new[1].load_audio().shape == (1, 96000)
    assert_extended(new[0].load_target()[0], narrow[:12000])
    assert_extended(new[2].load_audio()[0], narrow[:12000])


def test_shar_without_a_failed_cut(lhotse, calls, tmp_path, client):
    cut = lhotse.Recording.from_file(calls / "a.wav").to_cut()
    (tmp_path / "in").mkdir()
    lhotse.CutSet(map(cut.with_id, "ab")).to_shar(tmp_path / "in", {"recording": "wav"}, shard_size=1)
    shard = tmp_path / "in" / "recording.000000.tar"
    write_tar(shard, read_tar(shard) | {"a.wav": b"corrupt"})
    assert extend(tmp_path / "in", tmp_path / "out", client=client)["files"] == {"extended": 1, "failed": 1}
    assert [cut.id for cut in lhotse.CutSet.from_shar(in_dir=tmp_path / "out")] == ["b"]


def test_webdataset(calls, video, tmp_path, narrow, client):
    webdataset = pytest.importorskip("webdataset")
    flac = save_audio(tmp_path / "a.flac", narrow[:12000]).read_bytes()
    with webdataset.TarWriter(str(tmp_path / "0.tar")) as writer:
        writer.write({"__key__": "ann/1", "flac": flac, "mp4": video, "txt": "hello", "json": {"sample_rate": 8000}})
        writer.write({"__key__": "ann/2", "mp4": video})
    assert extend(tmp_path / "0.tar", tmp_path / "out", client=client)["files"] == {"extended": 2}
    first, second = webdataset.WebDataset(str(tmp_path / "out" / "0.tar"), shardshuffle=False).decode()
    assert (first["txt"], first["json"], first["mp4"], second["mp4"]) == ("hello", {"sample_rate": 16000}, video, video)
    assert_extended(soundfile.read(io.BytesIO(first["flac"]))[0], narrow[:12000])
    assert soundfile.info(io.BytesIO(second["wav"])).samplerate == 16000


@pytest.mark.parametrize(
    "options", [{}, {"format": "flac"}, {"bits": 24}, {"bits": "float"}, {"format": "flac", "bits": 24}]
)
def test_kaldi(calls, tmp_path, narrow, client, options):
    kaldi = pytest.importorskip("kaldi_native_io")
    if not all(map(shutil.which, ("sox", "flac"))):
        pytest.skip("needs sox and flac")
    lines = [
        f"a {calls}/a.wav",
        f"b flac -c -d -s {calls}/b.flac | sox -t wav - -t wav - remix 2 rate 16000 |",
        f"c ffmpeg -i {calls}/studio.flac -f wav -ar 16000 -ac 1 - |",
    ]
    write_text(tmp_path / "data" / "wav.scp", "\n".join(lines))
    assert not extend(tmp_path / "data", tmp_path / "new data", client=client, **options)["failed"]
    with kaldi.SequentialWaveReader(f"scp:{tmp_path}/new data/wav.scp") as reader:
        waves = {key: (wave.sample_freq, wave.data.numpy()[0] / 32768) for key, wave in reader}
    assert {key: rate for key, (rate, _) in waves.items()} == dict.fromkeys("abc", 16000)
    assert_extended(waves["a"][1], narrow[:12000])
    assert_extended(waves["b"][1], narrow[16000:32000])
