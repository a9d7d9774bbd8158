"""The syntax of paths and URLs: making them absolute, joining them and splitting them."""

import os
import posixpath
import re
import uuid
from contextlib import suppress
from typing import NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage.paths.passwords import extract_password, redact_passwords

ARCHIVE_PROTOCOLS = ("zip", "tar", "libarchive")
WEB_PROTOCOLS = ("http", "https")
SERVER_PROTOCOLS = ("ftp", "sftp", "ssh")  # unlike object storage, these have directories and no atomic upload
TEMPORARY_SUFFIX = ".highband-partial"
URL = re.compile(r"(?P<caches>(?:[a-z]*cached?::)*)(?P<protocol>[a-zA-Z][a-zA-Z0-9+]+)://(?P<path>.*)", re.DOTALL)

type Location = str | os.PathLike[str]


class UrlParts(NamedTuple):
    """The parts of ``CACHES PROTOCOL://PATH::ARCHIVE``. `path` includes any host. A local path has only a `path`."""

    caches: str
    protocol: str
    path: str
    archive: str

    @classmethod
    def from_url(cls, url: str) -> UrlParts:
        """Split `url`, a local path or a URL."""
        match = URL.fullmatch(url)
        if match is None:
            return cls("", "", url, "")
        caches, protocol, path = match.groups()
        archive = ""
        if protocol in ARCHIVE_PROTOCOLS:
            path, _, archive = path.partition("::")
        return cls(caches, protocol, path, archive)

    def with_path(self, path: str) -> str:
        """Return the URL of another `path` on the same file system."""
        prefix = f"{self.caches}{self.protocol}://" if self.protocol else ""
        return f"{prefix}{path}::{self.archive}" if self.archive else prefix + path


def is_local(url: str) -> bool:
    """Return whether `url` is a path on this machine."""
    return url.startswith("/") or URL.match(url) is None


def make_absolute(location: Location, base: str = ".") -> str:
    """Convert a user's `location` to the form that the rest of this package takes.

    Parameters
    ----------
    location
        A path or URL. A name that exists in `base` is literal, even if it begins like a URL or with ``~``.
    base
        The directory, local or remote, to which a relative `location` refers.

    Returns
    -------
    str
        An absolute path, or a URL without its password: see `bind_passwords`.
    """
    text = str(location) if hasattr(location, "protocol") else os.fspath(location)  # a UPath may be remote
    text = text.removeprefix("file://")
    if "\0" in text:
        raise HighbandError(f"{redact_passwords(text)!r}: is not a path: it contains a NUL character")
    if text.startswith("~") or not is_local(text):
        is_literal = is_local(base) and os.path.lexists(os.path.join(base, text.partition("/")[0]))
        if not is_literal and not is_local(text):
            return _normalize_url(UrlParts.from_url(text), base)
        if not is_literal:
            text = os.path.expanduser(text)
    if is_local(base) or os.path.isabs(text):
        return _normalize_path(os.path.join(base, text))
    directory = UrlParts.from_url(base)
    return directory.with_path(posixpath.normpath(posixpath.join(directory.path, text)))


def _normalize_path(path: str) -> str:
    """Make `path` absolute. ``link/..`` is the parent of the link's target, so the text alone cannot resolve it."""
    prefix, separator, remainder = path.rpartition("/../")
    return os.path.abspath(os.path.join(os.path.realpath(prefix + separator), remainder) if separator else path)


def _normalize_url(parts: UrlParts, base: str) -> str:
    if parts.archive:
        return parts._replace(archive=make_absolute(parts.archive, base)).with_path(parts.path.rstrip("/"))
    return parts.with_path(extract_password(parts.protocol, parts.path).rstrip("/"))


def join(url: str, *names: str) -> str:
    """Return the path or URL of `names` inside the directory `url`."""
    if url.startswith("/"):
        return "/".join([url.rstrip("/"), *names])
    directory = UrlParts.from_url(url)
    path = directory.path.rstrip("/")
    return directory.with_path("/".join([path, *names] if path else names))


def get_name(url: str) -> str:
    """Return the last component of `url`, without the query of a web address."""
    parts = UrlParts.from_url(url)
    path = parts.path.partition("?")[0] if parts.protocol in WEB_PROTOCOLS else parts.path
    return posixpath.basename(path or parts.archive)


def get_parent(url: str) -> str:
    """Return the directory that contains `url`."""
    parts = UrlParts.from_url(url)
    return parts.with_path(posixpath.dirname(parts.path))


def is_root(url: str) -> bool:
    """Return whether `url` is a whole bucket or server, so that nothing can be written beside it."""
    return not is_local(url) and "/" not in UrlParts.from_url(url).path


def resolve_links(url: str) -> str:
    """Return `url` with its symbolic links resolved, and without any cache prefix."""
    if is_local(url):
        return os.path.realpath(url)
    return url.removeprefix(UrlParts.from_url(url).caches)


def is_same_path(first: str, second: str) -> bool:
    """Return whether `first` and `second` are one file or directory, through links or not."""
    if is_local(first) and is_local(second):
        with suppress(OSError):  # one of them does not exist yet
            return os.path.samefile(first, second)
    return resolve_links(first) == resolve_links(second)


def create_temporary_name() -> str:
    """Return a unique hidden name for a file or directory that is still being written."""
    return f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
