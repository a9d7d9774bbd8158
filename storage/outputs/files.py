"""Reports, logs, corpus manifests and results: files whose record is a sidecar.

The record of ``scores.csv`` is ``.scores.csv.highband``. It holds the file's checksum and the command that owns it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any, Literal

import msgspec

from highband.storage import paths
from highband.storage.checksums import compute_checksum
from highband.storage.outputs.status import OutputStatus, Provenance, check_output, is_occupied

RECORD_SUFFIX = ".highband"
MAX_RECORD_BYTES = 1000


class SidecarRecord(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The content of a sidecar.

    `checksums` has two entries while the file is being replaced, and none while a log is ``growing``.
    """

    state: Literal["whole", "growing"] = msgspec.field(name="highband")
    checksums: list[str]
    location: str = msgspec.field(default="", name="origin")
    command: str = ""
    cache_key: str = ""


@dataclass(frozen=True)
class OutputFile:
    """A file that is written only if its path is free, or holds an unmodified output of the same command and input.

    Attributes
    ----------
    url
        Path or URL of the file.
    command
        The command that owns the file, such as ``evaluate``.
    location
        Identifier of the input that the file describes, if files of other inputs must be protected.
    cache_key
        Key of the settings that the file was written with. It is only recorded, for `read_record`.
    overwrite
        The command's ``--overwrite`` option, or None if the command has none.
    record_directory
        The directory that holds the sidecar. By default it is the file's own.
    """

    url: str
    command: str = ""
    _: KW_ONLY
    location: str = ""
    cache_key: str = ""
    overwrite: bool | None = None
    record_directory: str | None = None

    @property
    def record_url(self) -> str:
        """Path or URL of the sidecar."""
        directory = self.record_directory or paths.get_parent(self.url)
        return paths.join(directory, f".{paths.get_name(self.url)}{RECORD_SUFFIX}")

    def get_status(self) -> OutputStatus:
        """Return the file's status. An unmodified output is `STALE`: its cache key is not compared."""
        if not paths.exists(self.url):
            return OutputStatus.MISSING
        record = self.read_record() if paths.is_file(self.url) else None
        expected = Provenance(self.location, command=self.command)
        recorded = Provenance(record.location, command=record.command) if record else None
        return OutputStatus.from_provenance(expected, recorded, record is not None and self._is_intact(record))

    def check(self) -> None:
        """Raise `OverwriteError` or `WriteError` unless the file may be written. Call it before any work."""
        is_occupied(self.url)
        check_output(self.url, self.get_status(), self.overwrite)
        if paths.exists(self.record_url) and self.read_record() is None:
            check_output(self.record_url, OutputStatus.FOREIGN, self.overwrite)

    @contextmanager
    def create(self) -> Iterator[str]:
        """Yield a temporary local path, whose file replaces `url` atomically if the block succeeds."""
        self.check()
        with paths.write_atomically(self.url) as temporary_path:
            yield temporary_path
            self.check()
            replaced = [compute_file_checksum(self.url)] if self.get_status() is OutputStatus.STALE else []
            self._write_record("whole", [*replaced, compute_file_checksum(temporary_path)])

    def write(self, content: bytes) -> None:
        """Write `content` atomically."""
        with self.create() as temporary_path, open(temporary_path, "wb") as file:
            file.write(content)

    def write_json(self, value: Any) -> None:
        """Write `value` atomically, as indented JSON."""
        self.write(msgspec.json.format(encode_json(value)))

    @contextmanager
    def open_log(self) -> Iterator[IO[str]]:
        """Yield a new JSON Lines file. A local one grows as it is flushed; a remote one appears when it is closed."""
        self.check()
        self._write_record("growing", [])
        try:
            with ExitStack() as stack:
                path = self.url if paths.is_local(self.url) else stack.enter_context(_upload_on_exit(self.url))
                paths.create_parent_directory(path)
                stack.enter_context(paths.attribute_write_errors(self.url, path))
                yield stack.enter_context(open(path, "w", encoding="utf-8", errors="backslashreplace"))
        finally:
            if paths.exists(self.url):
                self._write_record("whole", [compute_file_checksum(self.url)])

    def remove(self) -> None:
        """Remove the file and its sidecar, whichever command wrote them. A modified or foreign file stays."""
        record = self.read_record()
        if record and (not paths.exists(self.url) or self.is_unmodified()):
            paths.remove_file(paths.resolve_links(self.url))
            paths.remove_file(self.record_url)

    def is_unmodified(self) -> bool:
        """Return whether any command of highband wrote the file, and it has not changed since."""
        record = self.read_record() if paths.is_file(self.url) else None
        return record is not None and self._is_intact(record)

    def read_record(self) -> SidecarRecord | None:
        """Return the content of the sidecar, or None if it is missing or malformed."""
        if not paths.is_file(self.record_url):
            return None
        try:
            return msgspec.json.decode(paths.read_bytes(self.record_url, MAX_RECORD_BYTES), type=SidecarRecord)
        except ValueError:
            return None

    def _write_record(self, state: Literal["whole", "growing"], checksums: list[str]) -> None:
        record = SidecarRecord(state, checksums, self.location, self.command, self.cache_key)
        paths.write_bytes(self.record_url, msgspec.json.encode(record))

    def _is_intact(self, record: SidecarRecord) -> bool:
        if record.state == "whole":
            return compute_file_checksum(self.url) in record.checksums
        # A killed run leaves lines of JSON, and perhaps the start of another.
        complete_lines, _, last_line = paths.read_bytes(self.url).rpartition(b"\n")
        return all(line.startswith(b"{") for line in [*complete_lines.splitlines(), last_line or b"{"])


@contextmanager
def _upload_on_exit(url: str) -> Iterator[str]:
    """Yield a temporary local path, whose file is uploaded to `url` even if the block fails."""
    with ExitStack() as upload:
        try:
            yield upload.enter_context(paths.write_atomically(url))
        finally:
            upload.close()


def compute_file_checksum(url: str) -> str:
    """Return the checksum that a sidecar records for the file at `url`."""
    return compute_checksum(paths.read_blocks(url), "sha256")


def encode_json(value: Any) -> bytes:
    """Return `value` as JSON. Bytes of a file name that are not UTF-8 become backslash escapes, and NaN is null."""
    return msgspec.json.encode(_escape_surrogates(msgspec.to_builtins(value)))


def _escape_surrogates(value: Any) -> Any:
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case dict():
            return {_escape_surrogates(key): _escape_surrogates(item) for key, item in value.items()}
        case list() | tuple():
            return [_escape_surrogates(item) for item in value]
    return value
