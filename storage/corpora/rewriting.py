"""Writing a corpus for its new audio. The invariants of every format are enforced here.

1. Every input row is in the output, or is reported.
2. Every reference to extended audio names the new audio, and every rate or sample index follows it.
3. Everything else is carried over unchanged. What cannot be made right is refused, if possible before any work.
4. A run never leaves the output with less than it had.
"""

import os
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from highband.pipeline.errors import HighbandError
from highband.storage import outputs, paths
from highband.storage.corpora import formats
from highband.storage.corpora.base import CorpusFile, CorpusShard, OpenOutput, Row
from highband.storage.corpora.files import COMMAND, NewAudio, RowError
from highband.storage.corpora.resolver import PathResolver
from highband.storage.corpora.tables import Table
from highband.storage.outputs import OutputFile, OverwriteError

type ConvertedRow = tuple[Row, Sequence[NewAudio | None]]  # a row, and the new audio of each recording that has any


def write_rows(
    source: CorpusFile,
    rows: Iterable[ConvertedRow],
    output_url: str,
    open_output: OpenOutput,
    on_omitted: Callable[[Row, str], object],
    *,
    has_failures: bool = False,
    allows_loss: bool = False,
) -> None:
    """Write the manifest or shard that corresponds to `source`. A row is written whole, or omitted and reported.

    Parameters
    ----------
    source
        The manifest or shard that `rows` were read from.
    rows
        All of its rows, each with its new audio.
    output_url
        Where the result will go. It is only read here.
    open_output
        Creates each of ``source.output_names`` at a temporary location.
    on_omitted
        Called with each row that is omitted, and the reason.
    has_failures
        Whether any input of the run has failed.
    allows_loss
        Whether failures may cost the existing output some of its rows. They may never cost it all.

    Raises
    ------
    OverwriteError
        If the result must not replace the existing output. The caller then discards it.
    """
    output_directory = paths.get_parent(output_url)
    keys = Counter[Hashable]() if paths.exists(output_url) else None

    def update_rows() -> Iterator[Any]:
        nonlocal has_failures
        for row, results in rows:
            new_audio = [audio for audio in results if audio]
            try:
                if len(new_audio) < len(row.files):
                    file = row.files[results.index(None)]
                    raise RowError(file.error_message or f"is omitted, since {file.label} has no new audio")
                item = source.update_item(row.item, new_audio, output_directory)
            except RowError as error:
                has_failures = True
                on_omitted(row, str(error))
                continue
            if keys is not None and new_audio:
                keys[source.get_row_key(row, [audio.url for audio in new_audio])] += 1
            yield item

    source.write_items(update_rows(), open_output)
    if keys is not None and has_failures and not (allows_loss and keys):
        _check_no_loss(source, output_url, keys)


