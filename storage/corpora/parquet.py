"""A Parquet file: a shard with columns of audio files, or a manifest with columns of paths.

An audio value is a file's bytes or, as Hugging Face's `datasets` writes it, a struct of ``bytes`` and ``path``. It may
be nested in lists and structs. Only the columns that may change are converted to Python values.
"""

import json
import posixpath
import re
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import accumulate, groupby
from typing import IO, Any, NamedTuple

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.audio import decoding
from highband.storage.audio.recording import AudioAccessError, DecodeError
from highband.storage.corpora import fields, text
from highband.storage.corpora.base import CorpusShard, OpenOutput, Row
from highband.storage.corpora.files import AudioSource, Member, NewAudio, RowError
from highband.storage.corpora.nemo import JsonManifest
from highband.storage.corpora.resolver import is_audio_path

BATCH_ROW_COUNT = 64  # read, converted and written at once
MANIFEST_BATCH_ROW_COUNT = 10_000
SNIFFED_VALUE_COUNT = 8  # of a column, among which one must be audio
BUFFER_BYTES = 1 << 20
HUGGING_FACE_KEY = b"huggingface"  # the metadata in which `datasets` keeps each column's type and rate
AUDIO_NAMES = ("audio", "speech", *fields.PATH_NAMES)
AUDIO_SIGNATURE = re.compile(
    rb"(RIFF|RF64)....WAVE|riff|fLaC|OggS|ID3|\xff[\xe2\xe3\xf0-\xfd]|NIST_1A|\.snd|FORM....AIF|caff|#!AMR|wvpk"
    rb"|....ftyp(?!avi|hei|mif)|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75",
    re.DOTALL,
)

type FieldPath = tuple[str, ...]  # a column's name, and the names of the struct fields below it; lists add nothing


class ParquetRow(NamedTuple):
    """A row's position in the file and in its `batch`, and the `values` of the columns that may change."""

    row_index: int
    batch: pa.RecordBatch
    batch_index: int
    values: dict[str, Any]


class ColumnCursor(NamedTuple):
    """The `value` of the row that was read last, and the `later_values` of its row group."""

    group_index: int
    row_index: int
    value: Any
    later_values: Iterator[Any]


