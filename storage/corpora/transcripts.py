"""Transcripts that lie beside their recordings, as forced aligners and annotation tools keep them."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from highband.pipeline.errors import HighbandError
from highband.storage import outputs, paths
from highband.storage.audio.suffixes import AUDIO_SUFFIXES, get_suffix
from highband.storage.corpora.files import COMMAND, DOWNMIX, AudioSource, NewAudio

TRANSCRIPT_SUFFIXES = tuple(".txt .lab .textgrid .srt .vtt .stm .ctm .rttm .eaf .trs .cha .phn .wrd".split())  # noqa: SIM905
CHAPTER_SUFFIX = ".trans.txt"  # LibriSpeech has one transcript for all recordings of a directory
TIMIT_TRANSCRIPT = re.compile(r"s[aix]\d+\.txt|.*\.(phn|wrd)", re.IGNORECASE)
TIMIT_INDICES = re.compile(rb"^(\d+) (\d+)(?= )", re.MULTILINE)  # the first and last sample of each line's label


class TranscriptIndex:
    """The transcripts of each recording. A local directory is listed when it is first needed.

    Parameters
    ----------
    excluded_url
        The corpus's own list, which is no transcript even if a recording has its stem.
    """

    def __init__(self, excluded_url: str = "") -> None:
        self._excluded_url = excluded_url
        self._by_directory: dict[str, dict[str, list[str]]] = {}

    def add_directory(self, directory: str, names: Sequence[str]) -> set[str]:
        """Match the `names` of the files in `directory`, and return those that are transcripts of a recording."""
        transcripts = [name for name in names if name.lower().endswith(TRANSCRIPT_SUFFIXES) and name[0] != "."]
        audio_names = sorted(name for name in names if get_suffix(name) in AUDIO_SUFFIXES) if transcripts else []
        recordings = defaultdict[str, list[str]](list)  # by name, and by stem
        for name in audio_names:
            recordings[name].append(name)
            recordings[posixpath.splitext(name)[0]].append(name)
        by_recording = self._by_directory[directory.rstrip("/")] = {}
        for transcript in transcripts:
            owners = next((recordings[stem] for stem in _iter_stems(transcript) if stem in recordings), [])
            if not owners and transcript.endswith(CHAPTER_SUFFIX):
                owners = audio_names[:1]
            if paths.join(directory, transcript) != self._excluded_url:
                for recording in owners:
                    by_recording.setdefault(recording, []).append(transcript)
        return {transcript for found in by_recording.values() for transcript in found}

    def list_copies(self, file: AudioSource, output_url: str) -> list[tuple[str, str]]:
        """Return the URL of each transcript of `file`, and that of its copy beside the new audio `output_url`."""
        directory, _, name = file.url.rpartition("/")
        if directory not in self._by_directory:
            self._by_directory[directory] = {}
            with suppress(OSError):  # the recording then fails with the reason
                self.add_directory(directory, os.listdir(directory or "/") if paths.is_local(file.url) else [])
        copies = []
        for transcript in self._by_directory[directory].get(name, ()) if file.channel in (None, DOWNMIX) else ():
            new_name = _rename_transcript(transcript, name, paths.get_name(output_url))
            copies.append((paths.join(directory, transcript), paths.join(paths.get_parent(output_url), new_name)))
        return copies


def copy_transcript(url: str, output_url: str, audio: NewAudio | None, *, overwrite: bool, dry_run: bool) -> None:
    """Copy the transcript `url` to `output_url`, unless that is current. Raise if it may not be replaced.

    TIMIT's sample indices follow the rate of the new `audio`, if that is given.
    """
    try:
        content = paths.read_bytes(url)
    except OSError as error:
        raise HighbandError(f"cannot be read: {error.strerror or error}") from error
    if audio and TIMIT_TRANSCRIPT.fullmatch(paths.get_name(url)):
        rescale = audio.rescale_samples
        content = TIMIT_INDICES.sub(lambda match: b"%d %d" % (rescale(int(match[1])), rescale(int(match[2]))), content)
    if paths.is_file(output_url) and paths.read_bytes(output_url) == content:
        return
    location = outputs.compute_identifier(paths.resolve_links(url))
    output_file = outputs.OutputFile(output_url, COMMAND, location=location, overwrite=overwrite)
    if dry_run:
        output_file.check()
    else:
        output_file.write(content)


def _iter_stems(name: str) -> Iterable[str]:
    """Yield ``a.normalized`` and then ``a`` for the `name` ``a.normalized.txt``."""
    while name := name.rpartition(".")[0]:
        yield name


def _rename_transcript(transcript: str, old_name: str, new_name: str) -> str:
    """Return the name that relates to the recording `new_name` as `transcript` does to `old_name`."""
    for old, new in ((old_name, new_name), (posixpath.splitext(old_name)[0], posixpath.splitext(new_name)[0])):
        if transcript.startswith(f"{old}."):
            return new + transcript.removeprefix(old)
    return transcript
