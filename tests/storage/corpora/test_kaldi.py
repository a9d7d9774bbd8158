"""Kaldi data directories, and the pipelines of their ``wav.scp``."""

import gzip
import io
import os
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from highband.storage import corpora
from tests.storage.corpora.support import read_utterances, rewrite_manifest, write_text
from tests.support import save_audio


@pytest.fixture
def data_directory(directory):
    files = {
        "wav.scp": f"a {directory}/audio/a.wav\nb-B /opt/kaldi/sph2pipe -f wav -p -c 2 {directory}/audio/b.sph |\n",
        "segments": "ann-1 a 0.25 0.5\nann-2 a 1.00 -1\nbob-1 b-B 0.5 1\n",
        "utt2spk": "ann-1 ann\nann-2 ann\nbob-1 bob\n",
        "spk2utt": "ann ann-1 ann-2\nbob bob-1\n",
        "spk2gender": "ann f\nbob m\n",
        "reco2dur": "a 2\nb-B 2\n",
        "feats.scp": "ann-1 old.ark:12\n",
    }
    for name, text in files.items():
        write_text(directory / "data" / name, text)
    (directory / "data" / "text").write_bytes(b"ann-1 caf\xe9\nann-2\nbob-1 hello\r there\n")
    (directory / "data" / "text.lc.en").write_bytes(b"ann-1 a\nbob-1 b\n")
    return directory / "data"


def test_segments_channels_and_speakers(data_directory):
    expected = [("ann", 2000, 3999), ("ann", 8000, 15999), ("bob", -4000, -7999)]
    assert read_utterances(data_directory) == read_utterances(data_directory / "wav.scp") == expected
    (data_directory / "segments").unlink()
    write_text(data_directory / "utt2spk", "a ann\nb-B bob\n")
    assert read_utterances(data_directory) == [("ann", 0, 15999), ("bob", 0, -15999)]


def test_duplicate_recording_fails_its_segments(data_directory, directory):
    write_text(data_directory / "wav.scp", f"a {directory}/audio/a.wav\na {directory}/audio/b.sph\n")
    write_text(data_directory / "segments", "ann-1 a 0.25 0.5\n")
    (failure,) = read_utterances(data_directory)
    assert "line 2: repeats the recording `a`" in failure


def test_tables_are_copied_byte_for_byte(data_directory, tmp_path):
    (data_directory / "utt2spk").write_bytes(b"ann-1 Ren\xe9\nann-2 Ren\xe9\nbob-1 bob\n")
    rewrite_manifest(data_directory, tmp_path / "out")
    new = {path.name: path.read_bytes() for path in (tmp_path / "out").glob("[!.]*")}
    assert new.pop("wav.scp") == f"a {tmp_path}/out/audio/a.wav\nb-B {tmp_path}/out/audio/b_channel-2.wav\n".encode()
    assert new == {path.name: path.read_bytes() for path in data_directory.iterdir() if path.suffix != ".scp"}


def test_gzipped_table_stays_gzipped(data_directory, tmp_path):
    write_text(data_directory / "text.raw.gz", "ann-1 a\n")
    rewrite_manifest(data_directory, tmp_path / "out")
    assert gzip.decompress((tmp_path / "out" / "text.raw.gz").read_bytes()) == b"ann-1 a\n"


def test_rates_and_counts_are_updated(data_directory, tmp_path):
    write_text(data_directory / "utt2num_samples", "ann-1 2000\nbob-1 4000\n")
    write_text(data_directory / "utt2fs", "ann-1 8000\n")
    rewrite_manifest(data_directory, tmp_path / "out")
    assert (tmp_path / "out" / "utt2num_samples").read_text() == "ann-1 4000\nbob-1 8000\n"
    assert (tmp_path / "out" / "utt2fs").read_text() == "ann-1 16000\n"


def test_outdated_table_is_removed(data_directory, tmp_path):
    rewrite_manifest(data_directory, tmp_path / "out")
    (data_directory / "segments").unlink()
    write_text(tmp_path / "out" / "utt2mine", "a x\n")
    rewrite_manifest(data_directory, tmp_path / "out")
    assert not (tmp_path / "out" / "segments").exists()
    assert (tmp_path / "out" / "utt2mine").exists()


