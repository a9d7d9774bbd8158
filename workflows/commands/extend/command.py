"""The command: one file or a pipe in this process, or a corpus on a cluster."""

import io
import posixpath
import sys
from contextlib import ExitStack
from typing import Any, BinaryIO

from msgspec.structs import replace

from highband.pipeline.errors import HighbandError
from highband.pipeline.inference.extender import Extender
from highband.pipeline.samples import decode_packets, quantize_pcm16
from highband.storage import corpora, outputs, paths
from highband.storage.audio.encoding import FORMATS_BY_SUFFIX
from highband.storage.audio.suffixes import get_suffix
from highband.storage.datasets import models
from highband.storage.outputs import locks
from highband.workflows.commands.extend.conversion import WorkItem, convert_files
from highband.workflows.commands.extend.extension import ExtendRequest
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.extend.report import ExtensionReport
from highband.workflows.execution import ClientLike, Job, open_job
from highband.workflows.options import accept_options
lazy from highband.workflows.commands.extend.batch import extend_corpus

PIPE = "-"
PIPE_READ_BYTES = 1 << 16
FILE_SIGNATURES = (b"RIFF", b"RF64", b"NIST_1A", b"fLaC", b"OggS", b".snd", b"FORM", b"#!AMR")


@accept_options(ExtendOptions)
def extend(options: ExtendOptions, client: ClientLike) -> dict[str, Any] | None:
    """Extend a file, a directory, a list, a manifest or a shard. The same call resumes, and redoes only what changed.

    Inputs are never replaced, and a file that fails does not stop the others.

    Returns
    -------
    dict
        Counts of ``files`` by status, the ``hours`` of audio written, the ``speed`` as a multiple of real time, and the
        error message of each file or row that ``failed``. A corpus also gives its ``log``, any ``manifests``, and
        counts by suffix of the files that were ``passed_over``. A pipe gives None.
    """
    if PIPE in (options.input, options.output):
        source: Any = sys.stdin.buffer
        extend_pipe(options, source, sys.stdout.buffer)
        return None
    with open_job(f"extend {paths.make_absolute(options.input)}", client, options) as job:
        # A single file needs no event loop, and importing asyncio would slow its start.
        return job.run(extend_corpus(job, options)) if _is_corpus(options) else _extend_file(job, options)


async def run_extend(job: Job, options: ExtendOptions) -> dict[str, Any]:
    """Run `extend` within `job`."""
    return await extend_corpus(job, options) if _is_corpus(options) else _extend_file(job, options)


def extend_pipe(options: ExtendOptions, source: io.BufferedIOBase, sink: BinaryIO) -> None:
    """Convert raw 8 kHz mono from `source` to aligned 16 kHz 16-bit little-endian, written to `sink` as it is ready."""
    defaults = ExtendOptions(input=PIPE, output=PIPE)
    if options != replace(defaults, encoding=options.encoding, model=options.model, strength=options.strength):
        raise HighbandError("a pipe is `extend - -`, and takes only --encoding, --model and --strength")
    encoding = options.encoding or "pcm"
    sample_bytes = 2 if encoding == "pcm" else 1
    extender = Extender(models.load(options.model), options.strength)

    def write_extended(content: bytes, is_last: bool) -> None:
        (narrow,) = decode_packets([content], encoding)
        sink.write(quantize_pcm16(extender(narrow, last=is_last)).astype("<i2").tobytes())
        sink.flush()

    chunk = source.read1(PIPE_READ_BYTES)
    if chunk.startswith(FILE_SIGNATURES):
        raise HighbandError("standard input has a file's header: pipe raw samples, or name the file")
    buffer = b""
    while chunk:
        buffer += chunk
        complete_bytes = len(buffer) - len(buffer) % sample_bytes
        write_extended(buffer[:complete_bytes], is_last=False)
        buffer = buffer[complete_bytes:]
        chunk = source.read1(PIPE_READ_BYTES)
    write_extended(b"", is_last=True)
    if buffer:
        raise HighbandError("standard input ended within a 16-bit sample: if it is G.711, give --encoding")


def _is_corpus(options: ExtendOptions) -> bool:
    return corpora.is_corpus(paths.make_absolute(options.input))


def _extend_file(job: Job, options: ExtendOptions) -> dict[str, Any]:
    source, output_url = paths.make_absolute(options.input), paths.make_absolute(options.output)
    if not paths.exists(source):
        raise HighbandError(f"{source}: no such file or directory")
    if paths.is_directory(output_url) or options.output.endswith("/"):
        stem, _ = posixpath.splitext(paths.get_name(source))
        output_url = paths.join(output_url, f"{stem}.{options.format or 'wav'}")
    suffixes = [f".{options.format}"] if options.format else list(FORMATS_BY_SUFFIX)
    if get_suffix(output_url) not in suffixes:
        raise HighbandError(f"{output_url}: name a {' or '.join(suffixes)} file, or a directory that ends in /")
    if paths.is_same_path(source, output_url):
        raise HighbandError(f"{output_url}: is the input itself, which is never overwritten: choose another name")
    outputs.check_writable(output_url)
    request = ExtendRequest.from_options(replace(options, format=FORMATS_BY_SUFFIX[get_suffix(output_url)]))
    summary = ExtensionReport(job, dry_run=request.dry_run)
    with ExitStack() as stack:
        if paths.is_local(output_url) and not request.dry_run:
            request = replace(request, work_directory=stack.enter_context(locks.lock_output(output_url)))
        progress = stack.enter_context(job.track_stage("extend", 1))
        item = WorkItem(corpora.AudioSource(paths.get_name(source), source), output_url)
        summary.add(convert_files(request, [item], progress.advance))
    return summary.to_result()
