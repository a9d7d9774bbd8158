"""Stage 1: extract the features of each batch of files into a part file in the work directory."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.frontends.base import FrontEnd
from highband.pipeline.recipe import Recipe
from highband.storage import corpora, paths
from highband.storage.audio.recording import AudioAccessError, DecodeError
from highband.storage.corpora import AudioSource, NoHighbandError
from highband.storage.datasets import parts
from highband.workflows.cluster.isolation import run_in_subprocess
from highband.workflows.execution import split_into_batches
from highband.workflows.progress.formatting import escape_unprintable

type FileErrorKind = Literal["narrowband", "access", "decode"]

ERROR_CLASSES: dict[FileErrorKind, type[DecodeError]] = {  # subclasses first
    "narrowband": NoHighbandError,
    "access": AudioAccessError,
    "decode": DecodeError,
}
MAX_UTTERANCE_SAMPLES = 60 * WIDE_RATE  # longer recordings are split into several utterances
# A batch's cost is its input bytes, times the number of augmented copies.
FILE_OVERHEAD_BYTES = 20_000  # the fixed cost of opening a file
MIN_BATCH_BYTES = 2_000_000
MAX_BATCH_BYTES = 8_000_000
TARGET_BATCH_COUNT = 64  # within those limits, so that the load is balanced for a small corpus too


class AnalysisBatch(NamedTuple):
    """One task's `files`, which start at `first_index` among the corpus's `corpus_file_count`, and its output."""

    files: list[AudioSource]
    first_index: int
    corpus_file_count: int
    part_url: str


class FileAnalysis(msgspec.Struct):
    """The frame count of each utterance of one file, with its augmented copies adjacent, or else the file's error."""

    lengths: list[int]
    error_kind: FileErrorKind | None = None
    error_message: str = ""


class PartIndex(msgspec.Struct):
    """The index at the end of a part file, with an entry for each file of its batch."""

    entries: list[FileAnalysis]

    def build_errors(self, batch: AnalysisBatch) -> list[DecodeError]:
        """Return an exception for each file of `batch` that was excluded or failed."""
        return [
            ERROR_CLASSES[entry.error_kind](file.label, entry.error_message)
            for file, entry in zip(batch.files, self.entries, strict=True)
            if entry.error_kind
        ]

    def list_unreadable_urls(self, batch: AnalysisBatch) -> list[str]:
        """Return the URLs in `batch` that could not be accessed. Such errors may be transient, and are retried."""
        return [file.url for file, entry in zip(batch.files, self.entries, strict=True) if entry.error_kind == "access"]


def plan_batches(files: Sequence[AudioSource], copy_count: int, parts_directory: str) -> list[AnalysisBatch]:
    """Split `files` into batches without reordering, since adjacent files often share a recording or a shard."""

    def estimate_cost(file: AudioSource) -> int:
        return copy_count * (file.size + FILE_OVERHEAD_BYTES)

    max_cost = min(max(sum(map(estimate_cost, files)) // TARGET_BATCH_COUNT, MIN_BATCH_BYTES), MAX_BATCH_BYTES)
    batches = []
    first_index = 0
    for batch_index, batch_files in enumerate(split_into_batches(files, estimate_cost, max_cost)):
        part_url = paths.join(parts_directory, f"{batch_index}.part")
        batches.append(AnalysisBatch(batch_files, first_index, len(files), part_url))
        first_index += len(batch_files)
    return batches


def analyse_batch(recipe: Recipe, batch: AnalysisBatch) -> PartIndex:
    """Write the part file of `batch`, unless an interrupted run left an intact one, and return its index."""
    index = parts.read_index(batch.part_url, PartIndex)
    if index is not None and not index.list_unreadable_urls(batch):
        return index
    index = PartIndex([])
    with paths.write_atomically(batch.part_url) as part_path:
        open(part_path, "xb").close()
        for file_index, file in enumerate(batch.files, start=batch.first_index):
            seeds = [copy * batch.corpus_file_count + file_index for copy in range(recipe.channel.copy_count)]
            index.entries.append(_append_file(part_path, file, recipe, seeds))
        parts.finish_part(part_path, index)
    return index


def _append_file(part_path: str, file: AudioSource, recipe: Recipe, seeds: list[int]) -> FileAnalysis:
    """Append the frames of `file` to `part_path`, and roll back if decoding fails."""
    offset = os.path.getsize(part_path)
    try:
        return FileAnalysis(run_in_subprocess(file.label, _write_frames, part_path, offset, file, recipe, seeds))
    except DecodeError as error:
        os.truncate(part_path, offset)
        error_kind = next(kind for kind, error_class in ERROR_CLASSES.items() if isinstance(error, error_class))
        return FileAnalysis([], error_kind, escape_unprintable(error.reason))


def _write_frames(part_path: str, offset: int, file: AudioSource, recipe: Recipe, seeds: list[int]) -> list[int]:
    """Write the frames of each utterance of `file` at `offset`, once for each of `seeds`. Return the frame counts.

    The file is decoded once, and only one utterance is in memory at a time.
    """
    front_end: FrontEnd = recipe.front_end
    rngs = [np.random.default_rng(seed) for seed in seeds]
    lengths = []
    with open(part_path, "r+b") as part:
        part.seek(offset)
        for utterance in corpora.read_wideband_segments(file, MAX_UTTERANCE_SAMPLES):
            for rng in rngs:
                narrowband, wideband = recipe.channel.transmit(utterance, rng)
                features, analysis = front_end.analyse_utterance(narrowband)
                parts.write_rows(part, [features, front_end.targets(wideband, analysis)])
                lengths.append(len(features))
    return lengths
