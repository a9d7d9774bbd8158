"""Parts: scratch files that hold the frames of a batch of recordings until they are copied into a store.

A part is rows of float32, each with one frame's variables side by side, so that any utterance can be read alone. The
rows are followed by a JSON index, the index's length, a checksum of all that, and the scratch file marker.
"""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import msgspec
import numpy as np

from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.checksums import compute_checksum
from highband.storage.outputs import scratch

DTYPE = np.dtype("<f4")
INDEX_LENGTH = struct.Struct("<Q")
CHECKSUM_BYTES = 8
TRAILER_BYTES = INDEX_LENGTH.size + CHECKSUM_BYTES + len(scratch.MARKER)


def write_rows(file: IO[bytes], variables: Sequence[Array]) -> None:
    """Append frames to the unfinished part `file`. Each of `variables` has shape ``(frame, column)``."""
    file.write(np.hstack(variables, dtype=DTYPE).data)


def finish_part(path: str, index: msgspec.Struct) -> None:
    """Complete the local file of rows at `path`, by appending `index` and the trailer."""
    encoded_index = msgspec.json.encode(index)
    with open(path, "a+b") as file:
        file.write(encoded_index + INDEX_LENGTH.pack(len(encoded_index)))
        file.write(_compute_signature(file, file.tell()))


def read_index[T](url: str, index_type: type[T]) -> T | None:
    """Return the index of the part at `url` as an `index_type`, or None if the part is missing or damaged."""
    with suppress(OSError, ValueError, struct.error), paths.open_binary(url) as file:
        index_end = file.seek(0, os.SEEK_END) - TRAILER_BYTES
        if _compute_signature(file, index_end + INDEX_LENGTH.size) == file.read():
            file.seek(index_end)
            (length,) = INDEX_LENGTH.unpack(file.read(INDEX_LENGTH.size))
            file.seek(index_end - length)
            return msgspec.json.decode(file.read(length), type=index_type)
    return None


def read_rows(urls: Sequence[str], first_rows: Array, row_counts: Array, column_count: int) -> Array:
    """Read one range of rows from each of several parts.

    Parameters
    ----------
    urls : (range,) sequence of str
        The part that holds each range.
    first_rows, row_counts : (range,) integer arrays
        The first row of each range in its part, and its length.
    column_count
        The number of values in a row.

    Returns
    -------
    (frame, column) float32 array
        The ranges, concatenated.
    """
    row_bytes = column_count * DTYPE.itemsize
    starts = first_rows * row_bytes
    stops = starts + row_counts * row_bytes
    content = b"".join(paths.read_ranges(urls, starts.tolist(), stops.tolist()))
    return np.frombuffer(content, DTYPE).reshape(row_counts.sum(), column_count)


def _compute_signature(file: IO[bytes], byte_count: int) -> bytes:
    """Read the first `byte_count` bytes of `file`, and return what must follow them: their checksum and the marker."""
    return bytes.fromhex(compute_checksum(paths.read_blocks(file, stop=byte_count))) + scratch.MARKER
