"""Converting audio files to audio files. It imports no Dask, since a single file needs no cluster."""

import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

import msgspec
import soundfile

from highband.pipeline.errors import HighbandError
from highband.pipeline.typing import Array
from highband.storage import outputs, paths
from highband.storage.audio import decoding, tags
from highband.storage.audio.encoding import BitDepth
from highband.storage.audio.recording import DecodeError, Recording, TruncatedAudioError
from highband.storage.audio.suffixes import get_suffix
from highband.storage.checksums import compute_checksum
from highband.storage.corpora.files import AudioSource, NewAudio
from highband.storage.corpora.reading import select_signal
from highband.storage.outputs import OutputStatus, Provenance, locks, provenance_tags
from highband.workflows.commands.extend import extension
from highband.workflows.commands.extend.extension import ExtendRequest, WriteExtended
from highband.workflows.commands.extend.report import FileRecord, FileStatus, PreviousRecord, RecordingMeasurements

METADATA_BYTES = 280  # reserved in a provenance tag for an `OutputMetadata` without its channels
METADATA_BYTES_PER_CHANNEL = 56
MAX_METADATA_CHANNELS = 24  # libsndfile reads no tag longer than 2 kB
BITS_BY_SUBTYPE: dict[str, BitDepth] = {"PCM_16": 16, "PCM_24": 24}

type OnProgress = Callable[[float], object]  # receives the fraction of a file that each block adds


class WorkItem(NamedTuple):
    """A recording or a shard, its output, an earlier run's record of that, and its transcripts with their outputs."""

    file: AudioSource
    output_url: str
    previous: PreviousRecord | None = None
    transcripts: Sequence[tuple[str, str]] = ()

    def make_failure(self, error_message: str) -> FileRecord:
        """Return the record of this item's failure."""
        return FileRecord(self.file.label, self.output_url, "failed", error_message=error_message)

    @contextmanager
    def record_failure(self, records: list[FileRecord]) -> Iterator[None]:
        """Append an error of this item's input or output to `records`, instead of raising it."""
        try:
            with paths.translate_write_errors(self.output_url):
                yield
        except DecodeError as error:
            records.append(self.make_failure(error.reason))
        except HighbandError as error:
            records.append(self.make_failure(str(error)))


class OutputMetadata(msgspec.Struct):
    """The content of an output's provenance tag."""

    provenance: Provenance = msgspec.field(name="origin")
    measurements: RecordingMeasurements = msgspec.field(name="measures")

    def encode(self) -> bytes:
        """Return the metadata as JSON that fits in the bytes reserved for it."""
        measurements = self.measurements
        if len(measurements.by_channel) > MAX_METADATA_CHANNELS:
            measurements = msgspec.structs.replace(measurements, by_channel=(), wideband_channels=())
        return msgspec.json.encode(OutputMetadata(self.provenance, measurements))


