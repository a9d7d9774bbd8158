"""Converting a shard of audio files to a shard of the same format.

A shard has no provenance tag. Its provenance, and the result of each member, are in a sidecar.
"""

import io
import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import batched
from pathlib import Path

import msgspec
import soundfile

from highband.pipeline.errors import HighbandError
from highband.pipeline.typing import Array
from highband.storage import outputs, paths
from highband.storage.audio import decoding, encoding, tags
from highband.storage.audio.recording import DecodeError
from highband.storage.audio.suffixes import get_suffix
from highband.storage.checksums import compute_checksum
from highband.storage.corpora import formats, rewriting
from highband.storage.corpora.base import CorpusShard, Row
from highband.storage.corpora.files import AudioSource, Member, NewAudio
from highband.storage.outputs import OutputStatus, Provenance
from highband.workflows.commands.extend import extension
from highband.workflows.commands.extend.conversion import (
    WorkItem,
    compute_location,
    compute_provenance,
    compute_state,
    read_new_audio,
)
from highband.workflows.commands.extend.extension import ExtendRequest, WriteExtended
from highband.workflows.commands.extend.report import FileRecord, RecordingMeasurements


class MemberResult(msgspec.Struct, array_like=True):
    """A member's name, and its measurements or the reason for which it was omitted."""

    name: str
    measurements: RecordingMeasurements | None
    error_message: str = ""


type MemberResults = dict[tuple[str, int], MemberResult]  # by `_get_key`


class ShardRecord(msgspec.Struct):
    """The content of a shard's sidecar. `state` is as in a `FileRecord`.

    The sidecar is written before the shard, so after a kill the shard may still have the `replaced_checksum`.
    """

    provenance: Provenance = msgspec.field(name="origin")
    checksum: str
    state: str
    members: list[MemberResult]
    replaced_checksum: str = ""


class ShardOutput:
    """One of the files of a new shard, and its sidecar."""

    def __init__(self, input_url: str, url: str, record_directory: str) -> None:
        self.input_url = input_url
        self.url = url
        name = f".{paths.get_name(url)}.highband-origin"
        self._default_record_url = paths.join(paths.get_parent(url), name)
        self._record_url = paths.join(paths.get_parent(url), posixpath.join(record_directory, name))
        self._existing_checksum = ""
        self.record = self._read_record()

    def check(self, provenance: Provenance, overwrite: bool) -> OutputStatus:
        """Return the file's status. Raise if it is not current and may not be written."""
        status = OutputStatus.MISSING
        if outputs.is_occupied(self.url, self.input_url):
            checksum = compute_checksum(paths.read_blocks(self.url))
            recorded = self.record.provenance if self.record else None
            is_intact = self.record is not None and self.record.checksum == checksum
            status = OutputStatus.from_provenance(provenance, recorded, is_intact)
            if status is OutputStatus.MODIFIED and self.record and self.record.replaced_checksum == checksum:
                status = OutputStatus.STALE
            self._existing_checksum = checksum
        outputs.check_output(self.url, status, overwrite)
        return status

    def write_record(self, provenance: Provenance, path: str, members: list[MemberResult]) -> None:
        """Record the finished local file `path`, which is about to replace this output."""
        checksum = compute_checksum(paths.read_blocks(path))
        self.record = ShardRecord(provenance, checksum, "", members, self._existing_checksum)
        self.write_state("")
        if self._record_url != self._default_record_url:
            paths.remove_file(self._default_record_url)

    def write_state(self, state: str) -> None:
        """Write the sidecar with `state`."""
        assert self.record
        paths.write_bytes(self._record_url, msgspec.json.encode(msgspec.structs.replace(self.record, state=state)))

    def _read_record(self) -> ShardRecord | None:
        url = next(filter(paths.exists, dict.fromkeys([self._record_url, self._default_record_url])), None)
        if url is None:
            return None
        with suppress(ValueError, DecodeError), decoding.open_file(url) as file:
            return msgspec.json.decode(file.read(), type=ShardRecord)
        raise outputs.OverwriteError(f"{url}: is not highband's record of a shard: move it")


