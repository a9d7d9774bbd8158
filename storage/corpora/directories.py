"""A directory as a corpus: its audio files or shards, and the manifests and transcripts that belong to them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from highband.storage import paths
from highband.storage.audio import decoding
from highband.storage.audio.suffixes import AUDIO_SUFFIXES, get_suffix
from highband.storage.corpora import formats, nemo, shar, text
from highband.storage.corpora.base import CorpusFile, OpenOutput
from highband.storage.corpora.files import MISSING_VERSION, AudioSource, NewAudio, get_default_speaker
from highband.storage.corpora.resolver import METADATA_NAMES, PathResolver, is_audio_path
from highband.storage.corpora.tables import NoPathColumnError
from highband.storage.corpora.timit import Split
from highband.storage.corpora.transcripts import TranscriptIndex

SYSTEM_DIRECTORIES = ("lost+found", "System Volume Information", "$RECYCLE.BIN")  # only the system may read them
PARQUET_RECORD_DIRECTORY = ".highband"  # pyarrow and pandas read every file of a dataset that is not hidden
DATASET_CARD = "README.md"
CARD_HEADER = re.compile(rb"---\r?\n.*?^---", re.DOTALL | re.MULTILINE)
CARD_STATISTICS = re.compile(rb"^dataset_info:.*\n(?:[ -](?!--).*\n)*", re.MULTILINE)


@dataclass
class Corpus:
    """The audio of a source, and the files that come with it.

    Attributes
    ----------
    files
        Recordings and shards: a list, or for a long manifest an iterator.
    manifests
        The manifests that refer to them.
    skipped
        The URL of each entry that the user should be told was not used, and the reason.
    unused_urls
        The other files, which are neither audio nor carried over.
    record_directory
        The subdirectory of an output that must hold highband's log and records, if they would break its consumer.
    split
        The split that the files belong to, if they were selected for training or testing.
    """

    files: Iterable[AudioSource]
    manifests: list[CorpusFile] = field(default_factory=list)
    transcripts: TranscriptIndex = field(default_factory=TranscriptIndex)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    unused_urls: list[str] = field(default_factory=list)
    record_directory: str = ""
    split: Split = "train"


class CopiedFile(CorpusFile):
    """A directory's metadata that refers to no audio file, and is carried over as it is."""

    def read_items(self) -> Iterator[tuple[str, bytes]]:
        """Yield the content, block by block."""
        with decoding.translate_errors(self.url):
            yield from ((self.url, block) for block in paths.read_blocks(self.url))

    def find_recordings(self, item: bytes) -> Sequence[AudioSource]:
        """Return no recordings."""
        return []

    def update_item(self, item: bytes, new_audio: Sequence[NewAudio], output_directory: str) -> bytes:
        """Return `item` unchanged."""
        return item

    def write_items(self, items: Iterable[bytes], open_output: OpenOutput) -> None:
        """Write the content."""
        open_output(self.name).writelines(items)


class DatasetCard(CopiedFile):
    """The ``README.md`` of a Hugging Face dataset, whose YAML header assigns its files to subsets and splits."""

    def has_valid_splits(self) -> bool:
        """Return whether the header lists files, by patterns that do not depend on the suffix of the old audio."""
        header = CARD_HEADER.match(b"".join(block for _, block in self.read_items()))
        words = header[0].decode(errors="replace").split() if header else []
        return "configs:" in words and not any(is_audio_path(word.strip("\"',]")) for word in words)

    def write_items(self, items: Iterable[bytes], open_output: OpenOutput) -> None:
        """Write the card without its ``dataset_info``, which holds the old audio's rate and size."""
        open_output(self.name).write(CARD_STATISTICS.sub(b"", b"".join(items), count=1))


def read_directory(directory: str, excluded_directory: str | None = None) -> Corpus:
    """Return the corpus under `directory`, at any depth, with its files in order of name.

    Shards are used if they belong to a Shar or tarred set, or if there are no audio files: an archive beside
    recordings is more likely their backup. Whatever may hold audio and cannot be read is a file with an error message.
    `excluded_directory` is not entered.
    """
    corpus = Corpus([])
    unreadable = []

    def record_unreadable(name: str, reason: str) -> None:
        url = paths.join(directory, name)
        if get_suffix(name) in AUDIO_SUFFIXES or (
            paths.is_directory(url) and paths.get_name(url) not in SYSTEM_DIRECTORIES
        ):
            unreadable.append(AudioSource(name, url, version=MISSING_VERSION, error_message=reason))
        else:
            corpus.skipped.append((url, reason))

    audio = []
    others = {}
    for name, size, version in sorted(paths.walk_files(directory, excluded_directory, record_unreadable)):
        url = paths.join(directory, name)
        if get_suffix(name) in AUDIO_SUFFIXES:
            audio.append(AudioSource(name, url, size, version, get_default_speaker(url)))
        else:
            others[name] = AudioSource(name, url, size, version)
    corpus.skipped.sort()

    shards = _take_shar_shards(corpus, directory, others)
    if any("/" not in file.name for file in shards):
        corpus.record_directory = shar.RECORD_DIRECTORY
    corpus.manifests = _take_manifests(directory, audio, others)
    tarred = (manifest for manifest in corpus.manifests if isinstance(manifest, nemo.TarredManifest))
    tarred_urls = {url for manifest in tarred for url in manifest.shard_urls.values()}
    for name, file in list(others.items()):
        if formats.is_shard(name) and (file.url in tarred_urls or not audio):
            shards.append(others.pop(name))
    if shards and all(file.name.endswith(".parquet") for file in shards + audio):
        corpus.record_directory = PARQUET_RECORD_DIRECTORY
    _take_transcripts(corpus.transcripts, directory, audio, others)
    corpus.files = sorted(audio + shards + unreadable, key=lambda file: file.name)
    corpus.unused_urls += [file.url for file in others.values()]
    return corpus


