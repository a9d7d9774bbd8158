"""Absolute local paths and fsspec URLs, as strings that mean the same on every machine.

A path is literal: no character of it or of an object's key is a pattern. ``::`` chains URLs only after a cache
(``simplecache::s3://calls``) or an archive (``zip://day1::calls.zip``). `outputs` decides what may be replaced.
"""

# ruff: noqa: F401
from highband.storage.paths.listing import list_files, list_files_recursively, list_names, walk_files
from highband.storage.paths.passwords import bind_passwords, redact_passwords
from highband.storage.paths.reading import (
    exists,
    find_unreachable,
    get_change_time,
    get_size_and_version,
    is_directory,
    is_file,
    open_binary,
    read_blocks,
    read_bytes,
    read_json,
    read_ranges,
    read_tail,
    read_text,
)
from highband.storage.paths.urls import (
    TEMPORARY_SUFFIX,
    Location,
    UrlParts,
    create_temporary_name,
    get_name,
    get_parent,
    is_local,
    is_root,
    is_same_path,
    join,
    make_absolute,
    resolve_links,
)
from highband.storage.paths.writing import (
    WriteError,
    attribute_write_errors,
    create_parent_directory,
    move_file,
    reject_read_only_protocol,
    remove_empty_directory,
    remove_file,
    translate_write_errors,
    write_atomically,
    write_bytes,
    write_exclusively,
)
