"""The checksum function of every stored record."""

import hashlib
from collections.abc import Buffer, Iterable
from typing import Literal

lazy import xxhash

type ChecksumAlgorithm = Literal["xxh3", "sha256"]


def compute_checksum(blocks: Iterable[Buffer], algorithm: ChecksumAlgorithm = "xxh3") -> str:
    """Return the checksum of the concatenated `blocks`, in hexadecimal.

    Parameters
    ----------
    blocks
        Bytes or C-contiguous arrays. `paths.read_blocks` yields those of a file.
    algorithm
        Part of each stored format. ``xxh3`` (16 digits) covers bulk data: audio, shards and scratch files.
        ``sha256`` (64 digits) covers reports, manifests, attributes and model weights.
    """
    hasher = xxhash.xxh3_64() if algorithm == "xxh3" else hashlib.sha256()
    for block in blocks:
        hasher.update(block)
    return hasher.hexdigest()
