"""Writing files atomically, and removing them one at a time. `outputs` decides which may be replaced or removed."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from highband.pipeline.errors import HighbandError
from highband.storage.paths import remote
from highband.storage.paths.reading import DISK_FULL_ERRORS
from highband.storage.paths.urls import (
    ARCHIVE_PROTOCOLS,
    SERVER_PROTOCOLS,
    WEB_PROTOCOLS,
    UrlParts,
    create_temporary_name,
    is_local,
    join,
    resolve_links,
)


class WriteError(HighbandError):
    """The file or directory at `url` cannot be written, for the given `reason`. `code` is an `errno` value, or None."""

    def __init__(self, url: str, reason: str, code: int | None = None) -> None:
        super().__init__(url, reason, code)
        self.url = url
        self.reason = reason
        self.code = code

    def __str__(self) -> str:
        return f"{self.url}: cannot be written: {self.reason}"


def reject_read_only_protocol(url: str) -> None:
    """Raise `WriteError` if `url` is in an archive or on the web."""
    if not is_local(url) and UrlParts.from_url(url).protocol in (*ARCHIVE_PROTOCOLS, *WEB_PROTOCOLS):
        raise WriteError(url, "it can only be read: write to a directory or to object storage")


@contextmanager
def translate_write_errors(url: str) -> Iterator[None]:
    """Convert any `OSError` in the block to a `WriteError` that names `url`."""
    try:
        yield
    except OSError as error:
        raise WriteError(url, error.strerror or str(error), error.errno) from error


@contextmanager
def attribute_write_errors(url: str, local_path: str) -> Iterator[None]:
    """Convert the errors of writing `local_path` to a `WriteError` that names `url`, the file that it will become.

    Other errors pass, since the block may also read inputs. A failed ``write`` names no file, so its code decides.
    """
    try:
        yield
    except OSError as error:
        if error.filename != local_path and (error.filename or error.errno not in DISK_FULL_ERRORS):
            raise
        reason = os.strerror(error.errno) if error.errno else str(error)
        if not is_local(url):
            reason += f" in {os.path.dirname(local_path)}: set TMPDIR"
        raise WriteError(url, reason, error.errno) from error


@contextmanager
def write_atomically(url: str, scratch_directory: str | None = None) -> Iterator[str]:
    """Yield a temporary local path, whose file replaces `url` atomically if the block succeeds.

    Parameters
    ----------
    url
        Path or URL of the file. Missing directories are created. If it is a symbolic link, its target is replaced.
    scratch_directory
        Where the temporary file of a local `url` lies, so that what a killed process leaves can be found and removed.
        By default it lies beside `url`.

    Raises
    ------
    WriteError
        If the file cannot be written, as on a full disk.
    """
    reject_read_only_protocol(url)
    if not is_local(url):
        directory = tempfile.gettempdir()
    elif os.path.islink(url):
        url = resolve_links(url)
        directory = os.path.dirname(url)
    else:
        directory = scratch_directory or os.path.dirname(url)
    if is_local(url):
        create_parent_directory(url)
    temporary_path = join(directory, create_temporary_name())
    try:
        with attribute_write_errors(url, temporary_path):
            yield temporary_path
        if is_local(url):
            move_file(temporary_path, url)
        else:
            with translate_write_errors(url), remote.connect(url, "write") as (file_system, path):
                file_system.put_file(temporary_path, path)
    finally:
        with suppress(OSError):
            os.remove(temporary_path)


def create_parent_directory(path: str) -> None:
    """Create the directory of the local file `path`, and its ancestors, unless it exists."""
    if not os.path.isdir(directory := os.path.dirname(path)):
        with translate_write_errors(path):
            os.makedirs(directory, exist_ok=True)


def move_file(source: str, target: str) -> None:
    """Move the local file `source` to `target` atomically. Across file systems, it is first copied beside `target`."""
    with translate_write_errors(target):
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with write_atomically(target) as temporary_path:
                shutil.copyfile(source, temporary_path)


def write_bytes(url: str, content: bytes) -> None:
    """Write `content` to `url` atomically. Use `outputs.OutputFile` for a file in a user's directory."""
    if is_local(url):
        with write_atomically(url) as temporary_path, open(temporary_path, "wb") as file:
            file.write(content)
        return
    reject_read_only_protocol(url)
    with translate_write_errors(url), remote.connect(url, "write") as (file_system, path):
        file_system.pipe_file(path, content)


def write_exclusively(url: str, content: bytes) -> None:
    """Create the file `url` with `content`. Raise `WriteError` if it exists: the file system decides a race."""
    with translate_write_errors(url):
        if is_local(url):
            with open(url, "xb") as file:
                file.write(content)
        else:
            with remote.connect(url, "write") as (file_system, path):
                file_system.pipe_file(path, content, mode="create")


def remove_file(url: str) -> None:
    """Remove the one file at `url`, if it exists. Raise `HighbandError` if it cannot be removed."""
    try:
        if is_local(url):
            os.remove(url)
        else:
            with remote.connect(url, "remove") as (file_system, path):
                file_system.rm_file(path)  # `rm` would expand patterns
    except FileNotFoundError:
        pass
    except OSError as error:
        raise HighbandError(f"{url}: cannot be removed: {error.strerror}") from error


def remove_empty_directory(url: str) -> None:
    """Remove the directory `url` if it is empty. Object storage has no directories."""
    with suppress(OSError):
        if is_local(url):
            os.rmdir(url)
        elif UrlParts.from_url(url).protocol in SERVER_PROTOCOLS:
            with remote.connect(url, "remove") as (file_system, path):
                file_system.rmdir(path)