class Conversion(NamedTuple):
    """An item whose input is open. `input_state` is from before it was opened, and `urls` are the files to write."""

    request: ExtendRequest
    item: WorkItem
    input_state: object
    provenance: Provenance
    recording: Recording
    file_tags: tags.Tags
    urls: list[str]
    start_time: float

    def check_outputs(self) -> FileRecord | None:
        """Return the record of an item that needs no writing, or None. Raise if an output may not be written."""
        found = [self._check_output(url) for url in self.urls]
        if found[0] and all(found):
            # An output that is newer than the run's lock was written by a task that then died, and is being retried.
            lock_url = self.request.work_directory and locks.get_lock_url(self.request.work_directory)
            is_new = lock_url and paths.get_change_time(self.urls[0]) > paths.get_change_time(lock_url)
            return self._make_record(found[0].get_status() if is_new else "up to date", found[0])
        if self.request.dry_run:
            measurements = extension.measure_recording(self.request, self.recording)
            return self._make_record(measurements.get_status(dry_run=True), measurements)
        return None

    def write_outputs(self, write_extended: WriteExtended) -> FileRecord:
        """Write and tag the outputs, which appear only when they are complete, and return the record."""
        channel_count = min(self.recording.channels, MAX_METADATA_CHANNELS)
        reserved_bytes = METADATA_BYTES + METADATA_BYTES_PER_CHANNEL * channel_count
        file_tags = provenance_tags.add_blank_tag(self.file_tags, reserved_bytes)
        with ExitStack() as stack:
            temporaries = [
                stack.enter_context(paths.write_atomically(url, self.request.work_directory)) for url in self.urls
            ]
            measurements = extension.encode_outputs(
                self.request, self.recording, write_extended, file_tags, temporaries
            )
            for path in temporaries:
                provenance_tags.write_tag(path, OutputMetadata(self.provenance, measurements).encode())
        return self._make_record(measurements.get_status(), measurements)

    def _check_output(self, url: str) -> RecordingMeasurements | None:
        """Return the measurements of the output at `url` if it is current, or None if it may be written."""
        status, metadata = OutputStatus.MISSING, None
        if outputs.is_occupied(url, self.item.file.url):
            with paths.open_binary(url) as file:
                tag = provenance_tags.read_tag(file)
            metadata = _decode_metadata(tag.metadata) if tag else None
            recorded = metadata.provenance if metadata else None
            status = OutputStatus.from_provenance(self.provenance, recorded, bool(tag and tag.is_intact))
            status = OutputStatus.STALE if status is OutputStatus.MODIFIED and _is_truncated(url) else status
        outputs.check_output(url, status, self.request.overwrite)
        return metadata.measurements if metadata and status is OutputStatus.CURRENT else None

    def _make_record(self, status: FileStatus, measurements: RecordingMeasurements) -> FileRecord:
        state = compute_state(self.request, self.item.file, self.input_state, self.urls)
        record = _make_record(self.request, self.item, status, measurements, self.urls, state)
        record.elapsed_seconds = round(time.perf_counter() - self.start_time, 4)
        return record


def convert_files(
    request: ExtendRequest, items: Sequence[WorkItem], on_progress: OnProgress | None = None
) -> list[FileRecord]:
    """Extend those of `items` that are not up to date, and return a record for each, in any order."""
    records: list[FileRecord] = []
    buffered: list[Conversion] = []
    buffered_samples: list[Array] = []
    for item in items:
        if record := _reuse_previous_record(request, item):
            records.append(record)
            continue
        with item.record_failure(records), _open_conversion(request, item, on_progress) as conversion:
            if record := conversion.check_outputs():
                records.append(record)
            elif len(items) > 1 and extension.is_batchable(request, conversion.recording):
                buffered_samples.append(conversion.recording.read_all())
                buffered.append(conversion)
            else:
                write_extended: WriteExtended = partial(extension.extend_stream, request, conversion.recording)
                records.append(conversion.write_outputs(write_extended))
    for index, write_extended in extension.extend_batches(request, buffered_samples):
        with buffered[index].item.record_failure(records):
            records.append(buffered[index].write_outputs(write_extended))
    return records


def compute_provenance(file: AudioSource, content: IO[bytes], cache_key: str) -> Provenance:
    """Return the provenance of an output of `file`, which is open as `content`."""
    with decoding.translate_errors(file.label):
        checksum = compute_checksum(paths.read_blocks(content))
    return Provenance(compute_location(file), _compute_signal_identifier(checksum, file), cache_key)


def compute_state(request: ExtendRequest, file: AudioSource, input_state: object, urls: Sequence[str]) -> str:
    """Return a key that is unchanged as long as the settings, the input and the outputs at `urls` are."""
    output_states = list(map(outputs.get_file_state, urls))
    return outputs.compute_cache_key(
        "extension", request.cache_key, request.format, file.label, input_state, output_states
    )


def compute_location(file: AudioSource) -> str:
    """Return the identifier that an output records of where its input `file` lies."""
    return _compute_signal_identifier(paths.resolve_links(file.url), file)


