"""Querying and reading files, local or remote."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from typing import IO, Any

import msgspec
lazy import fsspec

from highband.pipeline.errors import HighbandError
from highband.storage.checksums import compute_checksum
from highband.storage.paths import remote
from highband.storage.paths.urls import SERVER_PROTOCOLS, WEB_PROTOCOLS, UrlParts, is_local

DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
REMOTE_BLOCK_BYTES = 1 << 22
READ_BLOCK_BYTES = 1 << 20
VERSION_KEYS = ("ETag", "etag", "CRC", "Last-Modified", "generation", "last_modified", "mtime", "modify", "created")


@contextmanager
def open_file_system(url: str, operation: str = "read") -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Yield the file system of `url`, and its path there, as `remote.connect` does. `url` may be inside an archive."""
    parts = UrlParts.from_url(url)
    if parts.archive:
        with remote.translate_errors(url):
            archive = _open_archive(parts.protocol, parts.archive, get_size_and_version(parts.archive))
            yield archive, parts.path.strip("/")
    elif parts.protocol:
        with remote.connect(url, operation) as file_system_and_path:
            yield file_system_and_path
    else:
        yield fsspec.filesystem("file"), url


@lru_cache(maxsize=8)
def _open_archive(protocol: str, url: str, _version: tuple[int, str]) -> fsspec.AbstractFileSystem:
    """Open the archive at `url`. Reading its index is slow, so it stays open until its `_version` changes."""
    return fsspec.filesystem(protocol, fo=open_binary(url), skip_instance_cache=True)


def _get_remote_type(url: str) -> str | None:
    """Return ``file``, ``directory``, or None if `url` is missing. fsspec's `exists` would hide a lost connection."""
    parts = UrlParts.from_url(url)
    try:
        with open_file_system(url) as (file_system, path):
            details = {"type": "directory"} if parts.archive and not path else file_system.info(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HighbandError(f"{url}: cannot be reached: {error.strerror}") from error
    is_web_page = parts.protocol in WEB_PROTOCOLS and details.get("mimetype") == "text/html"
    return "directory" if is_web_page or details["type"] == "directory" else "file"


def exists(url: str) -> bool:
    """Return whether a file or directory exists at `url`."""
    return os.path.exists(url) if is_local(url) else _get_remote_type(url) is not None


def is_directory(url: str) -> bool:
    """Return whether `url` is a directory. On the web, that is a page of links."""
    return os.path.isdir(url) if is_local(url) else _get_remote_type(url) == "directory"


def is_file(url: str) -> bool:
    """Return whether `url` is a regular file, and not a directory, pipe or device."""
    return os.path.isfile(url) if is_local(url) else _get_remote_type(url) == "file"


def find_unreachable(urls: Iterable[str]) -> str | None:
    """Return the first of `urls` that this machine cannot access, with the reason if one is known, or None."""
    for url in urls:
        try:
            if not exists(url):
                return url
        except HighbandError as error:
            return f"{url} ({getattr(error.__cause__, 'strerror', error)})"
    return None


def get_size_and_version(url: str) -> tuple[int, str]:
    """Return the size in bytes of the file at `url`, and text that changes whenever it is written."""
    if is_local(url):
        status = os.stat(url)
        return status.st_size, str(status.st_mtime_ns)
    with open_file_system(url) as (file_system, path):
        details = file_system.info(path)
    return get_remote_version(url, details)


def get_remote_version(url: str, details: dict[str, Any]) -> tuple[int, str]:
    """Return what `get_size_and_version` does, from fsspec's `details`. If they lack either, the file is hashed."""
    versions = [str(details[key]) for key in VERSION_KEYS if details.get(key)]
    if versions and details.get("size") is not None:
        return details["size"], versions[0]
    with open_binary(url) as file:
        checksum = compute_checksum(read_blocks(file), "sha256")
        return file.tell(), checksum


def get_change_time(url: str) -> int:
    """Return the ctime of a local file in nanoseconds, which no program can set back, or 0 for any other `url`."""
    with suppress(OSError):
        if is_local(url):
            return os.stat(url).st_ctime_ns
    return 0


def _is_object_storage(url: str) -> bool:
    parts = UrlParts.from_url(url)
    return not (parts.caches or parts.archive or parts.protocol in ("", *WEB_PROTOCOLS, *SERVER_PROTOCOLS))


def open_binary(url: str, block_bytes: int = REMOTE_BLOCK_BYTES) -> IO[bytes]:
    """Open the file at `url` for reading and seeking.

    Object storage is read in ranges of `block_bytes`. Any other remote file is downloaded to a temporary file: a web
    server may refuse ranges, an FTP or SFTP connection serves one transfer, and an archive's members share a position.
    """
    if is_local(url):
        return open(url, "rb")
    with open_file_system(url) as (file_system, path):
        if _is_object_storage(url):
            remote_file: IO[bytes] = file_system.open(path, block_size=block_bytes)
            return remote_file
        try:
            return _download_temporary_copy(file_system, path, UrlParts.from_url(url).protocol)
        except OSError as error:
            if error.errno in DISK_FULL_ERRORS:
                raise OSError(error.errno, f"{error.strerror} in {tempfile.gettempdir()}: set TMPDIR") from error
            raise


def _download_temporary_copy(file_system: fsspec.AbstractFileSystem, path: str, protocol: str) -> IO[bytes]:
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryFile())
        if protocol in SERVER_PROTOCOLS:
            file_system.download_file(path, copy)
        else:
            with file_system.open(path, **({"block_size": 0} if protocol in WEB_PROTOCOLS else {})) as source:
                shutil.copyfileobj(source, copy, REMOTE_BLOCK_BYTES)
        copy.seek(0)
        stack.pop_all()
        return copy


