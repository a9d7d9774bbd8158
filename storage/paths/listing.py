"""Listing the files in a directory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage.paths.reading import (
    get_remote_version,
    get_size_and_version,
    is_directory,
    is_file,
    open_file_system,
)
from highband.storage.paths.urls import WEB_PROTOCOLS, UrlParts, is_local, join, resolve_links

type SkipCallback = Callable[[str, str], None]  # takes an entry's relative name, and the reason for skipping it


class FileEntry(NamedTuple):
    """A file in a directory: its relative name, its size in bytes, and text that changes whenever it is written."""

    name: str
    size: int
    version: str


def walk_files(
    directory: str, excluded_directory: str | None = None, on_skip: SkipCallback = lambda name, reason: None
) -> Iterator[FileEntry]:
    """Yield each regular file under a directory, except hidden ones. Symbolic links are followed.

    Parameters
    ----------
    directory
        Path or URL of the directory.
    excluded_directory
        A directory that is not entered, such as the output of the same run.
    on_skip
        Called for pipes, devices, dangling links and unreadable directories, which are never opened.
    """
    if not is_local(directory):
        yield from _walk_remote(directory, excluded_directory, on_skip)
        return
    with _translate_listing_errors(directory):
        entries = list(os.scandir(directory))
    excluded = {resolve_links(directory), resolve_links(excluded_directory or directory)}
    yield from _walk_local(entries, "", excluded, on_skip)


def _walk_local(
    entries: list[os.DirEntry[str]], prefix: str, excluded: set[str], on_skip: SkipCallback
) -> Iterator[FileEntry]:
    """Yield the files under `entries`. `excluded` includes their ancestors, since links may form a cycle."""
    for entry in entries:
        if entry.name.startswith("."):
            continue
        relative_name = prefix + entry.name
        try:
            status = entry.stat()
            children = list(os.scandir(entry.path)) if entry.is_dir() else None
        except OSError as error:
            is_dangling = entry.is_symlink() and isinstance(error, FileNotFoundError)
            on_skip(
                relative_name, "is a dangling symbolic link" if is_dangling else f"cannot be read: {error.strerror}"
            )
            continue
        if entry.is_file():
            yield FileEntry(relative_name, status.st_size, str(status.st_mtime_ns))
        elif children is None:
            on_skip(relative_name, "is a pipe, a socket or a device, not a file")
        elif (target := resolve_links(entry.path)) not in excluded:
            yield from _walk_local(children, f"{relative_name}/", excluded | {target}, on_skip)


def _walk_remote(directory: str, excluded_directory: str | None, on_skip: SkipCallback) -> Iterator[FileEntry]:
    for relative_name, details in _list_remote(directory).items():
        url = join(directory, relative_name)
        is_hidden = "/." in f"/{relative_name}"
        is_excluded = excluded_directory and resolve_links(url).startswith(f"{resolve_links(excluded_directory)}/")
        if is_hidden or is_excluded:
            continue
        if details.get("type") != "link" and details.get("size") is not None:
            yield FileEntry(relative_name, *get_remote_version(url, details))
        elif details.get("type") != "link" or is_file(url):
            yield FileEntry(relative_name, *get_size_and_version(url))
        else:
            on_skip(relative_name, "is a link on a server that does not lead to a file")


def _list_remote(directory: str) -> dict[str, dict[str, Any]]:
    """Return fsspec's details of each file under `directory`, by relative name."""
    with _translate_listing_errors(directory), open_file_system(directory, "list") as (file_system, path):
        prefix = f"{path.rstrip('/')}/" if path else ""
        is_web = UrlParts.from_url(directory).protocol in WEB_PROTOCOLS
        files = file_system.find(prefix if is_web else path, detail=True)
    return {
        key.removeprefix(prefix): details
        for key, details in files.items()
        if key.startswith(prefix) and not key.endswith("/")
    }


def list_files_recursively(directory: str) -> list[str]:
    """Return the sorted relative names of all entries under `directory` that are not directories, hidden or not.

    Symbolic links are listed and not followed. A directory that does not exist is empty.
    """
    if not is_local(directory):
        return sorted(_list_remote(directory))
    names = []
    for root, directories, files in os.walk(directory):
        links = [directory for directory in directories if os.path.islink(os.path.join(root, directory))]
        names += [os.path.relpath(os.path.join(root, entry), directory) for entry in files + links]
    return sorted(names)


def list_names(directory: str) -> list[str]:
    """Return the sorted names of the files and directories directly in `directory`, from a single listing."""
    with _translate_listing_errors(directory):
        if is_local(directory):
            return sorted(os.listdir(directory))
        with open_file_system(directory, "list") as (file_system, path):
            return sorted(entry.rstrip("/").rpartition("/")[2] for entry in file_system.ls(path, detail=False))


def list_files(directory: str) -> list[str]:
    """Return the sorted names of the files directly in `directory`."""
    return [name for name in list_names(directory) if not is_directory(join(directory, name))]


@contextmanager
def _translate_listing_errors(directory: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HighbandError(f"{directory}: cannot be listed: {error.strerror}") from error
