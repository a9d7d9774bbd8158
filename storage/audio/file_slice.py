"""A byte range of a file, presented to a decoder as a complete file."""

import io
import os
import struct
from typing import IO, Any, Self

from highband.storage.audio.recording import TruncatedStreamError


class FileSlice(io.RawIOBase):
    """A read-only, unnamed view of `size` bytes of `file` from offset `start`, with its own position.

    `patches` maps offsets to bytes that replace the file's, so that a header is repaired without writing to the file.
    """

    def __init__(self, file: IO[bytes], start: int, size: int, patches: dict[int, bytes] | None = None) -> None:
        self.file = file
        self.start = start
        self.size = size
        self.patches = patches or {}
        self._position = 0

    @classmethod
    def from_file(cls, file: IO[bytes]) -> Self:
        """Return a slice that covers all of `file`."""
        return cls(file, 0, file.seek(0, os.SEEK_END))

    def slice(self, start: int = 0, end: int | None = None, patches: dict[int, bytes] | None = None) -> Self:
        """Return the range from `start` to `end` of this slice. Patches are not inherited."""
        end = self.size if end is None else min(end, self.size)
        return type(self)(self.file, self.start + start, max(end - start, 0), patches)

    def read_at(self, offset: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from `offset`, without moving the position."""
        byte_count = min(byte_count, self.size - offset)
        if byte_count <= 0:
            return b""
        self.file.seek(self.start + offset)
        content = self.file.read(byte_count)
        for patch_offset, patch in self.patches.items():
            shift = patch_offset - offset
            start = max(shift, 0)
            end = min(shift + len(patch), len(content))
            if start < end:
                content = content[:start] + patch[start - shift : end - shift] + content[end:]
        return content

    def read_integer(self, offset: int, struct_format: str) -> int:
        """Return the integer in `struct_format` at `offset`. Raise `struct.error` if the slice ends within it."""
        return int(struct.unpack(struct_format, self.read_at(offset, struct.calcsize(struct_format)))[0])

    def require_size(self, declared_size: int) -> None:
        """Raise `TruncatedStreamError` if the slice is shorter than `declared_size` bytes."""
        if declared_size > self.size:
            raise TruncatedStreamError(
                f"is truncated: its header declares {declared_size:,} bytes, but it has {self.size:,}"
            )

    def get_descriptor(self) -> int | None:
        """Return the rewound file descriptor if this is an entire unpatched local file, which C reads faster."""
        if self.start or self.patches or not isinstance(self.file, io.FileIO):
            return None
        if self.file.seek(0, os.SEEK_END) != self.size:
            return None
        self.file.seek(0)
        return self.file.fileno()

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` from the current position, and return the number of bytes read."""
        content = self.read_at(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set the position to `offset` relative to `whence`, and return it."""
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True
