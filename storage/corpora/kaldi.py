"""A Kaldi data directory: ``wav.scp``, and optionally ``segments``, ``utt2spk`` and other tables.

Each line of a table starts with a key: a recording, an utterance or a speaker. Tables are handled as bytes, since
older corpora have encodings of their own.
"""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from highband.storage import paths
from highband.storage.corpora import fields, pipes, text
from highband.storage.corpora.base import CorpusFile, OpenOutput
from highband.storage.corpora.files import AudioSource, NewAudio, RowError, Segment
from highband.storage.corpora.pipes import AudioPipe
from highband.storage.corpora.resolver import PATH_CACHE_SIZE, PathResolver, is_audio_path

WAV_SCP = "wav.scp"
SEGMENTS = "segments"
END_OF_RECORDING = -1  # as a segment's end
CARRIED_TABLE = re.compile(r"[^.]+|(text|segments|utt2|spk2|reco2).*|[^.].*\.(stm|ctm|glm|rttm|uem|map)")
FEATURE_TABLES = ("utt2num_frames", "reco2num_frames", "frame_shift", "feats_dim")  # they describe the old audio
KEY_KINDS = {"recording": re.compile("reco2"), "utterance": re.compile("utt2|text"), "speaker": re.compile("spk2")}
RATE_DEPENDENT_TABLE = re.compile(r"(utt|reco)2(?P<field>fs|num_samples)")  # ESPnet's
ARCHIVE_OFFSET = re.compile(r"\.ark:\d+$")


class KaldiLine(NamedTuple):
    """A line of ``wav.scp`` or ``segments``. `recording` is the entry of ``wav.scp`` that a segment names."""

    table: str
    key: str
    value: str
    text: bytes
    is_duplicate: bool = False
    recording: KaldiLine | None = None
    label: str = ""


class UpdatedLine(NamedTuple):
    """The new text of a key in each table that refers to audio, and the key's audio."""

    table: str
    key: str
    text_by_table: dict[str, bytes]
    audio: NewAudio


