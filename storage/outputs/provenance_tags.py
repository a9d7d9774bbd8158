"""The provenance tag of an extended audio file: what it was made from, and whether it has changed since.

It is the file's ``software`` tag, ``highband CHECKSUM {...}``. The checksum covers the whole file with zeros in its
own position, so an edit is detected even if the editor keeps the tag.
"""

import re
from collections.abc import Mapping
from itertools import chain
from typing import IO, NamedTuple

from highband.storage import paths
from highband.storage.checksums import compute_checksum

BLANK_CHECKSUM = "0" * 16
TAG_PATTERN = re.compile(rb"highband (?P<checksum>[0-9a-f]{16}) (?P<metadata>\{[ -~]*\})")
HEADER_BYTES = 1 << 16  # the tag lies within so many bytes of the start of the file


class ProvenanceTag(NamedTuple):
    """The JSON object in a file's tag, and whether the file still matches the tag's checksum."""

    metadata: bytes
    is_intact: bool


def add_blank_tag(tags: Mapping[str, str], metadata_bytes: int) -> dict[str, str]:
    """Return `tags` preceded by a blank provenance tag with room for `metadata_bytes`, for `write_tag` to fill."""
    return {"software": f"highband {BLANK_CHECKSUM} {{{' ' * metadata_bytes}}}", **tags}


def write_tag(path: str, metadata: bytes) -> None:
    """Write the JSON object `metadata`, and then the checksum, into the blank tag of the finished local file `path`."""
    with open(path, "r+b") as file:
        blank = TAG_PATTERN.search(file.read(HEADER_BYTES))
        if blank is None or len(metadata) > len(blank["metadata"]):
            raise ValueError(f"{path} has no blank provenance tag of at least {len(metadata)} bytes")
        file.seek(blank.start("metadata"))
        file.write(metadata.ljust(len(blank["metadata"])))
        checksum = compute_checksum(paths.read_blocks(file))
        file.seek(blank.start("checksum"))
        file.write(checksum.encode())


def read_tag(file: IO[bytes]) -> ProvenanceTag | None:
    """Return the provenance tag of the open audio `file`, or None if it has none."""
    header = file.read(HEADER_BYTES)
    tag = TAG_PATTERN.search(header)
    if tag is None:
        return None
    blanked_header = [header[: tag.start("checksum")], BLANK_CHECKSUM.encode()]
    checksum = compute_checksum(chain(blanked_header, paths.read_blocks(file, tag.end("checksum"))))
    return ProvenanceTag(tag["metadata"], checksum == tag["checksum"].decode())