def _take_shar_shards(corpus: Corpus, directory: str, others: dict[str, AudioSource]) -> list[AudioSource]:
    """Remove the files of Shar shards from `others`, and return the ``recording.N.tar`` of each shard."""
    names_by_shard = defaultdict(list)
    for name in others:
        parent, base_name = posixpath.split(name)
        if recording_name := shar.get_recording_name(base_name):
            names_by_shard[parent, recording_name].append(base_name)
    shar_directories = {parent for (parent, name), names in names_by_shard.items() if name in names}
    shards = []
    for (parent, recording_name), names in names_by_shard.items():
        if parent in shar_directories and any(name.startswith("cuts.") for name in names):
            files = {name: others.pop(posixpath.join(parent, name)) for name in names}
            corpus.unused_urls += [file.url for name, file in files.items() if not shar.is_carried(name)]
            name = posixpath.join(parent, recording_name)
            missing = AudioSource(name, paths.join(directory, name), error_message="is missing from its Shar shard")
            shards.append(files.get(recording_name, missing._replace(version=MISSING_VERSION)))
    return shards


def _take_manifests(directory: str, audio: list[AudioSource], others: dict[str, AudioSource]) -> list[CorpusFile]:
    """Remove the files that describe the `audio` or the shards from `others`, and return them as manifests."""
    tar_directories = {paths.get_parent(file.url) for file in others.values() if nemo.NUMBERED_TAR.fullmatch(file.name)}
    audio_directories = {file.name.rpartition("/")[0] for file in audio}
    has_only_shards = not audio and any(formats.is_shard(name) and not _is_metadata(name) for name in others)
    root_resolver = PathResolver(paths.join(directory, DATASET_CARD))
    if others:
        root_resolver.reserve_names(audio)

    def open_manifest(name: str, url: str) -> CorpusFile | None:
        make_resolver = partial(PathResolver, url, directory, root_resolver)
        suffix = text.get_format_suffix(name)
        if name == DATASET_CARD:
            card = DatasetCard(url, make_resolver())
            return card if card.has_valid_splits() else None
        if suffix in formats.JSON_SUFFIXES and nemo.TarredManifest.get_shard_directory(url) in tar_directories:
            with suppress(NoPathColumnError):
                if isinstance(manifest := formats.open_manifest(url, make_resolver()), nemo.TarredManifest):
                    return manifest
        if posixpath.basename(name) == nemo.TARRED_METADATA and paths.get_parent(url) in tar_directories:
            return CopiedFile(url, make_resolver())
        is_common_voice = suffix == ".tsv" and posixpath.join(posixpath.dirname(name), "clips") in audio_directories
        if not (is_common_voice or _is_metadata(name)):
            return None
        with suppress(NoPathColumnError):
            manifest = formats.open_manifest(url, make_resolver())
            if not (manifest and has_only_shards):  # otherwise its paths name their members
                return manifest
        return CopiedFile(url, make_resolver())

    manifests = {name: manifest for name, file in others.items() if (manifest := open_manifest(name, file.url))}
    for name in manifests:
        del others[name]
    return list(manifests.values())


def _is_metadata(name: str) -> bool:
    return posixpath.basename(name) in METADATA_NAMES


def _take_transcripts(
    index: TranscriptIndex, directory: str, audio: list[AudioSource], others: dict[str, AudioSource]
) -> None:
    """Move the transcripts of the `audio` from `others` to `index`."""
    names_by_directory = defaultdict[str, list[str]](list)
    for file in [*audio, *others.values()]:
        parent, _, name = file.name.rpartition("/")
        names_by_directory[parent].append(name)
    for parent, names in names_by_directory.items():
        for name in index.add_directory(paths.join(directory, parent) if parent else directory, names):
            del others[posixpath.join(parent, name)]