class ParquetShard(CorpusShard):
    """A shard whose items are `ParquetRow`s. A row whose audio is null refers to no recording."""

    _cursor: ColumnCursor | None = None

    def read_items(self) -> Iterator[tuple[str, ParquetRow]]:
        """Yield each row."""
        audio_columns = {path[0] for path in self._audio_paths}
        return _read_rows(self.url, self._table, BATCH_ROW_COUNT, audio_columns)

    def find_recordings(self, item: ParquetRow) -> Sequence[AudioSource]:
        """Return each audio value of the row."""
        files = []
        for path in self._audio_paths:
            for index, value in enumerate(_list_audio_values(item.values, path)):
                stem = "_".join([str(item.row_index), *path]) if len(self._audio_paths) > 1 else str(item.row_index)
                name = _make_member_name(f"{stem}_{index}" if index else stem, value)
                files.append(AudioSource(name, self.url, member=Member(name, item.row_index, self._read_value(value))))
        return files

    def read_utterances(self) -> Iterator[AudioSource]:
        """Yield each row's main audio with its speaker. No audio is read."""
        path = self._audio_paths[0]
        with _translate_errors(self.url):
            row_count = self._table.metadata.num_rows
            labels = self._table.read([*fields.SPEAKER_NAMES, f"{path[0]}.path"]).to_pylist() or [{}] * row_count
            size = self.file.seek(0, 2) // max(row_count, 1)
        for index, label in enumerate(labels):
            name = _make_member_name(str(index), label.get(path[0]))
            yield AudioSource(name, self.url, size, speaker=fields.get_speaker(label), member=Member(name, index))

    def read_member(self, file: AudioSource) -> bytes:
        """Return the content of a row's main audio. Only a few rows are in memory at a time."""
        assert file.member
        path = self._audio_paths[0]
        row_index = file.member.position
        group_index = bisect_right(self._group_starts, row_index) - 1
        cursor, self._cursor = self._cursor, None  # an error leaves its iterator exhausted
        if not cursor or cursor.group_index != group_index or cursor.row_index > row_index:
            values = self._read_column(path[0], [group_index])
            cursor = ColumnCursor(group_index, self._group_starts[group_index] - 1, None, values)
        value = cursor.value
        for _ in range(row_index - cursor.row_index):
            value = next(cursor.later_values)
        self._cursor = cursor._replace(row_index=row_index, value=value)
        return next(map(self._read_value, _list_audio_values(value, path[1:])), b"")

    def update_item(self, item: ParquetRow, new_audio: Sequence[NewAudio], output_directory: str) -> ParquetRow:
        """Return the row with its new audio, and the paths, rates and sample counts that describe it."""
        remaining = iter(new_audio)
        audio_by_field: dict[str, NewAudio] = {}
        new_paths: dict[str, str] = {}

        def replace_audio(value: Any) -> Any:
            audio = next(remaining)
            audio_by_field[".".join(path) + " " * len(audio_by_field)] = audio  # spaces make a list's keys unique
            if not isinstance(value, dict):
                return audio.content
            if not (old_path := value.get("path")):
                return value | {"bytes": audio.content}
            is_relative = paths.is_local(old_path) and not old_path.startswith("/") and value["bytes"] is not None
            new_paths[old_path] = audio.replace_suffix(old_path if is_relative else paths.get_name(old_path))
            return value | {"bytes": audio.content, "path": new_paths[old_path]}

        values = item.values
        for path in self._audio_paths:
            values = _map_audio_values(values, path, replace_audio)
        renamed = {key: new_paths[value] for key, value in fields.iter_strings(values) if value in new_paths}
        return item._replace(values=fields.replace_strings(fields.update_fields(values, audio_by_field), renamed))

    def write_items(self, items: Iterable[ParquetRow], open_output: OpenOutput) -> None:
        """Write the rows with the same schema, in which each rate that `datasets` resamples to is the output's."""
        schema = self._table.schema_arrow
        metadata = _parse_hugging_face_metadata(schema)
        for _, feature in _iter_features(metadata.get("info", {}).get("features")):
            if feature["_type"] == "Audio" and feature.get("sampling_rate"):
                feature["sampling_rate"] = self.get_output_rate(feature["sampling_rate"])
                schema = schema.with_metadata(schema.metadata | {HUGGING_FACE_KEY: json.dumps(metadata).encode()})
        _write_rows(self.url, items, schema, open_output(self.name))

    def get_row_key(self, row: Row, urls: Iterable[str]) -> Hashable:
        """Return the stems of the row's file names. Rows that have none are only counted."""
        values = _list_audio_values(row.item.values, self._audio_paths[0])
        return tuple(posixpath.splitext(_make_member_name("", value))[0] for value in values)

    @cached_property
    def _table(self) -> pq.ParquetFile:
        return _open_table(self.url, self.file)

    @cached_property
    def _group_starts(self) -> list[int]:
        groups = map(self._table.metadata.row_group, range(self._table.num_row_groups))
        return list(accumulate((group.num_rows for group in groups), initial=0))

    @cached_property
    def _audio_paths(self) -> list[FieldPath]:
        """The fields that hold audio, the main one first: by their `datasets` type, or else by their content."""
        schema = self._table.schema_arrow
        features = _parse_hugging_face_metadata(schema).get("info", {}).get("features")
        types = {path: feature["_type"] for path, feature in _iter_features(features) if feature["_type"] != "Value"}
        candidates = [path for field in schema for path in _find_binary_fields(field.type, (field.name,))]
        found = [path for path in candidates if (types[path] == "Audio" if path in types else self._is_audio(path))]
        if not found:
            raise DecodeError(self.url, "has no column of audio files: give one of bytes, or of structs with `bytes`")
        main_column = fields.find_first(AUDIO_NAMES, [path[0] for path in found])
        return sorted(found, key=lambda path: path[0] != main_column)

    def _is_audio(self, path: FieldPath) -> bool:
        """Return whether the first values of the field at `path` are audio files. If in doubt, its name decides."""
        values = (value for cell in self._read_column(path[0]) for value in _list_audio_values(cell, path[1:]))
        for _, value in zip(range(SNIFFED_VALUE_COUNT), values, strict=False):
            content = self._read_value(value)
            if AUDIO_SIGNATURE.match(content) or (isinstance(value, dict) and is_audio_path(value.get("path") or "")):
                return not decoding.has_video_stream(content)
        return path[-1] in ("audio", "speech", "wav")

    def _read_column(self, name: str, row_groups: list[int] | None = None) -> Iterator[Any]:
        with _translate_errors(self.url):
            for batch in self._table.iter_batches(BATCH_ROW_COUNT, row_groups, [name], use_threads=False):
                yield from batch[name].to_pylist()

    def _read_value(self, value: bytes | dict[str, Any]) -> bytes:
        """Return the bytes that an audio `value` holds or points to. A missing file is empty, so it fails to decode."""
        if not isinstance(value, dict):
            return value
        if value["bytes"] is None:
            with suppress(RowError, OSError):
                return paths.read_bytes(self.resolver.resolve(value.get("path")).url)
        return value["bytes"] or b""


