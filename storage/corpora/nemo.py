"""JSON manifests with paths: NeMo's, plain or tarred, and the ``metadata.jsonl`` of a Hugging Face audiofolder."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cached_property, lru_cache
from typing import Any

from highband.storage import paths
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import fields
from highband.storage.corpora.base import JsonLinesFile
from highband.storage.corpora.files import AudioSource, Member, NewAudio, RowError, Segment, stat_file
from highband.storage.corpora.resolver import PathResolver, is_audio_path
from highband.storage.corpora.text import JsonObject
from highband.storage.corpora.webdataset import TarShard

NEMO_PATH = "audio_filepath"
TARRED_MANIFEST = "tarred_audio_manifest.json"
TARRED_METADATA = "metadata.yaml"
SHARDED_MANIFESTS_DIRECTORY = "sharded_manifests"
NUMBERED_TAR = re.compile(r".*?(\d+)\.tar")
SEGMENT_MARKER = re.compile(r"-sub\d+(?=(\.\w+)?$)")  # in the path of a member's second and later segments


class JsonManifest(JsonLinesFile):
    """A manifest whose items are JSON objects. Any string in one may refer to audio."""

    @staticmethod
    def is_item(item: Any) -> bool:
        """Return whether `item` is a row of such a manifest."""
        return isinstance(item, dict) and (
            any(name in item for name in fields.PATH_NAMES)
            or any(is_audio_path(value) for _, value in fields.iter_strings(item))
        )

    def find_recordings(self, item: Any) -> Sequence[AudioSource]:
        """Return the file of each string that refers to audio."""
        old_paths = self._find_paths(item)
        if "offset" in item:
            _parse_segment(item)  # refuses one that is impossible
        return [self.resolver.resolve(path) for path in old_paths.values()]

    def find_utterances(self, item: Any) -> Sequence[AudioSource]:
        """Return the segment of the main recording, or of each channel if it has a file for each."""
        old_paths = self._find_paths(item)
        field = next(iter(old_paths)).partition(".")[0]
        files = (self.resolver.resolve(path) for key, path in old_paths.items() if key.partition(".")[0] == field)
        return [_select_speech(file, item) for file in files]

    def update_item(self, item: JsonObject, new_audio: Sequence[NewAudio], output_directory: str) -> JsonObject:
        """Return the object with new paths, rates and sample counts."""
        old_paths = self._find_paths(item)
        audio_by_key = dict(zip(old_paths, new_audio, strict=True))
        new_paths = {
            key: self.resolver.format_path(old_paths[key], audio.url, output_directory)
            for key, audio in audio_by_key.items()
        }
        updated: JsonObject = fields.replace_strings(fields.update_fields(item, audio_by_key), new_paths)
        return updated

    def _find_paths(self, item: Any) -> dict[str, str]:
        if not isinstance(item, dict):
            raise RowError("is not a JSON object")
        values = dict(fields.iter_strings(item))
        primary = fields.find_first(fields.PATH_NAMES, values)
        return {key: values[key] for key in self.resolver.find_path_fields(values, primary)}


class TarredManifest(JsonManifest):
    """A manifest of a NeMo tarred set, whose paths are the full names of members of the tar files."""

    def __init__(self, url: str, resolver: PathResolver | None = None) -> None:
        super().__init__(url, resolver)
        self._members_by_shard: dict[str, dict[str, AudioSource]] = {}

    @staticmethod
    def get_shard_directory(url: str) -> str:
        """Return the directory that holds the tar files of the manifest at `url`."""
        directory = paths.get_parent(url)
        return paths.get_parent(directory) if paths.get_name(directory) == SHARDED_MANIFESTS_DIRECTORY else directory

    @cached_property
    def shard_urls(self) -> dict[int, str]:
        """The set's tar files by `shard_id`."""
        return _map_shard_urls(self.get_shard_directory(self.url), self.resolver.list_names)

    def find_recordings(self, item: Any) -> Sequence[AudioSource]:
        """Return the member that the row names. The tar files are read only if the row has no `shard_id`."""
        name, shard_urls = self._locate_member(item)
        if len(shard_urls) > 1:
            return [self._find_member(name, shard_urls)]
        return [self.resolver.resolve(shard_urls[0])._replace(member=Member(name))]

    def find_utterances(self, item: Any) -> Sequence[AudioSource]:
        """Return the segment of the member that the row names."""
        return [_select_speech(self._find_member(*self._locate_member(item)), item)]

    def update_item(self, item: JsonObject, new_audio: Sequence[NewAudio], output_directory: str) -> JsonObject:
        """Return the object with its member's new name, and new rates and sample counts."""
        (audio,) = new_audio
        updated: JsonObject = fields.update_fields(item, {NEMO_PATH: audio})
        return updated | {NEMO_PATH: audio.replace_suffix(item[NEMO_PATH])}

    def _locate_member(self, item: Any) -> tuple[str, list[str]]:
        """Return the name of the member that `item` refers to, and the tar files that may hold it."""
        if not isinstance(item, dict) or not isinstance(item.get(NEMO_PATH), str):
            raise RowError(f"is not a JSON object with `{NEMO_PATH}`")
        name = SEGMENT_MARKER.sub("", item[NEMO_PATH])
        if type(item.get("shard_id")) is not int:
            return name, list(self.shard_urls.values())
        if item["shard_id"] not in self.shard_urls:
            raise RowError(f"has the shard_id {item['shard_id']}, for which there is no tar file")
        return name, [self.shard_urls[item["shard_id"]]]

    def _find_member(self, name: str, shard_urls: list[str]) -> AudioSource:
        for url in shard_urls:
            if url not in self._members_by_shard:
                members = self._members_by_shard[url] = {}
                shard_file = stat_file(self.resolver.resolve(url))
                with suppress(DecodeError), closing(TarShard(url)) as shard:
                    for file in shard.read_utterances():
                        members[file.name] = file._replace(name=shard_file.name, version=shard_file.version)
            if name in self._members_by_shard[url]:
                return self._members_by_shard[url][name]
        raise RowError(f"names `{name}`, which is in no readable tar file of its set")


@lru_cache(maxsize=1)  # a set has a manifest for each of its thousands of tar files
def _map_shard_urls(directory: str, list_names: Callable[[str], list[str]]) -> dict[int, str]:
    matches = filter(None, map(NUMBERED_TAR.fullmatch, list_names(directory)))
    return {int(match[1]): paths.join(directory, match[0]) for match in matches}


def _select_speech(file: AudioSource, item: JsonObject) -> AudioSource:
    """Return `file` with the speaker, the segment and the channel that `item` gives."""
    selector = item.get("channel_selector")
    channel = selector if type(selector) is int and selector >= 0 else None
    return file._replace(
        speaker=fields.get_speaker(item) or file.speaker, segment=_parse_segment(item), channel=channel
    )


def _parse_segment(item: JsonObject) -> Segment | None:
    """Return the segment of a row. NeMo cuts a file to `duration` even without an `offset`; 0 means to the end."""
    if "offset" not in item:
        limit = item.get("duration") if NEMO_PATH in item else None
        return Segment(0, limit, is_limit=True) if isinstance(limit, (int, float)) and 0 < limit < math.inf else None
    start = fields.parse_time(item["offset"] or 0, "offset")
    duration = fields.parse_time(item.get("duration") or 0, "duration")
    return fields.make_segment(start, start + duration if duration else None)
