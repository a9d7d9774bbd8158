"""Scratch files: bulk arrays in a work directory. Their last bytes mark them as highband's, and so as removable."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from highband.pipeline.typing import Array
from highband.storage import paths

MARKER = b"scratch file of highband"  # in a zip archive it is the comment, which comes last
BLOCK_BYTES = 1 << 18


@contextmanager
def create_archive(url: str) -> Iterator[str]:
    """Yield a temporary local path for a zip archive, which is marked and replaces `url` if the block succeeds."""
    with paths.write_atomically(url) as temporary_path:
        yield temporary_path
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.comment = MARKER


def is_scratch_file(url: str) -> bool:
    """Return whether the file at `url` ends with `MARKER`."""
    return paths.read_tail(url, len(MARKER)) == MARKER


def write_arrays(url: str, arrays: Mapping[str, Any]) -> None:
    """Write the named `arrays` to `url` atomically, as one ``.npz`` file."""
    with create_archive(url) as temporary_path, open(temporary_path, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(url: str, *prefixes: str) -> dict[str, Array]:
    """Return the arrays at `url` whose names start with one of `prefixes`, or all if none is given."""
    with paths.open_binary(url, BLOCK_BYTES) as file, np.load(file) as archive:
        return {name: archive[name] for name in archive.files if name.startswith(prefixes or "")}
