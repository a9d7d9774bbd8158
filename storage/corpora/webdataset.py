"""A WebDataset shard: a tar archive in which the members of a sample are adjacent and share a key.

A member's key is its name up to the first dot of its last component. Nothing is ever extracted to disk.
"""

import copy
import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched, groupby
from typing import IO, Any, NamedTuple

from highband.storage.audio import decoding
from highband.storage.audio.recording import DecodeError
from highband.storage.audio.suffixes import AUDIO_SUFFIXES, VIDEO_SUFFIXES, get_suffix
from highband.storage.corpora import fields, text
from highband.storage.corpora.base import CorpusShard, OpenOutput, Row
from highband.storage.corpora.files import AudioSource, Member, NewAudio, RowError
from highband.storage.corpora.resolver import PathResolver

MAX_SAMPLE_MEMBERS = 64  # in memory at once: in a plain archive, any number of names may share a key


class TarEntry(NamedTuple):
    """A member's header, its content if that has been read, and whether it has a video stream."""

    header: tarfile.TarInfo
    content: bytes | None
    is_video: bool = False

    def replace(self, name: str, content: bytes) -> TarEntry:
        """Return an entry with the same owner, mode and time, and another `name` and `content`."""
        header = copy.copy(self.header)
        header.name = name
        header.size = len(content)
        header.pax_headers = {}  # they would override the name and the size
        return TarEntry(header, content)

    def add_to(self, archive: tarfile.TarFile) -> None:
        """Append the entry to `archive`."""
        archive.addfile(self.header, None if self.content is None else io.BytesIO(self.content))


type Sample = Sequence[TarEntry]


class TarShard(CorpusShard):
    """A shard whose items are samples."""

    def __init__(self, url: str, resolver: PathResolver | None = None) -> None:
        super().__init__(url, resolver)
        self._new_members: dict[str, tuple[str, NewAudio]] = {}  # new name and audio by old name

    def read_items(self) -> Iterator[tuple[str, Any]]:
        """Yield each sample with the content of its members."""
        has_audio = False
        for sample in self._read_samples(tarfile.TarInfo.isreg):
            has_audio = has_audio or bool(_select_audio(sample))
            yield f"{self.url}, {sample[0].header.name}", sample
        if not has_audio:
            raise DecodeError(
                self.url, "holds no audio: its members must be named as audio files are, such as `a.flac`"
            )

    def find_recordings(self, item: Any) -> Sequence[AudioSource]:
        """Return the audio members of a sample."""
        return [self.make_file(entry) for entry in _select_audio(item)]

    def read_utterances(self) -> Iterator[AudioSource]:
        """Yield each audio member, with the speaker that its sample's ``.json`` member names. No audio is read."""
        for sample in self._read_samples(lambda header: _is_json(header) or _has_video_suffix(header)):
            records = (text.parse_json(entry.content or b"") for entry in sample if _is_json(entry.header))
            speaker = next((fields.get_speaker(record) for record in records if isinstance(record, dict)), "")
            for entry in _select_audio(sample):
                yield self.make_file(entry._replace(content=None))._replace(speaker=speaker)

    def read_member(self, file: AudioSource) -> bytes:
        """Return the content of a member. A gzipped shard is fast only in the order of its members."""
        assert file.member
        header = tarfile.TarInfo(file.member.name)
        header.offset_data = file.member.position
        header.size = file.size
        with translate_errors(self.url):
            return _read_content(self._archive, header)

    def update_item(self, item: Any, new_audio: Sequence[NewAudio], output_directory: str) -> Any:
        """Return the sample with its new audio. A video stays, and if it was the sample's audio, that is added."""
        audio_by_name = dict(zip((entry.header.name for entry in _select_audio(item)), new_audio, strict=True))
        taken = {entry.header.name for entry in item}
        entries = []
        for entry in item:
            if audio := audio_by_name.get(entry.header.name):
                name = audio.replace_suffix(entry.header.name)
                name = entry.header.name + audio.suffix if name != entry.header.name and name in taken else name
                taken.add(name)
                if entry.is_video:
                    entries.append(entry)
                else:
                    self._new_members[entry.header.name] = name, audio._replace(content=b"")
                entries.append(entry.replace(name, audio.content))
            elif entry.header.islnk() and _has_audio_name(entry.header) and not _has_video_suffix(entry.header):
                entries.append(self._update_link(entry, audio_by_name))
            else:
                entries.append(entry)
        return [self._update_json(entry, audio_by_name) if _is_json(entry.header) else entry for entry in entries]

    def write_items(self, items: Iterable[Any], open_output: OpenOutput) -> None:
        """Write the samples' members in their order."""
        stream_context = text.open_compressed(open_output(self.name), self.url)
        with stream_context as stream, tarfile.open(fileobj=stream, mode="w") as archive:
            for sample in items:
                for entry in sample:
                    entry.add_to(archive)

    def get_row_key(self, row: Row, urls: Iterable[str]) -> Hashable:
        """Return the sample's key."""
        return _get_sample_key(row.item[0])

    def make_file(self, entry: TarEntry) -> AudioSource:
        """Return the recording that `entry` holds."""
        header = entry.header
        return AudioSource(
            header.name, self.url, header.size, member=Member(header.name, header.offset_data, entry.content)
        )

    @cached_property
    def _archive(self) -> tarfile.TarFile:
        return tarfile.open(fileobj=self.file)

    def _read_samples(self, needs_content: Callable[[tarfile.TarInfo], bool]) -> Iterator[Sample]:
        for _, sample in groupby(read_entries(self.url, needs_content), _get_sample_key):
            yield from batched(sample, MAX_SAMPLE_MEMBERS, strict=False)

    def _update_link(self, entry: TarEntry, audio_by_name: dict[str, NewAudio]) -> TarEntry:
        """Return a hard link, by which `tar` stores a file that it meets twice, to the new audio."""
        if entry.header.linkname not in self._new_members:
            raise RowError(f"links to {entry.header.linkname}, which has no new audio")
        target, audio_by_name[entry.header.name] = self._new_members[entry.header.linkname]
        link = entry.replace(audio_by_name[entry.header.name].replace_suffix(entry.header.name), b"")
        link.header.linkname = target
        return link._replace(content=None)

    def _update_json(self, entry: TarEntry, audio_by_name: dict[str, NewAudio]) -> TarEntry:
        """Return a sample's JSON member with the new names, rates and sample counts of its audio."""
        record = text.parse_json(entry.content or b"")
        if not isinstance(record, dict):
            return entry
        new_names = {
            spell(name): spell(self._new_members[name][0])
            for name in audio_by_name.keys() & self._new_members.keys()
            for spell in (str, posixpath.basename)
        }
        renamed = {key: new_names[value] for key, value in fields.iter_strings(record) if value in new_names}
        audio_by_field = {posixpath.basename(name).partition(".")[2]: audio for name, audio in audio_by_name.items()}
        updated = fields.replace_strings(fields.update_fields(record, audio_by_field), renamed)
        return entry if updated == record else entry.replace(entry.header.name, text.encode_json(updated))


