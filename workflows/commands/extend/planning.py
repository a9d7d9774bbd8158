"""Naming a corpus's outputs and grouping its files into tasks, part by part: a manifest may have millions of rows."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage import paths
from highband.storage.corpora.files import AudioSource, stat_file
from highband.storage.corpora.formats import is_shard
from highband.workflows.commands.extend.extension import ExtendRequest
from highband.workflows.execution import split_into_batches

# A long manifest is planned in parts that double in size. The first is small, since a file may take many rows.
FIRST_PART_FILE_COUNT = 16
MAX_PART_FILE_COUNT = 20_000
MAX_STAT_COUNT = 2_000  # files of a part whose sizes are read; each stands for those that follow it
MAX_REMOTE_STAT_COUNT = 32
# The cost of work is in bytes of input.
COST_PER_FILE = 6_000  # of opening and creating files, whatever they hold
MIN_BATCH_COST = 2_000_000
MAX_BATCH_COST = 16_000_000  # a second or two
TARGET_BATCH_COUNT = 256  # in a part. It does not depend on the number of workers, so neither does any output.
CHANNEL_NUMBER = re.compile(r"-\d+(?=\.\w+$)")  # in the name of a split channel's file


class CorpusPart(NamedTuple):
    """Files of a corpus, with the output's URL and the cost of each."""

    files: Sequence[AudioSource]
    output_urls: list[str]
    costs: list[int]

    def split_indices(self) -> Iterable[Sequence[int]]:
        """Return the indices of each task's files. Large files come first, so that none delays the end of the run."""
        budget = min(max(sum(self.costs) // TARGET_BATCH_COUNT, MIN_BATCH_COST), MAX_BATCH_COST)
        order = sorted(range(len(self.files)), key=lambda index: -max(self.costs[index], budget))
        return split_into_batches(order, self.costs.__getitem__, budget)


class OutputNamer:
    """Gives outputs unique names with one `suffix`. Case is ignored, as many file systems ignore it."""

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix
        self._taken: set[str] = set()

    def assign_names(self, input_names: Sequence[str]) -> list[str]:
        """Return the output's name for each of `input_names`. A shard keeps its own.

        ``a.sph`` becomes ``a.wav``, or ``a.sph.wav`` if that collides with one of these or earlier names.
        """
        for directory in {name.lower().rpartition("/")[0] for name in input_names}:
            self._taken.update(accumulate(directory.split("/"), posixpath.join))
        names = [name if is_shard(name) else posixpath.splitext(name)[0] + self._suffix for name in input_names]
        counts = Counter(map(str.lower, names))
        colliding = {name for name, count in counts.items() if count > 1 or name in self._taken}
        self._taken |= counts.keys() - colliding
        indices = [index for index, name in enumerate(names) if name.lower() in colliding]
        for index in sorted(indices, key=lambda index: input_names[index] != names[index]):
            name = names[index]
            if name.lower() != input_names[index].lower():
                name = input_names[index] + self._suffix
            while name.lower() in self._taken:
                name += posixpath.splitext(name)[1]
            self._taken.add(name.lower())
            names[index] = name
        return names


def plan_parts(request: ExtendRequest, files: Iterable[AudioSource], output_directory: str) -> Iterator[CorpusPart]:
    """Yield `files` with their outputs: in one part if they are a list, and otherwise as they are read.

    With ``overwrite`` all files are read first, since only that shows that no output is a later row's input.
    """
    namer = OutputNamer(request.suffix)
    prefix = paths.join(output_directory, "")
    for part in [list(files)] if isinstance(files, list) or request.overwrite else _split_growing(iter(files)):
        urls = [prefix + name for name in namer.assign_names([file.name for file in part])]
        _check_inputs_safe(request, (file.url for file in part), urls)
        yield CorpusPart(part, urls, _estimate_costs(part))


def _split_growing(files: Iterator[AudioSource]) -> Iterator[list[AudioSource]]:
    size = FIRST_PART_FILE_COUNT
    while part := list(islice(files, size)):
        yield part
        size = min(2 * size, MAX_PART_FILE_COUNT)


def _estimate_costs(files: Sequence[AudioSource]) -> list[int]:
    step = 1 + len(files) // (MAX_STAT_COUNT if paths.is_local(files[0].url) else MAX_REMOTE_STAT_COUNT)
    sampled_sizes = [stat_file(file).size for file in files[::step]]
    return [(file.size or sampled_sizes[index // step]) + COST_PER_FILE for index, file in enumerate(files)]


def _check_inputs_safe(request: ExtendRequest, input_urls: Iterable[str], output_urls: Iterable[str]) -> None:
    """Raise if an output would replace an input.

    Links to directories are always followed. Links to single files, which cost a system call for each, are followed
    only if ``overwrite`` lets the run replace foreign files.
    """
    resolve_directory = cache(paths.resolve_links)

    def resolve(url: str) -> str:
        directory, _, name = url.rpartition("/")
        return paths.resolve_links(url) if request.overwrite else f"{resolve_directory(directory)}/{name}"

    inputs = set(map(resolve, input_urls))
    if request.split_channels:  # ``call.wav`` then stands for ``call-1.wav`` and so on
        numbered = {CHANNEL_NUMBER.sub("", url): url for url in inputs if CHANNEL_NUMBER.search(url)}
        collisions = (numbered[url] for url in map(resolve, output_urls) if url in numbered)
    else:
        collisions = (url for url in output_urls if resolve(url) in inputs)
    if collision := next(collisions, None):
        raise HighbandError(f"{collision}: is an input and would be overwritten: name another output directory")
