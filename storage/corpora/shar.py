"""A shard of lhotse's Shar format: ``cuts.N.jsonl.gz``, ``recording.N.tar``, and a file for each custom field.

All files of a shard hold the same cuts in the same order, so they are read and written together. A tar file has two
members for each cut: its data, and its manifest as JSON.
"""

import re
import struct
import tarfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

from highband.storage import paths
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import fields, lhotse, text, webdataset
from highband.storage.corpora.base import OpenOutput, Row
from highband.storage.corpora.files import AudioSource, Member, NewAudio, RowError
from highband.storage.corpora.webdataset import TarEntry, TarShard

SHAR_NAME = re.compile(r"[^.]+(?P<number>\.\d+|)\.(tar|jsonl|jsonl\.gz)(\.idx|\.gzidx)?")  # a lone shard has no number
# `CutSet.from_shar` takes every entry of the directory for a shard, hidden ones too, unless it is named like this.
RECORD_DIRECTORY = "cuts.highband"


class SharCut(NamedTuple):
    """One cut's JSON objects and pairs of tar members, by the name of the file that holds them."""

    records: dict[str, Any]
    pairs: dict[str, Sequence[TarEntry]]


class SharShard(TarShard):
    """A shard, identified by its ``recording.N.tar``, whose items are `SharCut`s."""

    record_directory = RECORD_DIRECTORY

    @cached_property
    def output_names(self) -> list[str]:
        """The shard's files, except for features, and the indices of gzipped files, which lhotse rebuilds."""
        names = self.resolver.list_names(paths.get_parent(self.url))
        own_names = (name for name in names if get_recording_name(name) == self.name and is_carried(name))
        return sorted(own_names, key=lambda name: name != self.name)

    def read_items(self) -> Iterator[tuple[str, SharCut]]:
        """Yield each cut with the data of all its fields."""
        cuts = self._read_cuts(with_data=True)
        return ((f"{self.url}, cut {index}", cut) for index, cut in enumerate(cuts, start=1))

    def find_recordings(self, item: SharCut) -> Sequence[AudioSource]:
        """Return the cut's recording, and its custom recordings."""
        cut = item.records[self._cuts_name]
        with lhotse.translate_errors(cut):
            if cut.get("recording") and self.name not in self._find_audio(item):
                raise RowError("has a recording that is not in its shard")
        files = []
        for name, (data, _) in self._find_audio(item).items():
            member_name = data.header.name if name == self.name else f"{name}/{data.header.name}"
            files.append(AudioSource(member_name, self.url, member=Member(member_name, content=data.content)))
        return files

    def read_utterances(self) -> Iterator[AudioSource]:
        """Yield the recording of each cut, with the speakers of its supervisions. No audio is read."""
        for cut in self._read_cuts(with_data=False):
            if pair := self._find_audio(cut).get(self.name):
                yield self.make_file(pair[0])._replace(speaker=lhotse.get_speakers(cut.records[self._cuts_name] or {}))

    def update_item(self, item: SharCut, new_audio: Sequence[NewAudio], output_directory: str) -> SharCut:
        """Return the cut with its new audio, described both in the cut and beside the audio."""
        updated = SharCut(text.copy_json(item.records), dict(item.pairs))
        cut = updated.records[self._cuts_name]
        with lhotse.translate_errors(cut):
            for (name, (data, manifest)), audio in zip(self._find_audio(item).items(), new_audio, strict=True):
                field = name.partition(".")[0]
                recording = text.parse_json(manifest.content or b"")
                lhotse.update_recording(recording, audio)
                lhotse.update_recording(cut[field] if field == "recording" else cut["custom"][field], audio)
                updated.pairs[name] = [
                    data.replace(audio.replace_suffix(data.header.name), audio.content),
                    manifest.replace(manifest.header.name, text.encode_json(recording) + b"\n"),
                ]
            if new_audio:
                lhotse.update_cut(cut, new_audio[0])
                for name in updated.records.keys() - {self._cuts_name}:
                    updated.records[name] = fields.update_fields(updated.records[name], {"recording": new_audio[0]})
        return updated

    def write_items(self, items: Iterable[SharCut], open_output: OpenOutput) -> None:
        """Write every field's file, and the index of byte offsets of each that had one."""
        files = {name: open_output(name) for name in self.output_names}
        offsets: dict[str, list[int]] = {name: [] for name in files}
        with ExitStack() as stack:
            writers: dict[str, Any] = {
                name: stack.enter_context(
                    tarfile.open(fileobj=file, mode="w") if name.endswith(".tar") else text.open_compressed(file, name)  # noqa: SIM115
                )
                for name, file in files.items()
            }
            for cut in items:
                for name in cut.records | cut.pairs:
                    offsets[name].append(files[name].tell())
                for name, record in cut.records.items():
                    writers[name].write(text.encode_json(record) + b"\n")
                for name, pair in cut.pairs.items():
                    for entry in pair:
                        entry.add_to(writers[name])
        for name, file in files.items():
            if index := files.get(f"{name}.idx"):
                index.write(struct.pack(f"<{len(offsets[name]) + 1}Q", *offsets[name], file.tell()))

    def get_row_key(self, row: Row, urls: Iterable[str]) -> Hashable:
        """Return the cut's ID."""
        return row.item.pairs[self.name][1].header.name

    @cached_property
    def _cuts_name(self) -> str:
        return next(name for name in self.output_names if name.startswith("cuts.") and not name.endswith(".idx"))

    def _read_cuts(self, with_data: bool) -> Iterator[SharCut]:
        def needs_content(header: tarfile.TarInfo) -> bool:
            return with_data or header.name.endswith(".json")

        urls = {name: self.get_sibling_url(name) for name in self.output_names}
        records = {
            name: (record for _, record in text.read_json_items(url))
            for name, url in urls.items()
            if text.get_format_suffix(name) == ".jsonl"
        }
        pairs = {
            name: batched(webdataset.read_entries(url, needs_content), 2, strict=True)
            for name, url in urls.items()
            if name.endswith(".tar")
        }
        try:
            for values in zip(*records.values(), *pairs.values(), strict=True):
                by_name = dict(zip([*records, *pairs], values, strict=True))
                yield SharCut({name: by_name[name] for name in records}, {name: by_name[name] for name in pairs})
        except ValueError as error:
            raise DecodeError(self.url, "does not hold as many cuts as the other files of its Shar shard") from error

    @staticmethod
    def _find_audio(cut: SharCut) -> dict[str, Sequence[TarEntry]]:
        """Return those pairs of `cut` whose manifest is a recording."""
        manifests = {name: text.parse_json(pair[1].content or b"") for name, pair in cut.pairs.items()}
        return {name: cut.pairs[name] for name, one in manifests.items() if isinstance(one, dict) and "sources" in one}


def get_recording_name(name: str) -> str | None:
    """Return the name of the ``recording.N.tar`` that belongs with the file `name`, if that is named as Shar's are."""
    match = SHAR_NAME.fullmatch(name)
    return f"recording{match['number']}.tar" if match else None


def is_carried(name: str) -> bool:
    """Return whether the file `name` of a Shar shard has a counterpart in the output."""
    return not name.startswith("features.") and not name.endswith((".gz.idx", ".gzidx"))


def find_shard(url: str) -> str | None:
    """Return the ``recording.N.tar`` of the Shar shard that the file `url` belongs to, if it belongs to one."""
    if not (name := get_recording_name(paths.get_name(url))):
        return None
    cuts_name = name.replace("recording", "cuts").replace(".tar", ".jsonl")
    recording, cuts = (paths.join(paths.get_parent(url), one) for one in (name, cuts_name))
    return recording if paths.exists(recording) and (paths.exists(f"{cuts}.gz") or paths.exists(cuts)) else None
