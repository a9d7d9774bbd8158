"""Pairing each reference recording with external systems' outputs, by file name."""

import posixpath
from collections import Counter, defaultdict
from typing import NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage import corpora
from highband.storage.corpora import AudioSource
from highband.workflows.progress.formatting import escape_unprintable


class ReferenceFile(NamedTuple):
    """A wideband recording, and each external system's output for it, by label."""

    file: AudioSource
    outputs: dict[str, AudioSource]

    @property
    def display_name(self) -> str:
        """The file's name in the score table and in reports."""
        return escape_unprintable(self.file.name)


def pair_outputs(files: list[AudioSource], directories: dict[str, str]) -> list[ReferenceFile]:
    """Pair each of `files` with its output in each of `directories`, which are keyed by system label.

    Raises `HighbandError` unless every directory has exactly one output for every file.
    """
    outputs = {label: _find_outputs(directory, files) for label, directory in directories.items()}
    return [ReferenceFile(file, {label: outputs[label][file.name] for label in directories}) for file in files]


def _find_outputs(directory: str, references: list[AudioSource]) -> dict[str, AudioSource]:
    """Return the file in `directory` that has the stem of each of `references`, by the reference's name.

    If references share a stem, like ``a.wav`` and ``a.flac``, their outputs must have the full name, optionally
    followed by another suffix.
    """
    files_by_stem = defaultdict(list)
    files_by_name = defaultdict(list)
    for file in corpora.list_recordings(directory):
        files_by_stem[_get_stem(file)].append(file)
        files_by_name[file.name].append(file)
    stem_counts = Counter(map(_get_stem, references))
    outputs = {}
    for reference in references:
        name, stem = reference.name, _get_stem(reference)
        candidates = files_by_name[name] if stem_counts[stem] > 1 else files_by_stem[stem]
        if name not in stem_counts:
            candidates = candidates + files_by_stem[name]
        match candidates:
            case []:
                raise HighbandError(f"{directory}: has no output for {name}: expected its name with any audio suffix")
            case [output]:
                outputs[name] = output
            case [first, second, *_]:
                raise HighbandError(f"{directory}: both {first.name} and {second.name} match {name}: remove one")
    return outputs


def _get_stem(file: AudioSource) -> str:
    return posixpath.splitext(file.name)[0]
