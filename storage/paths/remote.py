"""Connections to remote file systems, whose many exception types all become `OSError`."""

import errno
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

lazy import fsspec

from highband.storage.paths.passwords import insert_password, redact_passwords
from highband.storage.paths.urls import SERVER_PROTOCOLS, UrlParts
lazy from highband.storage.paths.ftp import FtpServer
lazy from highband.storage.paths.servers import ServerFileSystem
lazy from highband.storage.paths.sftp import SftpServer

MAX_IDLE_SECONDS = 10  # servers drop idle connections, so an older one is not reused
EXTRAS = {"s3": "s3", "sftp": "sftp", "ssh": "sftp"}  # of highband, by protocol
S3_PERMISSIONS = {
    "read": "s3:GetObject, and s3:ListBucket, without which S3 also denies access to a key that does not exist",
    "list": "s3:ListBucket",
    "write": "s3:PutObject",
    "remove": "s3:DeleteObject",
}

# A connection to a server serves one thread at a time. Idle ones wait here, with the time of their last use.
_idle_connections: defaultdict[tuple[int, str], list[tuple[ServerFileSystem, float]]] = defaultdict(list)


@contextmanager
def connect(url: str, operation: str = "read") -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Yield the file system of `url`, with no cache in front of it, and the path of `url` on it.

    Parameters
    ----------
    url
        A URL that is not inside an archive.
    operation
        ``read``, ``list``, ``write`` or ``remove``: what the block does, for the remedy in an error.

    Raises
    ------
    OSError
        For any failure to connect, or in the block. Its ``filename`` is `url`, and its ``strerror`` the reason.
    """
    parts = UrlParts.from_url(url)
    path = insert_password(parts.protocol, parts.path)
    with translate_errors(url, operation):
        if parts.protocol in SERVER_PROTOCOLS:
            authority, _, path = path.partition("/")
            with _borrow_connection(f"{parts.protocol}://{authority}") as server:
                yield server, f"/{path}"
        else:
            # fsspec takes `::` for a chain even inside a key, so a NUL, which no path contains, stands in for it.
            escaped_url = f"{parts.protocol}://{path.replace('::', '\0')}"
            file_system, path = fsspec.url_to_fs(escaped_url, use_listings_cache=False)
            yield file_system, path.replace("\0", "::")


@contextmanager
def translate_errors(url: str, operation: str = "read") -> Iterator[None]:
    """Convert any exception in the block to an `OSError` that names `url`, with a remedy if one is known."""
    protocol = UrlParts.from_url(url).protocol
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    except Exception as error:
        code = getattr(error, "errno", None) or errno.EIO
        reason = redact_passwords(getattr(error, "strerror", None) or str(error) or type(error).__name__)
        if isinstance(error, ImportError) and protocol in EXTRAS:
            reason = f"install highband[{EXTRAS[protocol]}]"
        elif isinstance(error, PermissionError) and protocol == "s3":
            code, reason = errno.EACCES, f"{reason}: check the credentials, and grant {S3_PERMISSIONS[operation]}"
        raise OSError(code, reason, url) from None  # the original's message may contain the password


@contextmanager
def _borrow_connection(server_url: str) -> Iterator[ServerFileSystem]:
    idle = _idle_connections[os.getpid(), server_url]  # a forked process must not use its parent's sockets
    server = _pop_recent_connection(idle) or _open_connection(server_url)
    try:
        yield server
    except FileNotFoundError:
        idle.append((server, time.monotonic()))
        raise
    except BaseException:
        server.close()
        raise
    idle.append((server, time.monotonic()))


def _pop_recent_connection(idle: list[tuple[ServerFileSystem, float]]) -> ServerFileSystem | None:
    with suppress(IndexError):
        while True:
            server, last_used = idle.pop()
            if time.monotonic() - last_used < MAX_IDLE_SECONDS:
                return server
            server.close()
    return None


def _open_connection(server_url: str) -> ServerFileSystem:
    parts = urlsplit(server_url)
    if not (host := parts.hostname):
        raise ValueError("the URL names no host")
    credentials = {"username": parts.username, "password": parts.password}
    options: dict[str, Any] = {name: unquote(value) for name, value in credentials.items() if value}
    if parts.port:
        options["port"] = parts.port
    return FtpServer(host, **options) if parts.scheme == "ftp" else SftpServer(host, **options)