def convert_shard(request: ExtendRequest, item: WorkItem) -> list[FileRecord]:
    """Extend a shard unless it is up to date, and return a record for each member, or one of the shard's failure."""
    records: list[FileRecord] = []
    with item.record_failure(records), closing(formats.open_shard(item.file.url)) as shard:
        if item.file.error_message:
            raise DecodeError(item.file.label, item.file.error_message)
        results: MemberResults = {}
        try:
            current = _write_shard(request, item, shard, results)
        except outputs.OverwriteError:  # the failures that would have cost the existing shard some rows
            records += [_make_record(request, item, one, False) for one in results.values() if one.error_message]
            raise
        records += [_make_record(request, item, one, current is not None) for one in current or results.values()]
    return records


def inspect_members(item: WorkItem) -> dict[str, NewAudio]:
    """Describe the members of the output that an earlier run made from the shard of `item`, by their inputs' labels."""
    audio_by_label = {}
    with suppress(HighbandError, soundfile.SoundFileError), closing(formats.open_shard(item.output_url)) as shard:
        record = ShardOutput(item.file.url, item.output_url, shard.record_directory).record
        if record and record.provenance.location == compute_location(item.file):
            results = {posixpath.splitext(result.name)[0]: result for result in record.members}
            for file in shard.read_utterances():
                result = results.get(posixpath.splitext(file.name)[0])
                if result and result.measurements:
                    audio = read_new_audio(file.name, io.BytesIO(shard.read_member(file)), result.measurements)
                    label = item.file._replace(member=Member(result.name)).label
                    audio_by_label[label] = audio._replace(url=item.output_url)
    return audio_by_label


def _make_record(request: ExtendRequest, item: WorkItem, result: MemberResult, is_current: bool) -> FileRecord:
    member = item._replace(file=item.file._replace(member=Member(result.name)))
    if result.measurements is None:
        return member.make_failure(result.error_message)
    status = "up to date" if is_current else result.measurements.get_status(request.dry_run)
    audio = _make_member_request(request, result.name).describe_output(item.output_url, result.measurements)
    return FileRecord(member.file.label, item.output_url, status, result.measurements, new_audio=audio)


def _write_shard(
    request: ExtendRequest, item: WorkItem, shard: CorpusShard, results: MemberResults
) -> list[MemberResult] | None:
    """Return the recorded results of a shard that is up to date. Otherwise convert it, and fill in `results`."""
    main_name, *other_names = shard.output_names
    files = {main_name: ShardOutput(shard.url, item.output_url, shard.record_directory)}
    for name in other_names:
        output_url = paths.join(paths.get_parent(item.output_url), name)
        files[name] = ShardOutput(shard.get_sibling_url(name), output_url, shard.record_directory)
    main = files[main_name]
    input_states = [outputs.get_file_state(file.input_url) for file in files.values()]
    get_state = partial(compute_state, request, item.file, input_states, [file.url for file in files.values()])
    if main.record and main.record.state == get_state():
        return main.record.members

    provenances = _compute_provenances(request, files)
    statuses = {file.check(provenances[name], request.overwrite) for name, file in files.items()}
    if main.record and statuses == {OutputStatus.CURRENT}:
        return main.record.members

    def on_omitted(row: Row, reason: str) -> None:
        members = [file.member for file in row.files if file.member]
        for member in members or [Member(row.label.removeprefix(f"{shard.url}, "))]:
            if not (result := results.get(_get_key(member))) or not result.error_message:
                results[_get_key(member)] = MemberResult(
                    _escape_surrogates(member.name), None, _escape_surrogates(reason)
                )

    shard.get_output_rate = request.get_output_rate
    with ExitStack() as stack:
        temporary_paths = {
            name: stack.enter_context(paths.write_atomically(file.url, request.work_directory))
            for name, file in files.items()
            if not request.dry_run
        }
        open_files = rewriting.open_temporary_files(lambda name: temporary_paths.get(name, os.devnull))
        with paths.translate_write_errors(item.output_url), open_files as open_output:
            rows = _convert_rows(request, shard, item.output_url, results)
            rewriting.write_rows(shard, rows, item.output_url, open_output, on_omitted, allows_loss=request.overwrite)
        for name, path in temporary_paths.items():
            files[name].write_record(provenances[name], path, list(results.values()) if name == main_name else [])
    if not request.dry_run:
        main.write_state(get_state())
    return None


