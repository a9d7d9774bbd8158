"""Extending a corpus: distributing its files among the workers, writing the log, and writing its manifests."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import batched, chain, islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from highband.pipeline.errors import HighbandError
from highband.storage import outputs, paths
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora import discovery, rewriting
from highband.storage.corpora.directories import CopiedFile, Corpus
from highband.storage.corpora.files import COMMAND, LOG_NAME, AudioSource, NewAudio
from highband.storage.corpora.formats import is_shard
from highband.storage.corpora.shared_audio import SharedAudioGuard
from highband.storage.corpora.transcripts import copy_transcript
from highband.storage.datasets import models
from highband.storage.outputs import OutputFile, locks
from highband.workflows.cluster.isolation import run_in_subprocess, start_subprocess, stop_subprocess
from highband.workflows.commands.extend import conversion, extension, planning, report
from highband.workflows.commands.extend.conversion import WorkItem
from highband.workflows.commands.extend.extension import ExtendRequest
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.extend.planning import CorpusPart
from highband.workflows.commands.extend.report import ExtensionReport, FileRecord, PreviousRecord
from highband.workflows.execution import Job
lazy from highband.workflows.commands.extend import shards

WORK_DIRECTORY = ".highband-work"
MAX_COST_WITHOUT_CLUSTER = 4_000_000  # less work than this is done before a cluster could start
ACCESS_CANDIDATE_COUNT = 100  # inputs, of which the first that exists shows whether the workers can access the corpus
UNUSED_REASON = "is not audio, and is not carried over"


class WorkBatch(NamedTuple):
    """One task's items, and their cost."""

    items: list[WorkItem]
    cost: int


async def extend_corpus(job: Job, options: ExtendOptions) -> dict[str, Any]:
    """Extend the corpus ``options.input`` into the directory ``options.output``, and return the result of `extend`."""
    if job.connection.is_default:  # a small corpus needs only a subprocess, which can start while it is listed
        start_subprocess(_load_model, models.get_reference(options.model))
    try:
        return await _extend_corpus(job, ExtendRequest.from_options(options))
    finally:
        stop_subprocess()


async def _extend_corpus(job: Job, request: ExtendRequest) -> dict[str, Any]:
    source, output_directory = paths.make_absolute(request.input), paths.make_absolute(request.output)
    if paths.is_same_path(source, output_directory) or paths.is_file(output_directory):
        raise HighbandError(f"{output_directory}: is the input, or a file: name another directory for the outputs")
    corpus = discovery.read_corpus(source, output_directory)
    parts = planning.plan_parts(request, corpus.files, output_directory)
    first_part = next(parts)
    writer = rewriting.ManifestWriter(
        corpus.manifests, output_directory, f"{request.rate} {request.bits}", request.overwrite
    )
    manifest_urls = {file.url for files in writer.list_output_files().values() for file in files.values()}
    has_manifest = any(one.output_names and not isinstance(one, CopiedFile) for one in corpus.manifests)
    if request.split_channels and (has_manifest or any(is_shard(file.url) for file in first_part.files)):
        raise HighbandError(f"{source}: has one entry for each recording, so --split-channels cannot apply")
    log_url = paths.join(output_directory, posixpath.join(corpus.record_directory, LOG_NAME))
    log_file = OutputFile(log_url, COMMAND, overwrite=request.overwrite)
    work_directory = paths.join(output_directory, WORK_DIRECTORY)
    log_file.check()
    outputs.check_writable(locks.get_lock_url(work_directory))
    plan_outputs = cache(partial(_plan_outputs, request, source, output_directory))
    writer.check(request.suffix, plan_outputs)
    guard = SharedAudioGuard(
        output_directory, manifest_urls, writer.format_key, plan_outputs, partial(_predict_audio, request)
    )
    guard.check(first_part.output_urls)

    with ExitStack() as stack:
        log = None
        if not request.dry_run:
            work_directory = stack.enter_context(locks.lock_output(output_directory, work_directory))
            request = replace(request, work_directory=work_directory)
        previous = report.read_previous_records(log_url)
        if not request.dry_run:
            if corpus.record_directory:
                OutputFile(paths.join(output_directory, LOG_NAME)).remove()
            log = stack.enter_context(log_file.open_log())
        summary = ExtensionReport(job, log, request.dry_run)
        _report_skipped(job, summary, corpus)
        batches = _make_batches(chain([first_part], parts), corpus, previous, guard)
        total_cost = sum(first_part.costs) if isinstance(corpus.files, list) else None
        new_audio: dict[str, NewAudio] = {}
        with job.track_stage("extend", total_cost) as progress:

            def on_result(batch: WorkBatch, records: list[FileRecord]) -> None:
                summary.add(records)
                if has_manifest:
                    new_audio.update(_list_new_audio(batch, records))
                progress.advance(batch.cost, summary.format_progress())

            if total_cost and total_cost < MAX_COST_WITHOUT_CLUSTER and job.connection.is_default:
                for batch in batches:
                    on_result(batch, _convert_batch(request, batch))
            else:
                job.check_worker_access(*_list_shared_urls(request, first_part))
                await job.compute_each("extend", partial(_convert_batch, request), batches, on_result)
        written, errors = writer.write(new_audio, summary.failed, request.dry_run)
        summary.add([FileRecord(label, None, "failed", error_message=message) for label, message in errors.items()])
    if any(one.resolves_from_working_directory and one.resolver.has_written_relative_path for one in corpus.manifests):
        job.report_note(f"Paths are relative, as the source's are: load the new corpus from within {output_directory}")
    result = summary.to_result() | {"passed_over": discovery.count_suffixes(corpus.unused_urls)}
    if request.dry_run:
        return result
    return result | ({"manifests": written} if manifest_urls else {}) | {"log": log_url}