@contextmanager
def open_temporary_files(get_path: Callable[[str], str]) -> Iterator[OpenOutput]:
    """Yield an `OpenOutput` that creates each name at ``get_path(name)``. All files are closed when the block ends."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(open(get_path(name), "wb"))


@dataclass(frozen=True)
class ManifestWriter:
    """Writes the manifests of a corpus into an output directory.

    Attributes
    ----------
    manifests
        The source's manifests.
    output_directory
        The directory of the new audio.
    format_key
        Identifies the options that decide the new audio's rate and sample format. It is recorded with each manifest.
    overwrite
        Whether another corpus's manifest may be replaced, and failures may cost an existing manifest some rows.
    """

    manifests: Sequence[CorpusFile]
    output_directory: str
    format_key: str
    overwrite: bool = False

    def list_output_files(self) -> dict[CorpusFile, dict[str, OutputFile]]:
        """Return the files that each manifest gives, by name. A bare table of paths that lies in the output stays."""
        output_files = {}
        for manifest in self.manifests:
            directory = paths.get_parent(paths.join(self.output_directory, manifest.resolver.manifest_name))
            if not manifest.output_names:
                continue
            if not paths.is_same_path(manifest.url, paths.join(directory, manifest.name)):
                urls = {name: paths.join(directory, name) for name in manifest.output_names}
                output_files[manifest] = {name: self._get_output_file(manifest, url) for name, url in urls.items()}
            elif not isinstance(manifest, Table) or len(manifest.layout.header) != 1:
                raise HighbandError(f"{manifest.url}: would be replaced by the new manifest: name another directory")
        return output_files

    def check(self, suffix: str, plan_outputs: Callable[[], Mapping[str, str]]) -> None:
        """Raise, before any work, if the run could not write its manifests.

        Parameters
        ----------
        suffix
            The suffix of the new audio files.
        plan_outputs
            Returns the output's URL by the label of each recording. It is called only if `format_key` has changed.
        """
        for manifest, output_files in self.list_output_files().items():
            manifest.check_suffix(suffix)
            for output_file in output_files.values():
                output_file.check()
            url = output_files[manifest.name].url
            if not self.overwrite and read_format_key(url) not in (None, self.format_key):
                _check_rows_remain(manifest, url, plan_outputs())

    def write(
        self, new_audio: Mapping[str, NewAudio], failed: Container[str], dry_run: bool = False
    ) -> tuple[list[str], dict[str, str]]:
        """Write the manifests. All files of one manifest are complete before any replaces its predecessor.

        Parameters
        ----------
        new_audio
            The new audio by the label of each recording that has any.
        failed
            The labels of the recordings, shards and rows that have been reported already.
        dry_run
            Only find the errors.

        Returns
        -------
        urls : list of str
            The files that were written.
        errors : dict
            An error message by the label of each further row that was omitted, and of each manifest that was kept.
        """
        urls: list[str] = []
        errors: dict[str, str] = {}

        def on_omitted(row: Row, reason: str) -> None:
            missing = (file for file in row.files if file.label not in new_audio)
            if not any(file.label in failed or file.url in failed for file in missing):
                errors[row.label] = reason

        for manifest, output_files in self.list_output_files().items():
            url = output_files[manifest.name].url
            outdated = self._list_outdated_files(manifest, url)
            rows = ((row, [new_audio.get(file.label) for file in row.files]) for row in manifest.read_rows())
            # Once its audio has been converted to another rate, the existing manifest is false and cannot be kept.
            allows_loss = self.overwrite or read_format_key(url) not in (None, "", self.format_key)
            try:
                with ExitStack() as stack:
                    temporary_paths = {
                        name: os.devnull if dry_run else stack.enter_context(output_file.create())
                        for name, output_file in output_files.items()
                    }
                    with (
                        paths.translate_write_errors(url),
                        open_temporary_files(temporary_paths.__getitem__) as open_output,
                    ):
                        write_rows(
                            manifest,
                            rows,
                            url,
                            open_output,
                            on_omitted,
                            has_failures=bool(failed),
                            allows_loss=allows_loss,
                        )
            except OverwriteError as error:
                errors[url] = str(error).removeprefix(f"{url}: ")
                continue
            if not dry_run:
                urls += [output_file.url for output_file in output_files.values()]
                for output_file in outdated:
                    output_file.remove()
        return urls, errors

    def _get_output_file(self, manifest: CorpusFile, url: str) -> OutputFile:
        """Return the output at `url`. Not even `overwrite` replaces a manifest that the user wrote or edited."""
        location = outputs.compute_identifier(paths.resolve_links(manifest.url))
        output_file = OutputFile(url, COMMAND, location=location, cache_key=self.format_key)
        return replace(output_file, overwrite=self.overwrite) if output_file.is_unmodified() else output_file

    @staticmethod
    def _list_outdated_files(manifest: CorpusFile, url: str) -> list[OutputFile]:
        """Return the files that were written with the existing manifest at `url`, and that `manifest` no longer has."""
        with suppress(HighbandError):
            if (record := OutputFile(url).read_record()) and (existing := open_output_manifest(url)):
                names = set(existing.output_names) - set(manifest.output_names)
                files = [OutputFile(paths.join(paths.get_parent(url), name)) for name in names]
                return [file for file in files if (own := file.read_record()) and own.location == record.location]
        return []


def open_output_manifest(url: str) -> CorpusFile | None:
    """Return the manifest at `url` in an output, whose relative paths name the files beside it if those exist."""
    return formats.open_manifest(url, PathResolver(url, prefers_manifest_directory=True))


def read_format_key(url: str) -> str | None:
    """Return the key that the manifest at `url` was written with, or None if highband has written none there."""
    record = OutputFile(url).read_record()
    return record.cache_key if record and paths.exists(url) else None


def _check_no_loss(source: CorpusFile, output_url: str, keys: Counter[Hashable]) -> None:
    """Raise `OverwriteError` if the existing output has rows that are not among the `keys` of its replacement."""
    existing_keys = Counter[Hashable]()
    with suppress(HighbandError):  # what cannot be read cannot be lost
        is_shard = isinstance(source, CorpusShard)
        if existing := formats.open_shard(output_url) if is_shard else open_output_manifest(output_url):
            with closing(existing):
                rows = (row for row in existing.read_rows() if row.files and not row.files[0].error_message)
                existing_keys.update(existing.get_row_key(row, [file.url for file in row.files]) for row in rows)
    if lost_count := (existing_keys - keys).total():
        remedy = "fix the failures, or use --overwrite" if keys else "fix the failures"
        raise OverwriteError(
            f"{output_url}: is kept as it is, since it would lose {lost_count:,} of its rows: {remedy}"
        )


def _check_rows_remain(manifest: CorpusFile, output_url: str, planned: Mapping[str, str]) -> None:
    """Raise `OverwriteError` if the rows that are known to fail would cost the existing output some of its own."""
    keys = Counter[Hashable]()
    has_failures = False
    for row in manifest.read_rows():
        has_failures = has_failures or not all(paths.exists(file.url) for file in row.files)
        if row.files and not row.files[0].error_message:
            keys[manifest.get_row_key(row, [planned.get(f.label) or planned.get(f.url, "") for f in row.files])] += 1
    if has_failures:
        _check_no_loss(manifest, output_url, keys)