class ParquetManifest(JsonManifest):
    """A table of paths, such as an audiofolder's ``metadata.parquet``, whose items are `ParquetRow`s."""

    @staticmethod
    def is_manifest(url: str) -> bool:
        """Return whether the Parquet file `url` has no binary column, and paths of audio in its first rows."""
        with suppress(DecodeError), decoding.open_file(url) as file:
            table = _open_table(url, file)
            if not any(any(_find_binary_fields(field.type, (field.name,))) for field in table.schema_arrow):
                rows = zip(range(BATCH_ROW_COUNT), _read_rows(url, table, BATCH_ROW_COUNT), strict=False)
                strings = (value for _, (_, row) in rows for _, value in fields.iter_strings(row.values))
                has_samples = any("array" in name for field in table.schema_arrow for name in _list_names(field))
                return not has_samples and any(map(is_audio_path, strings))
        return False

    def read_items(self) -> Iterator[tuple[str, ParquetRow]]:
        """Yield each row."""
        with decoding.open_file(self.url) as file:
            always = {"offset", "duration", *fields.SPEAKER_NAMES}
            yield from _read_rows(self.url, _open_table(self.url, file), MANIFEST_BATCH_ROW_COUNT, always)

    def find_recordings(self, item: Any) -> Sequence[AudioSource]:
        """Return the file of each string that refers to audio."""
        return super().find_recordings(item.values)

    def find_utterances(self, item: Any) -> Sequence[AudioSource]:
        """Return the segment of the main recording."""
        return super().find_utterances(item.values)

    def update_item(self, item: Any, new_audio: Sequence[NewAudio], output_directory: str) -> Any:
        """Return the row with new paths, rates and sample counts."""
        return item._replace(values=super().update_item(item.values, new_audio, output_directory))

    def write_items(self, items: Iterable[Any], open_output: OpenOutput) -> None:
        """Write the rows with the same schema."""
        with decoding.open_file(self.url) as file:
            schema = _open_table(self.url, file).schema_arrow
        _write_rows(self.url, items, schema, open_output(self.name))


def _open_table(url: str, file: IO[bytes]) -> pq.ParquetFile:
    with _translate_errors(url):
        return pq.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)


def _read_rows(
    url: str, table: pq.ParquetFile, batch_size: int, required_columns: set[str] | None = None
) -> Iterator[tuple[str, ParquetRow]]:
    """Yield each row of `table` with the values of the `required_columns`, and of those that may describe audio."""
    with _translate_errors(url):
        names = [
            field.name
            for field in table.schema_arrow
            if field.name in (required_columns or ()) or _is_rewritable(field)
        ]
        row_index = 0
        for batch in table.iter_batches(batch_size, use_threads=False):
            for batch_index, values in enumerate(batch.select(names).to_pylist()):
                yield f"{url}, row {row_index}", ParquetRow(row_index, batch, batch_index, values)
                row_index += 1


