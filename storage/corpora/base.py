"""The reader and writer interface that every corpus format implements."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any, NamedTuple

from highband.storage import paths
from highband.storage.audio import decoding
from highband.storage.corpora import text
from highband.storage.corpora.files import AudioSource, NewAudio, RowError
from highband.storage.corpora.resolver import PathResolver

type OpenOutput = Callable[[str], IO[bytes]]  # creates one of a corpus file's `output_names`; the caller closes it


class Row(NamedTuple):
    """An item of a corpus file, with the whole recordings that it refers to. An unusable item has one placeholder."""

    label: str
    item: Any
    files: Sequence[AudioSource]


class CorpusFile(ABC):
    """A manifest or a shard: a sequence of items, each of which refers to zero or more recordings.

    A format only parses, updates and serializes items. It never omits one: it raises `RowError`, and `rewriting`
    decides what is written and what is reported.

    Parameters
    ----------
    url
        Path or URL of the file.
    resolver
        Resolves the paths in it. By default they are named relative to the file's own directory.
    """

    resolves_from_working_directory = False
    """Whether the format's own tools take a relative path as relative to the working directory."""

    def __init__(self, url: str, resolver: PathResolver | None = None) -> None:
        self.url = url
        self.name = paths.get_name(url)
        self.resolver = resolver or PathResolver(url)

    @abstractmethod
    def read_items(self) -> Iterator[tuple[str, Any]]:
        """Yield each item with the label that identifies it in messages, such as ``a.csv, line 2``."""

    @abstractmethod
    def find_recordings(self, item: Any) -> Sequence[AudioSource]:
        """Return the whole recordings that `item` refers to."""

    @abstractmethod
    def update_item(self, item: Any, new_audio: Sequence[NewAudio], output_directory: str) -> Any:
        """Return a copy of `item`, for a file in `output_directory`, that describes each recording's `new_audio`."""

    @abstractmethod
    def write_items(self, items: Iterable[Any], open_output: OpenOutput) -> None:
        """Serialize the results of `update_item` into the files of `output_names`."""

    @property
    def output_names(self) -> list[str]:
        """The files that `write_items` creates, this one first. Each has an input of the same name beside `url`."""
        return [self.name]

    def get_sibling_url(self, name: str) -> str:
        """Return the URL of the file `name` in this file's directory."""
        return paths.join(paths.get_parent(self.url), name)

    def check_suffix(self, suffix: str) -> None:  # noqa: B027
        """Raise `HighbandError` if the format cannot refer to audio files with `suffix`."""

    def find_utterances(self, item: Any) -> Sequence[AudioSource]:
        """Return the speech that `item` holds for training or evaluation, with speakers and segments."""
        return self.find_recordings(item)

    def get_row_key(self, row: Row, urls: Iterable[str]) -> Hashable:
        """Return what identifies `row`, whose audio is at `urls`, in every version of an output."""
        return tuple(posixpath.splitext(url)[0] for url in urls)

    def read_rows(self) -> Iterator[Row]:
        """Yield each item with its recordings."""
        return self._map_items(self.find_recordings)

    def read_utterances(self) -> Iterator[AudioSource]:
        """Yield the utterances of all items, and a placeholder for each unusable item."""
        return (file for row in self._map_items(self.find_utterances) for file in row.files)

    def close(self) -> None:  # noqa: B027
        """Release whatever reading has left open."""

    def _map_items(self, find_files: Callable[[Any], Sequence[AudioSource]]) -> Iterator[Row]:
        for label, item in self.read_items():
            try:
                files = find_files(item)
            except RowError as error:
                files = [AudioSource.from_error(label, error)]
            yield Row(label, item, files)


class JsonLinesFile(CorpusFile):
    """A manifest with a JSON value on each line, or with one JSON array."""

    def read_items(self) -> Iterator[tuple[str, Any]]:
        """Yield each value. An invalid line gives None."""
        return text.read_json_items(self.url)

    def write_items(self, items: Iterable[Any], open_output: OpenOutput) -> None:
        """Write `items` in the source's layout."""
        text.write_json_items(open_output(self.name), items, self.url)


class CorpusShard(CorpusFile):
    """A corpus file that contains its audio. The recordings of its rows are members with their content.

    Reading a damaged shard raises `DecodeError`.
    """

    record_directory = ""
    """The subdirectory that must hold highband's records of the shard, if hidden files would break its consumer."""

    def __init__(self, url: str, resolver: PathResolver | None = None) -> None:
        super().__init__(url, resolver)
        self.resources = ExitStack()
        self.get_output_rate: Callable[[int], int] = lambda rate: rate
        """Maps a rate that the shard declares for a whole column, in Hz, to that of the output."""

    @cached_property
    def file(self) -> IO[bytes]:
        """The shard, open for reading."""
        return self.resources.enter_context(decoding.open_file(self.url))

    @abstractmethod
    def read_member(self, file: AudioSource) -> bytes:
        """Return the content of a file from `read_utterances`. Reading them in their order is fastest."""

    def close(self) -> None:
        """Close the shard."""
        self.resources.close()