def _load_model(model: str) -> None:
    models.load_cached_model(model, models.read_fingerprint(model))


def _plan_outputs(request: ExtendRequest, source: str, output_directory: str) -> dict[str, str]:
    """Return the output's URL by the label of each recording. This reads a long manifest to its end."""
    parts = planning.plan_parts(request, discovery.read_corpus(source, output_directory).files, output_directory)
    return {file.label: url for part in parts for file, url in zip(part.files, part.output_urls, strict=True)}


def _predict_audio(request: ExtendRequest, url: str) -> tuple[NewAudio, NewAudio] | None:
    """Describe the output at `url` as it is, and as `request` would write it, both relative to its present rate."""
    if not (audio := conversion.inspect_output(url)):
        return None
    present = audio._replace(input_rate=audio.rate)
    future = present._replace(rate=request.get_output_rate(audio.input_rate), bits=request.bits)
    return present, future._replace(sample_count=future.rescale_samples(present.sample_count))


def _report_skipped(job: Job, summary: ExtensionReport, corpus: Corpus) -> None:
    skipped = chain(corpus.skipped, ((url, UNUSED_REASON) for url in corpus.unused_urls))
    summary.write_log(FileRecord(url, None, "passed over", error_message=reason) for url, reason in skipped)
    for url, reason in corpus.skipped:
        job.report_note(f"Passed over: {url}: {reason}")


def _make_batches(
    parts: Iterable[CorpusPart], corpus: Corpus, previous: dict[str, PreviousRecord], guard: SharedAudioGuard
) -> Iterator[WorkBatch]:
    def make_item(file: AudioSource, url: str) -> WorkItem:
        copies = [pair for pair in corpus.transcripts.list_copies(file, url) if pair[1] not in guard.own_urls]
        return WorkItem(file, url, previous.pop(url, None), copies)

    for part in parts:
        guard.check(part.output_urls)
        for indices in part.split_indices():
            items = [make_item(part.files[index], part.output_urls[index]) for index in indices]
            yield WorkBatch(items, sum(part.costs[index] for index in indices))


def _list_new_audio(batch: WorkBatch, records: list[FileRecord]) -> Iterator[tuple[str, NewAudio]]:
    """Yield the label and the audio of each recording that has any. A failed shard keeps an earlier run's output."""
    failed = {record.input for record in records if record.status == "failed"}
    for item in batch.items if failed else ():
        if item.file.label in failed and is_shard(item.file.url):
            yield from shards.inspect_members(item).items()
    yield from ((record.input, record.new_audio) for record in records if record.new_audio)


def _list_shared_urls(request: ExtendRequest, part: CorpusPart) -> list[str]:
    """Return what every worker must be able to access: the output's lock, the model, and an input."""
    urls = [locks.get_lock_url(request.work_directory)] if request.work_directory else []
    if request.model not in models.BUNDLED_MODELS:
        urls.append(request.model)
    inputs = (file.url for file in part.files[:ACCESS_CANDIDATE_COUNT] if not file.error_message)
    return [*urls, *islice(filter(paths.exists, inputs), 1)]


def _convert_batch(request: ExtendRequest, batch: WorkBatch) -> list[FileRecord]:
    """Convert `batch`, and copy its transcripts. A failed recording keeps any output of an earlier run."""
    records = _convert_in_subprocess(request, batch.items)
    record_by_label = {record.input: record for record in records}
    for item in batch.items:
        record = record_by_label.get(item.file.label)  # a finished shard has records only of its members
        if record and record.status != "failed":
            audio = None if item.file.max_rate else record.new_audio  # transcripts count at the file's own rate
            for url, output_url in item.transcripts:
                with WorkItem(AudioSource("", url), output_url).record_failure(records):
                    copy_transcript(url, output_url, audio, overwrite=request.overwrite, dry_run=request.dry_run)
        elif record and not is_shard(item.file.url):
            record.new_audio = conversion.inspect_output(item.output_url, item.file)
    return records


def _convert_in_subprocess(request: ExtendRequest, items: Sequence[WorkItem]) -> list[FileRecord]:
    """Convert `items` in a subprocess. If a file crashes that, find it by converting each one alone."""
    try:
        return run_in_subprocess(items[0].file.url, _convert_items, request, items)
    except DecodeError as crash:
        if len(items) == 1:
            return [items[0].make_failure(crash.reason)]
    return [record for item in items for record in _convert_in_subprocess(request, [item])]


def _convert_items(request: ExtendRequest, items: Sequence[WorkItem]) -> list[FileRecord]:
    records = []
    recordings = []
    for item in items:
        if is_shard(item.file.url):
            records += shards.convert_shard(request, item)
        else:
            recordings.append(item)
    for group in batched(recordings, extension.READ_AHEAD_COUNT, strict=False):
        records += conversion.convert_files(request, group)
    return records