def read_entries(url: str, needs_content: Callable[[tarfile.TarInfo], bool]) -> Iterator[TarEntry]:
    """Yield the members of the archive `url` in one forward pass: seeking back in a gzipped one restarts it.

    `tarfile` takes a damaged or missing header for the end of the archive, so the end is verified.
    """
    with translate_errors(url), decoding.open_file(url) as file, tarfile.open(fileobj=file) as archive:
        for header in archive:
            content = _read_content(archive, header) if needs_content(header) and header.isreg() else None
            is_video = content is not None and _has_video_suffix(header) and decoding.has_video_stream(content)
            yield TarEntry(header, content, is_video)
        stream: IO[bytes] = archive.fileobj  # type: ignore[assignment]
        stream.seek(archive.offset)
        block = stream.read(tarfile.RECORDSIZE)
        if len(block) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it lacks the end-of-archive marker")
        while block:
            if block.strip(b"\0"):
                raise tarfile.ReadError("it continues after a damaged header or the end-of-archive marker")
            block = stream.read(tarfile.RECORDSIZE)


@contextmanager
def translate_errors(url: str) -> Iterator[None]:
    """Raise `DecodeError` for any failure to read the archive `url`."""
    with decoding.translate_errors(url):
        try:
            yield
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            reason = str(error).splitlines()[0].rstrip(":")
            raise DecodeError(url, f"is truncated, or is not a tar archive: {reason}") from error


def _select_audio(sample: Sample) -> list[TarEntry]:
    """Return the audio members of `sample` or, if it has none, its videos."""
    entries = [entry for entry in sample if entry.header.isreg() and _has_audio_name(entry.header)]
    return [entry for entry in entries if not entry.is_video] or entries


def _get_sample_key(entry: TarEntry) -> tuple[str, str]:
    directory, name = posixpath.split(entry.header.name)
    return directory, name.partition(".")[0]


def _has_audio_name(header: tarfile.TarInfo) -> bool:
    return get_suffix(header.name) in AUDIO_SUFFIXES and not posixpath.basename(header.name).startswith(".")


def _has_video_suffix(header: tarfile.TarInfo) -> bool:
    return get_suffix(header.name) in VIDEO_SUFFIXES


def _is_json(header: tarfile.TarInfo) -> bool:
    return header.isreg() and get_suffix(header.name) == ".json"


def _read_content(archive: tarfile.TarFile, header: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(header)
    return file.read() if file else b""
