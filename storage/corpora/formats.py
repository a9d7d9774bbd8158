"""Detecting the format of a manifest or a shard."""

from itertools import islice

from highband.storage import paths
from highband.storage.corpora import text
lazy from highband.storage.corpora import kaldi, nemo, shar
lazy from highband.storage.corpora.base import CorpusFile, CorpusShard
lazy from highband.storage.corpora.lhotse import LhotseManifest
lazy from highband.storage.corpora.lists import PathList, is_comment
lazy from highband.storage.corpora.parquet import ParquetManifest, ParquetShard
lazy from highband.storage.corpora.resolver import PathResolver, is_audio_path
lazy from highband.storage.corpora.tables import NoPathColumnError, Table
lazy from highband.storage.corpora.webdataset import TarShard

LIST_SUFFIXES = (".txt", ".lst", ".list")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest")
MANIFEST_SUFFIXES = (*LIST_SUFFIXES, *JSON_SUFFIXES, ".csv", ".tsv", ".scp")
SHARD_SUFFIXES = (".tar", ".tgz", ".parquet")
DETECTION_ROW_COUNT = 100  # of a JSON manifest, of which one must show its format


def is_corpus(source: str) -> bool:
    """Return whether `source` is a directory, a manifest or a shard, and not one audio file."""
    return text.get_format_suffix(source) in MANIFEST_SUFFIXES or is_shard(source) or paths.is_directory(source)


def is_shard(url: str) -> bool:
    """Return whether `url` is named as a file that contains other audio files."""
    return text.get_format_suffix(url) in SHARD_SUFFIXES


def open_shard(url: str) -> CorpusShard:
    """Return the reader and writer of the shard `url`, which the caller closes."""
    if text.get_format_suffix(url) == ".parquet":
        return ParquetShard(url)
    return shar.SharShard(url) if shar.find_shard(url) == url else TarShard(url)


def open_manifest(url: str, resolver: PathResolver | None = None) -> CorpusFile | None:
    """Return the reader and writer of the manifest `url`, or None if it is an audio file or a shard.

    Raises
    ------
    NoPathColumnError
        If it is named as a manifest, but refers to no audio.
    """
    suffix = text.get_format_suffix(url)
    if suffix == ".parquet":
        return ParquetManifest(url, resolver) if ParquetManifest.is_manifest(url) else None
    if suffix in JSON_SUFFIXES:
        return _open_json_manifest(url, resolver)
    if suffix in LIST_SUFFIXES:
        return Table(url, resolver) if _is_table(url) else PathList(url, resolver)
    if suffix == ".scp":
        return kaldi.KaldiDirectory(url, resolver)
    return Table(url, resolver) if suffix in MANIFEST_SUFFIXES else None


def _is_table(url: str) -> bool:
    """Return whether a text file has cells: between tabs, or between ``|`` as Tacotron and VITS list their data."""
    first_line = next((line for _, line in text.read_nonblank_lines(url) if not is_comment(line)), "")
    is_one_path = is_audio_path(first_line) and not is_audio_path(first_line.partition("|")[0])  # ``a | b.mp3``
    return "\t" in first_line or ("|" in first_line and not is_one_path)


def _open_json_manifest(url: str, resolver: PathResolver | None) -> CorpusFile:
    for _, item in islice(text.read_json_items(url), DETECTION_ROW_COUNT):
        if LhotseManifest.is_item(item):
            return LhotseManifest(url, resolver)
        if nemo.JsonManifest.is_item(item):
            root = nemo.TarredManifest.get_shard_directory(url)
            tarred = nemo.TarredManifest(url, resolver or PathResolver(url, root))
            is_marked = nemo.NEMO_PATH in item and ("shard_id" in item or paths.get_name(url) == nemo.TARRED_MANIFEST)
            return tarred if is_marked and tarred.shard_urls else nemo.JsonManifest(url, resolver)
    raise NoPathColumnError(
        f"{url}: names no audio: give a JSON object with `audio_filepath` on each line, or lhotse's recordings or cuts"
    )