def read_bytes(url: str, limit: int = -1) -> bytes:
    """Return the content of the file at `url`, or at most its first `limit` bytes."""
    if limit < 0 and _is_object_storage(url):  # one request, so a file that is being replaced is read consistently
        with open_file_system(url) as (file_system, path):
            return bytes(file_system.cat_file(path))
    with open_binary(url) as file:
        return file.read(limit)


def read_blocks(source: str | IO[bytes], start: int = 0, stop: int = sys.maxsize) -> Iterator[bytes]:
    """Yield bytes `start` to `stop` of `source`, a path, URL or open file, in blocks of bounded size."""
    with open_binary(source) if isinstance(source, str) else nullcontext(source) as file:
        file.seek(start)
        while start < stop and (block := file.read(min(READ_BLOCK_BYTES, stop - start))):
            start += len(block)
            yield block


def read_ranges(urls: Sequence[str], starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
    """Return bytes ``starts[i]`` to ``stops[i]`` of each ``urls[i]``, which are all on one file system.

    Object storage serves them concurrently.
    """
    paths_by_url = {}
    for url in set(urls):
        with open_file_system(url) as (_, paths_by_url[url]):
            pass
    with open_file_system(urls[0]) as (file_system, _):
        paths = [paths_by_url[url] for url in urls]
        return list(file_system.cat_ranges(paths, list(starts), list(stops), on_error="raise"))


def read_tail(url: str, byte_count: int) -> bytes:
    """Return the last `byte_count` bytes of the file at `url`, without downloading the rest."""
    size, _ = get_size_and_version(url)
    return read_ranges([url], [max(size - byte_count, 0)], [size])[0] if size else b""


def read_text(url: str, max_bytes: int | None = None) -> str:
    """Return the text of the UTF-8 file at `url`. Raise `HighbandError` if it has more than `max_bytes`."""
    try:
        content = read_bytes(url, -1 if max_bytes is None else max_bytes + 1)
        if max_bytes is not None and len(content) > max_bytes:
            raise HighbandError(f"{url}: is larger than {max_bytes:,} bytes: check that it is the right file")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise HighbandError(f"{url}: is not UTF-8 text: save it as UTF-8") from error
    except OSError as error:
        raise HighbandError(f"{url}: cannot be read: {error.strerror or error}") from error


def read_json(url: str) -> Any:
    """Return the value in the JSON file at `url`."""
    return msgspec.json.decode(read_bytes(url))