def _compute_provenances(request: ExtendRequest, files: dict[str, ShardOutput]) -> dict[str, Provenance]:
    """Return the provenance of each of a shard's `files`. Each depends on all inputs: a row spans them."""
    provenances = {}
    for name, file in files.items():
        with decoding.open_file(file.input_url) as content:
            provenances[name] = compute_provenance(AudioSource(name, file.input_url), content, "")
    contents = [provenance.content for provenance in provenances.values()]
    cache_key = outputs.compute_cache_key("extension", request.cache_key, request.format, contents)
    return {name: msgspec.structs.replace(one, cache_key=cache_key) for name, one in provenances.items()}


def _convert_rows(
    request: ExtendRequest, shard: CorpusShard, output_url: str, results: MemberResults
) -> Iterator[rewriting.ConvertedRow]:
    """Yield each row of `shard` with its new audio, and add the result of each member to `results`."""
    for rows in batched(shard.read_rows(), extension.READ_AHEAD_COUNT, strict=False):
        members = (file.member for row in rows for file in row.files if file.member)
        conversions = {_get_key(member): _MemberConversion(request, member, output_url) for member in members}
        buffered = [conversion for conversion in conversions.values() if conversion.convert_or_buffer()]
        for index, write_extended in extension.extend_batches(request, [one.samples for one in buffered]):
            buffered[index].encode(write_extended)
        results.update((key, conversion.result) for key, conversion in conversions.items())
        for row in rows:
            yield row, [conversions[_get_key(file.member)].new_audio if file.member else None for file in row.files]


def _make_member_request(request: ExtendRequest, name: str) -> ExtendRequest:
    """Return `request` for the member `name`, which keeps its format if that can be written and none was chosen."""
    own_format = None if request.bits == "float" else encoding.FORMATS_BY_SUFFIX.get(get_suffix(name))
    return msgspec.structs.replace(request, format=request.format or own_format or "wav")


def _get_key(member: Member) -> tuple[str, int]:
    """Return what identifies `member` in its shard, where names may repeat."""
    return member.name, member.position


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class _MemberConversion:
    """The conversion of one member. `new_audio` is None until it has succeeded."""

    samples: Array

    def __init__(self, request: ExtendRequest, member: Member, output_url: str) -> None:
        self._request = _make_member_request(request, member.name)
        self._name = member.name
        self._content = member.content or b""
        self._output_url = output_url
        self.result = MemberResult(_escape_surrogates(member.name), None)
        self.new_audio: NewAudio | None = None

    def convert_or_buffer(self) -> bool:
        """Convert the member or, if it can be batched, only read its `samples`. Return whether it was buffered."""
        request = self._request
        try:
            with decoding.open_recording(self._name, self._content, input_rate=request.input_rate) as recording:
                self._recording = recording
                if request.dry_run:
                    self._set_result(extension.measure_recording(request, recording), b"")
                elif extension.is_batchable(request, recording):
                    encoding.validate_format(request.get_output_format(recording))
                    self.samples = recording.read_all()
                    return True
                else:
                    self.encode(partial(extension.extend_stream, request, recording))
        except DecodeError as error:
            self.result.error_message = _escape_surrogates(error.reason)
        except encoding.EncodeError as error:
            self.result.error_message = str(error)
        return False

    def encode(self, write_extended: WriteExtended) -> None:
        """Encode the member's new file."""
        file_tags = tags.read_tags(self._name, io.BytesIO(self._content))
        with tempfile.NamedTemporaryFile() as file, paths.translate_write_errors(file.name):
            measurements = extension.encode_outputs(
                self._request, self._recording, write_extended, file_tags, [file.name]
            )
            self._set_result(measurements, Path(file.name).read_bytes())

    def _set_result(self, measurements: RecordingMeasurements, content: bytes) -> None:
        self.result.measurements = measurements
        self.new_audio = self._request.describe_output(self._output_url, measurements)._replace(content=content)
