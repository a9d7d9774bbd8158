"""Delimited tables."""

import csv
import re

import pytest

from highband import HighbandError
from highband.storage import corpora
from tests.storage.corpora.support import (
    RAMP,
    read_utterances,
    rewrite_manifest,
    write_text,
)
from tests.support import save_audio


@pytest.mark.parametrize(
    "text",
    [
        "path,speaker,start,end\naudio/a.wav,ann,0.5,1.25\n",
        "Path;Speaker_ID;Start (s);End (s)\r\naudio/a.wav;ann;0,5;1,25\r\n",
        "path\tspeaker\toffset\tduration\naudio/a.wav\tann\t0.5\t0.75\n",
        "path,speaker,start_ms,end_ms\naudio/a.wav,ann,500,1250\n",
        "path,speaker,begin_time,end_time\naudio/a.wav,ann,00:00:00.5,0:01.25\n",
        "path,speaker,start_sample,end_sample\naudio/a.wav,ann,4000,10000\n",
        "path,speaker,offset,onset\naudio/a.wav,ann,1.25,0.5\n",
        "path\tspeaker\tstart\tend\naudio/a.wav\tann\t0,500\t00:00:01,250\n",
        'path,speaker,start_sample,end_sample\naudio/a.wav,ann,"4,000","10,000"\n',
        "ID,duration,wav,start,stop,spk_id\n1,2.0,audio/a.wav,4000,10000,ann\n",
    ],
)
def test_time_units(directory, text):
    assert read_utterances(write_text(directory / "t.csv", text)) == [("ann", 4000, 9999)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("audio/a.wav,soon,1", "line 2: its start, `soon`, is not a number"),
        ('audio/a.wav,0,"1,250"', "its end, `1,250`, is not a number"),
        ("audio/a.wav,inf,1", "not a number"),
        ("audio/a.wav,,1", "has an end but no start"),
        ("audio/a.wav,1,1", "not after its start"),
        ("audio/a.wav,-1,1", "before its recording"),
        ("audio/a.wav,1,3", "1-3 s: runs past the end of its recording, at 2.000 s"),
        ("audio/a.wav,0,5,1,5", "more cells than the header"),
        (",0,1", "line 2: has no path"),
        ("audio/gone.wav,0,1", "gone.wav, 0-1 s: cannot be read"),
    ],
)
def test_bad_row_fails_alone(directory, row, message):
    results = read_utterances(write_text(directory / "t.csv", f"path,start,end\n{row}\naudio/a.wav,1.5,2.01\n"))
    results.remove(("audio", 12000, 15999))
    (failure,) = results
    assert message in failure