def _write_rows(url: str, rows: Iterable[ParquetRow], schema: pa.Schema, file: IO[bytes]) -> None:
    """Write `rows` to `file`. A column in which nothing has changed is copied without conversion."""
    with pq.ParquetWriter(file, schema) as writer:
        for _, group in groupby(rows, lambda row: row.row_index - row.batch_index):
            batch_rows = list(group)
            batch = batch_rows[0].batch
            if len(batch_rows) < batch.num_rows:
                batch = pa.concat_batches([batch.slice(row.batch_index, 1) for row in batch_rows])
            for name in batch_rows[0].values:
                values = [row.values[name] for row in batch_rows]
                if values != batch[name].to_pylist():
                    field = schema.field(name)
                    try:
                        batch = batch.set_column(schema.get_field_index(name), field, pa.array(values, field.type))
                    except (pa.ArrowInvalid, OverflowError) as error:
                        message = f"{url}: its column `{name}`, of {field.type}, is too narrow for the new audio"
                        raise HighbandError(message) from error
            writer.write_batch(batch)


def _is_rewritable(field: pa.Field) -> bool:
    """Return whether `field` holds a string, which may be a path, or a number that may depend on the rate."""
    if pa.types.is_temporal(field.type):
        return False
    children = [field.type.field(index) for index in range(field.type.num_fields)]
    return "string" in str(field.type) or bool(fields.classify_field(field.name)) or any(map(_is_rewritable, children))


def _list_names(field: pa.Field) -> list[str]:
    return field.type.names if pa.types.is_struct(field.type) else []


def _find_binary_fields(data_type: pa.DataType, path: FieldPath) -> Iterator[FieldPath]:
    """Yield the path of each field at or below `path` whose type can hold files."""
    if pa.types.is_struct(data_type):
        if "bytes" in data_type.names and "binary" in str(data_type.field("bytes").type):
            yield path
        else:
            for field in data_type:
                yield from _find_binary_fields(field.type, (*path, field.name))
    elif pa.types.is_nested(data_type):
        if not pa.types.is_map(data_type):
            yield from _find_binary_fields(data_type.value_type, path)
    elif str(data_type) in ("binary", "large_binary", "binary_view"):
        yield path


def _map_audio_values(value: Any, path: FieldPath, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` in which each audio value at `path` that is not null is replaced by `convert`."""
    if isinstance(value, list):
        return [_map_audio_values(child, path, convert) for child in value]
    if value is None:
        return None
    if path:
        return value | {path[0]: _map_audio_values(value[path[0]], path[1:], convert)}
    is_null = isinstance(value, dict) and value["bytes"] is None and not value.get("path")
    return value if is_null else convert(value)


def _list_audio_values(value: Any, path: FieldPath) -> list[Any]:
    found: list[Any] = []
    _map_audio_values(value, path, found.append)
    return found


def _make_member_name(prefix: str, value: object) -> str:
    """Return a name for an audio `value` that ends as its path does, since the suffix may identify its coding."""
    path = value.get("path") if isinstance(value, dict) else None
    return f"{prefix}_{posixpath.basename(path)}" if path else f"{prefix}.wav"


def _parse_hugging_face_metadata(schema: pa.Schema) -> dict[str, Any]:
    metadata = text.parse_json((schema.metadata or {}).get(HUGGING_FACE_KEY, b""))
    return metadata if isinstance(metadata, dict) and isinstance(metadata.get("info"), dict) else {}


def _iter_features(feature: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, dict[str, Any]]]:
    """Yield each leaf of a `datasets` `feature`, which may be a list or a dict of others, with its path."""
    match feature:
        case [child] | {"_type": str(), "feature": child}:
            yield from _iter_features(child, path)
        case {"_type": str()}:
            yield path, feature
        case dict():
            for name, child in feature.items():
                yield from _iter_features(child, (*path, name))


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    """Raise `DecodeError` for any failure to read `url`. pyarrow reports corruption as an `OSError` without errno."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise AudioAccessError(url, f"cannot be read: {error.strerror}") from error
        reason = str(error).partition("\n")[0]
        raise DecodeError(url, f"is truncated or corrupt, or is not a Parquet file: {reason}") from error
