"""Protecting the manifests of earlier runs that refer to audio which this run would convert to another format."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.corpora import formats, text
from highband.storage.corpora.base import CorpusFile, Row
from highband.storage.corpora.files import LOG_NAME, NewAudio, RowError
from highband.storage.corpora.rewriting import open_output_manifest, read_format_key
from highband.storage.corpora.transcripts import TranscriptIndex
from highband.storage.outputs import OverwriteError
from highband.storage.outputs.files import RECORD_SUFFIX

MANIFEST_SUFFIXES = (*formats.MANIFEST_SUFFIXES, ".parquet")


@dataclass
class SharedAudioGuard:
    """Refuses a run that would falsify a manifest in any directory above one of its outputs.

    Attributes
    ----------
    output_directory
        The run's output directory.
    own_urls
        The manifests that the run replaces.
    format_key
        Identifies the run's rate and sample format. A manifest that was written with the same key is not read.
    plan_outputs
        Returns the output's URL by the label of each recording.
    predict_audio
        Describes an existing output as it is and as the run would write it, both relative to its present rate.
    """

    output_directory: str
    own_urls: Container[str]
    format_key: str
    plan_outputs: Callable[[], Mapping[str, str]]
    predict_audio: Callable[[str], tuple[NewAudio, NewAudio] | None]
    _visited: set[str] = field(default_factory=set)

    def check(self, output_urls: Iterable[str]) -> None:
        """Raise `OverwriteError` if a manifest above `output_urls` would be false once the run has ended."""
        if not self._has_earlier_outputs:
            return
        for directory in self._visit_directories(output_urls):
            for url in _list_written_manifests(directory):
                if url not in self.own_urls and read_format_key(url) != self.format_key:
                    self._check_manifest(url)

    @cached_property
    def _has_earlier_outputs(self) -> bool:
        return paths.is_directory(self.output_directory)

    @cached_property
    def _planned_urls(self) -> set[str]:
        return set(self.plan_outputs().values())

    def _visit_directories(self, urls: Iterable[str]) -> Iterator[str]:
        """Yield each new directory above `urls`. Above the output directory, only local outputs of `extend` count."""
        for url in urls:
            while (url := url.rpartition("/")[0]) and url not in self._visited:
                self._visited.add(url)
                is_inside = len(url) >= len(self.output_directory)
                if is_inside or (url.startswith("/") and paths.exists(paths.join(url, LOG_NAME))):
                    yield url

    def _check_manifest(self, url: str) -> None:
        manifest = None
        with suppress(HighbandError):  # such as metadata that names no audio
            manifest = open_output_manifest(url)
        if manifest and (row := next((row for row in manifest.read_rows() if self._is_falsified(manifest, row)), None)):
            raise OverwriteError(
                f"{url}: shares {row.files[0].url} with this corpus, and would be false with another --rate or --bits: "
                "name another directory, or remove that manifest and extend its source again"
            )

    def _is_falsified(self, manifest: CorpusFile, row: Row) -> bool:
        if not any(file.url in self._planned_urls and not file.member for file in row.files):
            return False
        predictions = [prediction for file in row.files if (prediction := self.predict_audio(file.url))]
        if len(predictions) < len(row.files) or all(old == new for old, new in predictions):
            return False
        try:
            before, after = (manifest.update_item(row.item, audio, "/") for audio in zip(*predictions, strict=True))
        except RowError:
            return True
        return bool(before != after)


def _list_written_manifests(directory: str) -> list[str]:
    """Return the manifests in `directory` that have a sidecar. A missing directory has none."""
    try:
        names = paths.list_names(directory)
    except HighbandError:
        return []
    recorded = {name[1:].removesuffix(RECORD_SUFFIX) for name in names if name.endswith(RECORD_SUFFIX)} - {LOG_NAME}
    manifests = {name for name in recorded.intersection(names) if text.get_format_suffix(name) in MANIFEST_SUFFIXES}
    if manifests:
        manifests -= TranscriptIndex().add_directory(directory, names)
    return [paths.join(directory, name) for name in sorted(manifests)]
