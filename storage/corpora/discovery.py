"""Listing the audio of a source, whatever its format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby, islice
from operator import attrgetter

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.audio.recording import DecodeError
from highband.storage.audio.suffixes import get_suffix
from highband.storage.corpora import formats, kaldi, nemo, shar, timit
from highband.storage.corpora.base import CorpusFile
from highband.storage.corpora.directories import CopiedFile, Corpus, read_directory
from highband.storage.corpora.files import (
    MISSING_VERSION,
    AudioSource,
    add_channel_qualifier,
    add_qualifier,
    get_default_speaker,
    stat_file,
)
from highband.storage.corpora.resolver import is_audio_path
from highband.storage.corpora.transcripts import TranscriptIndex

EAGER_ROW_COUNT = 50_000  # of a manifest: a fault in these is raised before any work


def read_corpus(source: str, excluded_directory: str | None = None) -> Corpus:
    """Return the whole recordings and the shards of a source, each once.

    Parameters
    ----------
    source
        Path or URL of a directory, a manifest, a shard or an audio file.
    excluded_directory
        A directory within `source` that is not entered.

    Returns
    -------
    Corpus
        A directory's files are in order of name. A manifest's are in its own order, without sizes, and an iterator if
        it has more than `EAGER_ROW_COUNT` rows.
    """
    corpus = _open_source(source, excluded_directory)
    match corpus.manifests:
        case [nemo.TarredManifest() as tarred] if tarred.url == source:
            corpus = _read_tarred_set(tarred, excluded_directory)
    listed = (manifest for manifest in corpus.manifests if not isinstance(manifest, nemo.TarredManifest))
    files = (file for manifest in listed for row in manifest.read_rows() for file in row.files)
    first = list(files if corpus.files else islice(files, EAGER_ROW_COUNT))
    distinct = _remove_duplicates(chain(corpus.files, first, files))
    is_complete = bool(corpus.files) or len(first) < EAGER_ROW_COUNT
    return _require_audio(replace(corpus, files=list(distinct) if is_complete else distinct), source)


def list_recordings(source: str) -> list[AudioSource]:
    """Return the whole recordings and the shards of `source`, with their sizes, in order of name."""
    return sorted(map(stat_file, read_corpus(source).files), key=attrgetter("name"))


def read_speech(source: str, split: timit.Split) -> Corpus:
    """Return a source's speech for training or testing: a file for each recording, segment or member of a shard.

    Parameters
    ----------
    source
        Path or URL of a directory, a manifest, a shard or an audio file.
    split
        The thesis's split to take if `source` is a TIMIT directory. A manifest is always taken whole.

    Returns
    -------
    Corpus
        Its `files` are a list in which the parts of one file are adjacent and in order, which is fastest to read.
        Its `split` is that of the files, which differs from the parameter if a TIMIT directory has only the other.
    """
    corpus = _open_source(source, None)
    # Common Voice's tables overlap, and name no segments: its directory gives each clip once.
    manifests = [one for one in corpus.manifests if not (corpus.files and one.name.endswith(".tsv"))]
    listed = sorted((file for manifest in manifests for file in manifest.read_utterances()), key=_get_position)
    listed_urls = {file.url for file in listed}
    files = [*_add_sizes(listed), *(file for file in corpus.files if file.url not in listed_urls)]
    files = list(_remove_duplicates(_assign_utterance_names([part for file in files for part in _list_members(file)])))
    corpus = _require_audio(replace(corpus, files=files, split=split), source)
    if not listed and paths.is_directory(source):
        corpus.files, corpus.split = timit.select_split(files, split, source)
        if excluded_count := len(files) - len(corpus.files):
            corpus.skipped.append((source, f"{excluded_count:,} TIMIT files outside the thesis's {corpus.split} split"))
    return corpus


def list_utterances(source: str, split: timit.Split) -> list[AudioSource]:
    """Return the files of `read_speech`."""
    return list(read_speech(source, split).files)


def count_suffixes(urls: Iterable[str]) -> dict[str, int]:
    """Return how many of `urls` have each suffix, the most common first."""
    return dict(Counter(map(get_suffix, urls)).most_common())


def format_suffix_counts(counts: dict[str, int]) -> str:
    """Return `counts` by suffix as ``12 .pdf, 1 without a suffix``."""
    return ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in counts.items())


def _open_source(source: str, excluded_directory: str | None) -> Corpus:
    """Return the corpus of `source`. Its `files` lack those that only its manifests name."""
    if paths.is_directory(source):
        if not paths.is_file(wav_scp := paths.join(source, kaldi.WAV_SCP)):
            return read_directory(source, excluded_directory)
        source = wav_scp
    if shard_url := shar.find_shard(source):
        return Corpus(
            [stat_file(AudioSource(paths.get_name(shard_url), shard_url))], record_directory=shar.RECORD_DIRECTORY
        )
    if manifest := formats.open_manifest(source):
        return Corpus([], [manifest], TranscriptIndex(source), unused_urls=_list_unused_siblings(manifest))
    if not paths.exists(source):
        raise HighbandError(f"{source}: no such file or directory")
    return Corpus([stat_file(AudioSource(paths.get_name(source), source, speaker=get_default_speaker(source)))])


def _list_unused_siblings(manifest: CorpusFile) -> list[str]:
    """Return the files of a Kaldi data directory that are neither audio nor carried over."""
    names = manifest.sibling_names if isinstance(manifest, kaldi.KaldiDirectory) else []
    unused = (name for name in names if name not in manifest.output_names and not name.startswith("."))
    return [manifest.get_sibling_url(name) for name in unused if not is_audio_path(name)]


def _read_tarred_set(manifest: nemo.TarredManifest, excluded_directory: str | None) -> Corpus:
    """Return the tar files of `manifest`, and all manifests that describe them: renaming a member affects each."""
    directory = manifest.get_shard_directory(manifest.url)
    corpus = read_directory(directory, excluded_directory)
    shard_urls = set(manifest.shard_urls.values())
    manifests = [one for one in corpus.manifests if manifest.get_shard_directory(one.url) == directory]
    return Corpus(
        [file for file in corpus.files if file.url in shard_urls],
        [one for one in manifests if isinstance(one, (nemo.TarredManifest, CopiedFile))],
    )


def _require_audio(corpus: Corpus, source: str) -> Corpus:
    if not corpus.files:
        others = f" (only {format_suffix_counts(count_suffixes(corpus.unused_urls))})" if corpus.unused_urls else ""
        raise HighbandError(
            f"{source}: holds no audio{others}: give a directory or a list of .wav, .flac or such files"
        )
    return corpus


def _remove_duplicates(files: Iterable[AudioSource]) -> Iterator[AudioSource]:
    names = set()
    for file in files:
        if file.name not in names:
            names.add(file.name)
            yield file


def _get_position(file: AudioSource) -> tuple[str, int, float]:
    return file.name, file.member.position if file.member else 0, file.segment.start if file.segment else 0


def _add_sizes(files: list[AudioSource]) -> Iterator[AudioSource]:
    """Stat each recording once, and divide its size among its segments, since a size estimates the work."""
    for _, group in groupby(files, attrgetter("name")):
        parts = list(group)
        whole = stat_file(parts[0])
        segment_count = sum(part.segment is not None for part in parts)
        for part in parts:
            size = whole.size // segment_count if part.segment else whole.size
            yield part if part.member else part._replace(size=size, version=whole.version)


def _list_members(file: AudioSource) -> list[AudioSource]:
    """Return the members of `file` if it is a whole shard, and otherwise `file` itself."""
    if file.member or not formats.is_shard(file.url) or file.version == MISSING_VERSION:
        return [file]
    try:
        with closing(formats.open_shard(file.url)) as shard:
            return [member._replace(name=file.name, version=file.version) for member in shard.read_utterances()]
    except DecodeError as error:
        return [file._replace(error_message=error.reason)]


def _assign_utterance_names(files: list[AudioSource]) -> Iterator[AudioSource]:
    """Give each member, channel and segment a name of its own. A limit is named only if the file has several."""
    limit_counts = Counter(key[:2] for key in {(f.name, f.member, f.segment) for f in files if f.segment})
    for file in files:
        name = add_channel_qualifier(f"{file.name}/{file.member.name}" if file.member else file.name, file.channel)
        is_named = file.segment and (not file.segment.is_limit or limit_counts[file.name, file.member] > 1)
        name = add_qualifier(name, file.segment) if is_named else name
        yield file if name == file.name else file._replace(name=name)