def inspect_output(url: str, file: AudioSource | None = None) -> NewAudio | None:
    """Describe the output at `url` from its header, or return None unless highband made it, from `file` if given."""
    with suppress(OSError, HighbandError, soundfile.SoundFileError), decoding.open_file(url) as content:
        tag = provenance_tags.TAG_PATTERN.search(content.read(provenance_tags.HEADER_BYTES))
        metadata = _decode_metadata(tag["metadata"]) if tag else None
        if metadata and (file is None or metadata.provenance.location == compute_location(file)):
            content.seek(0)
            return read_new_audio(url, content, metadata.measurements)
    return None


def read_new_audio(url: str, content: IO[bytes], measurements: RecordingMeasurements) -> NewAudio:
    """Describe the output `url`, which is open as `content`, from its header and its input's `measurements`."""
    header = soundfile.info(content)
    bits = BITS_BY_SUBTYPE.get(header.subtype, "float")
    return NewAudio(
        url, get_suffix(url), header.samplerate, measurements.rate or header.samplerate, header.frames, bits
    )


def _compute_signal_identifier(text: str, file: AudioSource) -> str:
    """Return an identifier of `text` and of the signal that `file` selects. It is stored in outputs."""
    selection = (file.channel, file.max_rate) if file.max_rate else (file.channel,)
    return outputs.compute_identifier(text, *selection)


def _decode_metadata(content: bytes) -> OutputMetadata | None:
    with suppress(ValueError):
        return msgspec.json.decode(content, type=OutputMetadata)
    return None


def _is_truncated(url: str) -> bool:
    """Return whether the file at `url` has lost its end. One that an editor has shortened is complete."""
    try:
        with decoding.open_recording(url) as recording:
            for _ in recording.blocks:
                pass
    except DecodeError as error:
        return isinstance(error, TruncatedAudioError)
    return False


def _list_output_urls(request: ExtendRequest, output_url: str, channel_count: int) -> list[str]:
    """Return `output_url` or, if channels are split, ``call-1.wav``, ``call-2.wav`` and so on."""
    if not request.split_channels:
        return [output_url]
    stem, suffix = posixpath.splitext(output_url)
    return [f"{stem}-{number}{suffix}" for number in range(1, channel_count + 1)]


def _make_record(
    request: ExtendRequest,
    item: WorkItem,
    status: FileStatus,
    measurements: RecordingMeasurements,
    urls: list[str],
    state: str,
) -> FileRecord:
    split_urls = tuple(urls) if request.split_channels else ()
    audio = request.describe_output(item.output_url, measurements)
    return FileRecord(
        item.file.label, item.output_url, status, measurements, outputs=split_urls, state=state, new_audio=audio
    )


def _reuse_previous_record(request: ExtendRequest, item: WorkItem) -> FileRecord | None:
    """Return the record of `item` if the sizes and times of its files are as an earlier run left them."""
    if item.previous is None:
        return None
    urls = _list_output_urls(request, item.output_url, item.previous.channels or 0)
    if compute_state(request, item.file, outputs.get_file_state(item.file.url), urls) != item.previous.state:
        return None
    return _make_record(request, item, "up to date", item.previous.to_measurements(), urls, item.previous.state)


@contextmanager
def _open_conversion(request: ExtendRequest, item: WorkItem, on_progress: OnProgress | None) -> Iterator[Conversion]:
    start_time = time.perf_counter()
    file = item.file
    if file.error_message:
        raise DecodeError(file.label, file.error_message)
    input_state = outputs.get_file_state(file.url)
    with decoding.open_file(file.url) as content:
        provenance = compute_provenance(file, content, request.cache_key)
        file_tags = tags.read_tags(file.url, content)
        with decoding.decode_file(file.url, content, input_rate=request.input_rate) as whole:
            recording = select_signal(whole, file)
            if recording.rate != whole.rate:
                file_tags = tags.rescale_time_reference(file_tags, whole.rate, recording.rate)
            if on_progress:
                recording = recording._replace(blocks=_report_progress(recording, on_progress))
            urls = _list_output_urls(request, item.output_url, recording.channels)
            yield Conversion(request, item, input_state, provenance, recording, file_tags, urls, start_time)


def _report_progress(recording: Recording, on_progress: OnProgress) -> Iterator[Array]:
    length = 0
    for block in recording.blocks:
        length += len(block)
        yield block
        on_progress(len(block) / max(recording.sample_count, length))