@pytest.mark.parametrize(
    "text",
    [
        'path,text\n/a.wav,"hello\n/b.wav,x\n/c.wav,y\n',
        'path,text\n/a.wav,"hello\n/b.wav,x\n/c.wav,12"\n',
        'path,text\n/a.wav,"hello\n/b.wav,"x, y"\n/c.wav,z',
        'text,path\n"hello,/a.wav\n12",/b.wav\nz,/c.wav\n',
        'path\n"/a.wav\n/b.wav\n"/c.wav"\n',
    ],
)
def test_stray_quote_fails_one_row(tmp_path, text):
    stray, *others = corpora.read_corpus(write_text(tmp_path / "t.csv", text)).files
    assert (stray.name, stray.error_message[:17]) == ("t.csv, line 2", "has a stray quote")
    assert [file.url for file in others] == ["/b.wav", "/c.wav"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("order", [1, -1])
def test_spreadsheet_cells_round_trip(tmp_path, delimiter, quoting, order):
    notes = ["two\nlines", "like\nb.wav\nbut louder", '"', 'a "b"\n\n', "a\tb,c;d", "", "long " * 100_000]
    rows = [["path", "note"], *([f"{number}.sph", note] for number, note in enumerate(notes))]
    with open(tmp_path / "t.csv", "w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(row[::order] for row in rows)
    rewrite_manifest(tmp_path / "t.csv", tmp_path / "out")
    with open(tmp_path / "out" / "t.csv", newline="") as file:
        new_rows = list(csv.DictReader(file, delimiter=delimiter))
    assert new_rows == [{"path": path.replace(".sph", ".wav"), "note": note} for path, note in rows[1:]]


def test_common_voice_round_trips(tmp_path):
    sentences = ['"Hello', "there", 'bye"', '"Hello," she said', '"Quoted."', '"Never closed', " plain"]
    rows = [f"{number}.mp3\t{sentence}\t2\n" for number, sentence in enumerate(sentences)]
    (tmp_path / "clips").mkdir()
    rewrite_manifest(write_text(tmp_path / "t.tsv", "path\tsentence\tvotes\n" + "".join(rows)), tmp_path / "out")
    assert (tmp_path / "out" / "t.tsv").read_text() == "".join(["path\tsentence\tvotes\n", *rows]).replace("mp3", "wav")


def test_harmless_quotes_are_text(tmp_path):
    tsv = write_text(tmp_path / "t.tsv", 'path\tsentence\na.mp3\t"Hello\nb.mp3\tthere\n')
    (tmp_path / "clips").mkdir()
    assert [file.name for file in corpora.read_corpus(tsv).files] == ["clips/a.mp3", "clips/b.mp3"]
    table = write_text(tmp_path / "t.csv", 'path,note\n/a.wav,"two\nlines"\n/b.wav,a 12" record\n')
    assert [file.url for file in corpora.read_corpus(table).files] == ["/a.wav", "/b.wav"]


@pytest.mark.parametrize(
    "text",
    [
        'Note;Path;frames\r\n"x; ""y""";"audio/b.<sph|wav>";200\r\n\r\n# end\r\n',
        "\ufeffAudio,,\nspeaker,path,text\ns1, ./audio/b.<sph|wav> ,one",
        "Exported from call.wav,\npath,text\naudio/b.<sph|wav>,one\n",
        "recording,text\naudio/b.<sph|wav>,one\n",
        "audio/b.<sph|wav>,one\n",
        'audio/b.<sph|wav>|ann|"No, she said\naudio/a.wav|ann|"Yes"\n',
        "file_name,audio_path,sr\naudio/b.<sph|wav>,<../@/|>audio/b.<sph|wav>,<8000|16000>\n",
        "agent,customer,agent_rate\naudio/a.wav,audio/b.<sph|wav>,<8000|16000>\n",
        "filename,filepath,url\nb.sph,audio/b.<sph|wav>,memory://cited/b.mp3\n",
        "path,start,end\naudio/a.wav,10:05,10:05\naudio/a.wav,23:58,00:03\naudio/a.wav,0,-1\naudio/a.wav,Mon,Tue\n",
        'path,start_sample,end_sample\naudio/a.wav,NA,\naudio/a.wav,"<8|16>,000",<12000|24000>.0\n',
        "path,samples,sr,bit_rate,original_sample_rate\naudio/a.wav,3,1,8000,8000\n",
        "ID,duration,wav,start,stop\n1,2.0,audio/a.wav,<4000|8000>,<10000|20000>\n",
    ],
)
def test_only_references_to_audio_change(directory, text):
    """``<old|new>`` marks each change."""
    before, after = (re.sub(r"<(.*?)\|(.*?)>", group, text).replace("@", directory.name) for group in (r"\1", r"\2"))
    assert rewrite_manifest(write_text(directory / "t.csv", before), directory / "out") == {}
    assert (directory / "out" / "t.csv").read_bytes() == after.encode()


def test_paths_keep_their_base(directory, monkeypatch):
    monkeypatch.chdir(directory)
    source = write_text(
        directory / "lists" / "t.csv", f"path,n\naudio/a.wav,1\n../audio/a.wav,2\n{directory}/audio/a.wav,3\n"
    )
    rewrite_manifest(source, directory / "out")
    expected = f"path,n\nout/audio/a.wav,1\naudio/a.wav,2\n{directory}/out/audio/a.wav,3\n"
    assert (directory / "out" / "t.csv").read_text() == expected


def test_unparsable_sample_index_is_reported(directory):
    source = write_text(directory / "t.csv", "path,start_sample\naudio/a.wav,8k\naudio/a.wav,8.000\naudio/a.wav,5\n")
    assert list(rewrite_manifest(source, directory / "out")) == [f"{source}, line 2", f"{source}, line 3"]
    assert (directory / "out" / "t.csv").read_text() == "path,start_sample\naudio/a.wav,10\n"


def test_missing_second_recording_is_reported(directory):
    source = write_text(directory / "t.csv", "agent,customer\naudio/a.wav,gone.wav\naudio/a.wav,audio/b.sph\n")
    assert list(rewrite_manifest(source, directory / "out")) == [f"{source}, line 2"]


def test_ljspeech_ids_name_files(tmp_path):
    save_audio(tmp_path / "wavs" / "LJ001.wav", RAMP)
    source = write_text(tmp_path / "metadata.csv", 'LJ000|Missing|Missing\nLJ001|"No, she said|"No\n')
    assert read_utterances(source)[1] == ("wavs", 0, 15999)
    with pytest.raises(HighbandError, match="must be wav"):
        corpora.read_corpus(source).manifests[0].check_suffix(".flac")


def test_source_and_foreign_manifests_are_protected(directory):
    source = write_text(directory / "t.csv", "path,start\naudio/a.wav,1\n")
    with pytest.raises(HighbandError, match="would be replaced"):
        rewrite_manifest(source, directory)
    write_text(directory / "out" / "t.csv", "mine")
    with pytest.raises(HighbandError, match="did not write it"):
        rewrite_manifest(source, directory / "out", overwrite=True)
    assert rewrite_manifest(write_text(directory / "whole.csv", "path\naudio/a.wav\n"), directory) == {}


@pytest.mark.parametrize("text", ["path,text\ntue.wav,two\n", "path\ntue.wav\n"])
def test_other_corpus_table_needs_overwrite(tmp_path, text):
    rewrite_manifest(write_text(tmp_path / "mon" / "m.csv", "path,text\nmon.wav,one\n"), tmp_path / "out")
    tuesday = write_text(tmp_path / "tue" / "m.csv", text)
    with pytest.raises(HighbandError, match="another input"):
        rewrite_manifest(tuesday, tmp_path / "out")
    rewrite_manifest(tuesday, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out" / "m.csv").read_text() == text