class KaldiDirectory(CorpusFile):
    """A ``wav.scp`` with the tables beside it, or any other ``.scp`` file alone."""

    resolves_from_working_directory = True

    def __init__(self, url: str, resolver: PathResolver | None = None) -> None:
        super().__init__(url, resolver)
        self.sibling_names = paths.list_files(paths.get_parent(url)) if self.name == WAV_SCP else []
        self._utterance_table = SEGMENTS if SEGMENTS in self.sibling_names else self.name

    @cached_property
    def output_names(self) -> list[str]:
        """The tables that hold for the new audio. Features and their statistics do not."""
        carried = [name for name in self.sibling_names if CARRIED_TABLE.fullmatch(name) and name not in FEATURE_TABLES]
        return [self.name, *self._other_audio_tables, *carried]

    def read_items(self) -> Iterator[tuple[str, KaldiLine]]:
        """Yield the lines of ``wav.scp``, and then those of ``segments``."""
        recordings: dict[str, KaldiLine | None] = {}
        has_segments = SEGMENTS in self.sibling_names
        for line in self._read_table(self.name):
            line = line._replace(is_duplicate=True) if line.key in recordings else line
            recordings[line.key] = line._replace(text=b"") if has_segments else None
            yield line.label, line
        for line in self._read_table(SEGMENTS):
            yield line.label, line._replace(recording=recordings.get("".join(line.value.split()[:1])))

    def find_recordings(self, item: KaldiLine) -> Sequence[AudioSource]:
        """Return the files of a recording in all ``.scp`` tables, or the recording that a segment names."""
        if item.table == SEGMENTS:
            recording, _, _ = _parse_segment(item)
            try:
                return self.find_recordings(recording)
            except RowError as error:  # is reported once, for the recording's line
                return [AudioSource.from_error(recording.label, error)]
        if item.is_duplicate:
            raise RowError(f"repeats the recording `{item.key}`: give each its own ID")
        return [
            self.resolver.resolve(pipe.path, pipe.channel, pipe.min_rate) for pipe in self._get_pipes(item).values()
        ]

    def find_utterances(self, item: KaldiLine) -> Sequence[AudioSource]:
        """Return a line of ``segments`` or, if there is no such table, a recording, with its speaker."""
        if item.table != self._utterance_table:
            return []
        file = self.find_recordings(item)[0]
        if item.table == SEGMENTS and not file.error_message:
            _, segment, channel = _parse_segment(item)
            file = file._replace(segment=segment, channel=channel if file.channel is None else file.channel)
        speaker = os.fsencode(self._speakers.get(item.key, file.speaker)).decode(errors="backslashreplace")
        return [file._replace(speaker=speaker)]

    def update_item(self, item: KaldiLine, new_audio: Sequence[NewAudio], output_directory: str) -> UpdatedLine:
        """Return a recording's new lines, or a segment's line unchanged."""
        pipe_by_table = self._get_pipes(item.recording or item)
        text_by_table = {}
        if item.table == SEGMENTS:
            text_by_table[SEGMENTS] = item.text
        else:
            for (table, pipe), audio in zip(pipe_by_table.items(), new_audio, strict=True):
                path = self.resolver.format_path(pipe.path, audio.url, output_directory)
                text_by_table[table] = os.fsencode(f"{item.key} {pipes.format_kaldi_source(path, audio)}\n")
        declared_rate = pipe_by_table[self.name].rate or new_audio[0].input_rate  # what the tables count in
        return UpdatedLine(item.table, item.key, text_by_table, new_audio[0]._replace(input_rate=declared_rate))

    def write_items(self, items: Iterable[UpdatedLine], open_output: OpenOutput) -> None:
        """Write the updated lines, and copy the other tables without the keys that have lost their audio."""
        with ExitStack() as stack:
            files = {
                name: stack.enter_context(text.open_compressed(open_output(name), name)) for name in self.output_names
            }
            audio_by_table: dict[str, dict[str, NewAudio]] = {self.name: {}, SEGMENTS: {}}
            for item in items:
                audio_by_table[item.table][item.key] = item.audio
                for table, line in item.text_by_table.items():
                    files[table].write(line)
            audio = {"recording": audio_by_table[self.name], "utterance": audio_by_table[self._utterance_table]}
            omitted = self._find_omitted_keys(audio)
            for name in files.keys() - {self.name, SEGMENTS, *self._other_audio_tables}:
                files[name].writelines(self._copy_table(name, omitted, audio))

    def _find_omitted_keys(self, audio: Mapping[str, Mapping[str, NewAudio]]) -> dict[str, set[str]]:
        """Return the keys that have no new `audio`. Both are by kind of key."""
        omitted = {
            kind: {line.key for line in self._read_table(table)} - audio[kind].keys()
            for kind, table in (("recording", self.name), ("utterance", self._utterance_table))
        }
        if omitted["utterance"]:
            remaining = {speaker for key, speaker in self._speakers.items() if key not in omitted["utterance"]}
            omitted["speaker"] = set(self._speakers.values()) - remaining
        return omitted

    def _copy_table(
        self, name: str, omitted: Mapping[str, set[str]], audio: Mapping[str, Mapping[str, NewAudio]]
    ) -> Iterator[bytes]:
        """Yield the lines of the table `name` whose keys are not `omitted`. Both mappings are by kind of key."""
        kind = next((kind for kind, pattern in KEY_KINDS.items() if pattern.match(name)), "")
        rate_dependent = RATE_DEPENDENT_TABLE.fullmatch(name)
        lines = text.read_byte_lines(self.get_sibling_url(name))
        if not rate_dependent and not any(omitted.values()):
            yield from lines
            return
        for line in lines:
            key, value = _split_line(line)
            if key in omitted.get(kind, ()):
                continue
            if name == "spk2utt" and not omitted["utterance"].isdisjoint(value.split()):
                remaining = [utterance for utterance in value.split() if utterance not in omitted["utterance"]]
                line = os.fsencode(" ".join([key, *remaining]) + "\n") if remaining else b""
            elif rate_dependent and key in audio[kind] and value.isdecimal():
                field = "sample_rate" if rate_dependent["field"] == "fs" else "num_samples"
                line = os.fsencode(f"{key} {fields.update_fields({field: value}, {'': audio[kind][key]})[field]}\n")
            yield line

    @cached_property
    def _speakers(self) -> dict[str, str]:
        return {line.key: line.value for line in self._read_table("utt2spk")}

    @cached_property
    def _other_audio_tables(self) -> dict[str, dict[str, str]]:
        """The values by key of each other ``.scp`` table that holds audio, such as ESPnet's ``spk1.scp``."""
        tables = {}
        for name in self.sibling_names:
            if name.endswith(".scp") and name != WAV_SCP and (first := next(self._read_table(name), None)):
                with suppress(RowError):
                    if is_audio_path(_parse_source(first.value).path):
                        tables[name] = {line.key: line.value for line in self._read_table(name)}
        return tables

    def _get_pipes(self, line: KaldiLine) -> dict[str, AudioPipe]:
        pipe_by_table = {self.name: _parse_source(line.value)}
        for name, table in self._other_audio_tables.items():
            if line.key in table:
                pipe_by_table[name] = _parse_source(table[line.key])
        return pipe_by_table

    def _read_table(self, name: str) -> Iterator[KaldiLine]:
        """Yield the lines of the table `name` that are not blank. A missing table has none."""
        if name == self.name or name in self.sibling_names:
            url = self.url if name == self.name else self.get_sibling_url(name)
            lines = (part for line in text.read_byte_lines(url) for part in line.splitlines(keepends=True))
            for number, line in enumerate(lines, start=1):
                key, value = _split_line(line)
                if key:
                    yield KaldiLine(name, key, value, line, label=f"{url}, line {number}")


def _split_line(line: bytes) -> tuple[str, str]:
    key, *value = line.removeprefix(codecs.BOM_UTF8).strip().split(maxsplit=1) or [b""]
    return os.fsdecode(key), os.fsdecode(b"".join(value))


@lru_cache(PATH_CACHE_SIZE)  # every segment of a recording names its pipeline
def _parse_source(value: str) -> AudioPipe:
    """Return what the `value` of a ``wav.scp`` line reads: a path, or a pipeline that ends with ``|``."""
    if ARCHIVE_OFFSET.search(value):
        raise RowError("points into a Kaldi archive, which is not read: give the audio file's path")
    return pipes.parse_pipe(value[:-1]) if value.endswith("|") else AudioPipe(value)


def _parse_segment(line: KaldiLine) -> tuple[KaldiLine, Segment, int | None]:
    """Return the recording, the segment and the channel of ``UTTERANCE RECORDING START END [CHANNEL]``."""
    match line.value.split():
        case [key, start, end, *channel] if len(channel) < 2 and all(map(str.isdecimal, channel)):
            if line.recording is None:
                raise RowError(f"names the recording `{key}`, which {WAV_SCP} lacks")
            end_seconds = fields.parse_time(end, "end")
            start_seconds = fields.parse_time(start, "start")
            segment = fields.make_segment(start_seconds, None if end_seconds == END_OF_RECORDING else end_seconds)
            return line.recording, segment, int(channel[0]) if channel else None
    raise RowError("is not `UTTERANCE RECORDING START END`")