def test_failed_recording_is_omitted_from_all_tables(data_directory, tmp_path):
    rewrite_manifest(data_directory, tmp_path / "out", failed_name="audio/a.wav")
    for path in (tmp_path / "out").glob("[!.]*"):
        (line,) = path.read_bytes().split(b"\n")[:-1]
        assert line.startswith(b"b"), path.name


def test_other_audio_tables_are_rewritten(data_directory, tmp_path):
    write_text(data_directory / "spk1.scp", "a ../audio/b.sph\n")
    rewrite_manifest(data_directory, tmp_path / "out")
    assert (tmp_path / "out" / "spk1.scp").read_text() == "a audio/b.wav\n"
    assert not (tmp_path / "out" / "feats.scp").exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("touch ran |", "needs the command `touch`"),
        ("sph2pipe -f wav a.sph | touch ran |", "needs the command `touch`"),
        ("sph2pipe -f wav -t 1:2 a.sph |", "more than convert"),
        ("sox a.wav -t wav - speed 1.1 |", "more than convert"),
        ("sox -v 2 a.wav -t wav - |", "more than convert"),
        ("sox -r 9000 a.wav -t wav - |", "more than convert"),
        ("sox -m a.wav b.wav -t wav - |", "more than convert"),
        ("sox a.wav -t wav - ; touch ran |", "more than convert"),
        ("flac -c -d --skip=100 a.flac |", "more than convert"),
        ("ffmpeg -ss 1 -i a.mp3 -f wav - |", "more than convert"),
        ("ffmpeg -i a.mp3 -af volume=2 -f wav - |", "more than convert"),
        ("sph2pipe 'a.sph |", "not a whole command"),
        ("sox -t ul -r 16000 a.ul -t wav - |", "more than convert"),
        ("cat a.wav b.wav | sox - -t wav - |", "needs the command `cat`"),
        ("wav.ark:120", "Kaldi archive"),
        ("", "has no path"),
    ],
)
def test_other_commands_are_refused_unrun(tmp_path, monkeypatch, value, message):
    monkeypatch.chdir(tmp_path)
    (failure,) = read_utterances(write_text(tmp_path / "wav.scp", f"a {value}\n"))
    assert "wav.scp, line 1" in failure and message in failure
    assert os.listdir() == ["wav.scp"]


@pytest.mark.parametrize(
    "command",
    [
        "sox 'a b.wav' -t wav -",
        "sox -D 'a b.wav' -t wav -r 16k -b 16 -c 1 -",
        "sox 'a b.wav' -t wav - remix 2 | sox -R -t wav - -t wav - rate -v 8000 dither",
        "sox 'a b.wav' --rate 8000 --type wav - channels 1",
        "cat 'a b.wav' | sox -t wav - -c 1 -b 16 -t wav - rate 16000",
        "sox -t ul -r 8000 -c 1 a.ul -t wav -e signed-integer -b 16 -",
        "ffmpeg -i a.flac -f wav - 2>/dev/null",
        "flac -cds a.flac",
        "flac -c -d -s a.flac|sox -t wav - -t wav - remix 1",
        "ffmpeg -nostdin -loglevel error -i a.flac -f wav -ar 16000 -ab 16 -ac 1 -",
        "ffmpeg -v 8 -i a.flac -af 'pan=mono|c0=c1' -ar 8000 -acodec pcm_s16le -f wav pipe:1",
    ],
)
def test_pipeline_gives_what_its_programs_do(tmp_path, command):
    if not all(map(shutil.which, ("sox", "flac", "ffmpeg"))):
        pytest.skip("needs sox, flac and ffmpeg")
    stereo = 0.3 * np.sin(np.arange(16000)[:, None] * [0.1, 0.23])
    for name in ("a b.wav", "a.flac"):
        save_audio(tmp_path / name, stereo, 16000)
    soundfile.write(tmp_path / "a.ul", stereo[:, 0], 8000, "ULAW", format="RAW")
    content = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True).stdout
    expected, rate = soundfile.read(io.BytesIO(content), always_2d=True)
    (file,) = corpora.list_utterances(write_text(tmp_path / "wav.scp", f"a {command} |\n"), "train")
    with corpora.open_source(file) as recording:
        assert recording.rate == rate
        np.testing.assert_allclose(recording.read_all()[200:-200], expected[200:-200], atol=2e-3)
