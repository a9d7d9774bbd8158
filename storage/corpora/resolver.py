"""Resolving the paths of a manifest to files, naming those, and spelling the paths of their new audio."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, lru_cache

from highband.storage import outputs, paths
from highband.storage.audio.suffixes import AUDIO_SUFFIXES, VIDEO_SUFFIXES, get_suffix
from highband.storage.corpora import fields
from highband.storage.corpora.files import (
    AudioSource,
    RowError,
    add_channel_qualifier,
    add_qualifier,
    get_default_speaker,
)

AUDIO_DIRECTORIES = ("clips", "wavs", "wav")  # Common Voice and Piper list only the names of the files in them
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # their paths are relative to them
PATH_CACHE_SIZE = 20_000  # all segments of a recording name its path, which is resolved once

NORMALIZED_PATH = re.compile(r"/?[^./\\:~][^/\\:]*(?:/[^./\\][^/\\]*)*")  # it needs no expansion or normalization
ABSOLUTE = "/"
WORKING_DIRECTORY = "."
MANIFEST_DIRECTORY = ""

type Base = str  # what a path is relative to: one of those three, or a subdirectory of the manifest's directory


class PathResolver:
    """Resolves and names the files of one manifest, in the order of its rows.

    Parameters
    ----------
    url
        Path or URL of the manifest.
    root
        The directory from which files are named. By default it is the manifest's.
    sibling
        The resolver of another manifest of the corpus, with which this one shares names and directory listings.
    prefers_manifest_directory
        Whether a path that exists both beside the manifest and in the working directory means the former.
    """

    def __init__(
        self,
        url: str,
        root: str | None = None,
        sibling: PathResolver | None = None,
        prefers_manifest_directory: bool = False,
    ) -> None:
        self.directory = paths.get_parent(url)
        anchor = paths.join(root, "_") if root else url
        self._ancestors = [anchor[: slash.end()] for slash in re.finditer("/+", anchor)][::-1]
        self._working_directory = paths.make_absolute(".")
        self._prefers_manifest_directory = prefers_manifest_directory or paths.get_name(url) in METADATA_NAMES
        self._key_by_name: dict[str, tuple[str, int | None, int | None]] = sibling._key_by_name if sibling else {}
        self.list_names: Callable[[str], list[str]] = sibling.list_names if sibling else cache(paths.list_names)
        self._path_fields: set[str] = set()
        self._locate = lru_cache(PATH_CACHE_SIZE)(self._locate_path)
        self.manifest_name = self._get_relative_name(url)
        self.has_written_relative_path = False

    def resolve(self, path: object, channel: int | None = None, max_rate: int | None = None) -> AudioSource:
        """Return the file at a row's `path`, which need not exist. Raise `RowError` if it is empty or ambiguous."""
        if not isinstance(path, str) or not path.strip() or "\0" in path:
            raise RowError("has no path: fill it in, or delete the row")
        url, _, name, speaker = self._locate(path)
        name = add_channel_qualifier(name, channel)
        key = (url, channel, max_rate)
        if self._key_by_name.setdefault(name, key) != key:
            name = add_qualifier(name, outputs.compute_identifier(*(key if max_rate else key[:2])))
        return AudioSource(name, url, speaker=speaker, channel=channel, max_rate=max_rate)

    def reserve_names(self, files: Iterable[AudioSource]) -> None:
        """Keep the names of `files` from being given to other files."""
        self._key_by_name.update((file.name, (file.url, None, None)) for file in files)

    def exists(self, path: str) -> bool:
        """Return whether `path` resolves to a file."""
        return "\0" not in path and paths.is_file(self._locate(path)[0])

    def find_path_fields(self, values: Mapping[str, str], primary: str | None) -> list[str]:
        """Return the keys of those `values` of a row that refer to audio, the main recording's first.

        A value refers to audio if it has an audio suffix, and it or an earlier value of its field names a file that
        exists. Videos are left alone if the row has other audio, and so are URLs that only cite a local file's source.
        If no value qualifies, the field `primary`, which is named as a path, is returned so that it fails or is read.
        """
        keys = [key for key, value in values.items() if is_audio_path(value)]
        if keys == [primary]:
            return keys
        keys.sort(key=lambda key: (key != primary, not paths.is_local(values[key])))
        if primary and values.get(primary, "").strip() and primary not in keys:
            has_other = any(paths.is_local(values[key]) and self.exists(values[key]) for key in keys)
            if not has_other or self.exists(values[primary]):
                keys.insert(0, primary)
        if len(keys) > 1:
            keys = [key for key in keys if get_suffix(values[key]) not in VIDEO_SUFFIXES] or keys
            keys = [key for key in keys if paths.is_local(values[key]) or not paths.is_local(values[keys[0]])]
        if len(keys) > 1:
            self._path_fields.update(key for key in keys if key not in self._path_fields and self.exists(values[key]))
            keys = [key for key in keys if key in self._path_fields or fields.is_required_path(key)] or keys[:1]
        if not keys:
            raise RowError("has no path: fill it in, or delete the row")
        return keys

    def format_path(self, path: str, new_url: str, output_directory: str) -> str:
        """Return `new_url` spelled as `path` was: absolute, or relative to the counterpart of the same directory."""
        base = self._locate(path)[1]
        if base == ABSOLUTE or (base == WORKING_DIRECTORY and not paths.is_local(new_url)):
            return new_url
        if base == WORKING_DIRECTORY:
            start = self._working_directory
        else:
            start = paths.join(output_directory, base) if base else output_directory
            self.has_written_relative_path = True
        if not new_url.startswith(f"{start}/"):
            return posixpath.relpath(new_url, start)
        return ("./" if path.startswith("./") else "") + new_url[len(start) + 1 :]

    @cached_property
    def _audio_directory(self) -> str | None:
        names = AUDIO_DIRECTORIES if paths.is_local(self.directory) else ()
        return next((name for name in names if paths.is_directory(paths.join(self.directory, name))), None)

    def _locate_path(self, path: str) -> tuple[str, Base, str, str]:
        url, base = self._find_url(path)
        if "\\" in path and not paths.exists(url):  # a manifest that was written on Windows
            url, base = self._find_url(path.replace("\\", "/"))
        return url, base, self._get_relative_name(url), get_default_speaker(url)

    def _find_url(self, path: str) -> tuple[str, Base]:
        beside = _make_absolute(path, self.directory)
        if path.startswith(("/", "~/", "file://")) or not paths.is_local(path):
            return beside, ABSOLUTE
        here = _make_absolute(path, self._working_directory)
        if here != beside and paths.exists(here):
            if not paths.exists(beside):
                return here, WORKING_DIRECTORY
            if not self._prefers_manifest_directory and not paths.is_same_path(beside, here):
                raise RowError(f"`{path}` could be {beside} or {here}: run from another directory, or make it absolute")
        subdirectory = self._audio_directory
        if subdirectory and not path.startswith(f"{subdirectory}/") and not paths.exists(beside):
            inner = paths.make_absolute(path, paths.join(self.directory, subdirectory))
            if "/" not in path or paths.exists(inner):
                return inner, subdirectory
        return beside, MANIFEST_DIRECTORY

    def _get_relative_name(self, url: str) -> str:
        """Name `url` from the nearest directory that holds both it and the root, which no other row can change.

        The name stays inside any directory that it is joined to.
        """
        ancestor = next((directory for directory in self._ancestors if url.startswith(directory)), "")
        if url.startswith("/") and "/." not in url:
            return url.removeprefix(ancestor).lstrip("/")
        address = paths.UrlParts.from_url(url)
        path = posixpath.join(posixpath.dirname(address.path), paths.get_name(url))  # without a query
        url = address._replace(archive="").with_path(path)
        parts = url.removeprefix(ancestor).rpartition("://")[2].split("/")
        return "/".join(part for part in parts if part.strip("."))


def _make_absolute(path: str, directory: str) -> str:
    """Return ``paths.make_absolute(path, directory)``, faster for the paths that most rows hold."""
    if NORMALIZED_PATH.fullmatch(path):
        if path.startswith("/"):
            return path
        if directory.startswith("/"):
            return paths.join(directory, path)
    return paths.make_absolute(path, directory)


def is_audio_path(value: str) -> bool:
    """Return whether `value` ends with an audio suffix, a URL's query aside."""
    path = value.partition("?")[0] if value.startswith("http") else value
    return path[path.rfind(".") :].lower() in AUDIO_SUFFIXES
