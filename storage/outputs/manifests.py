"""Manifests: which files in the directory of a store or model are highband's, and how new ones replace them.

A manifest is an empty zarr group inside the directory, so that zarr and xarray ignore it without a warning.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from highband.storage import paths
from highband.storage.outputs.status import OutputStatus, OverwriteError, check_writable

METADATA_NAME = "zarr.json"
MANIFEST_NAME = f"manifest/{METADATA_NAME}"

# Format 1 had no manifest, but its arrays had fixed names.
FORMAT_1_ARRAYS = {
    "store": r"features|targets|name|length",
    "model": r"(feature|target)_(mean|scale)|projection|(levels|shape|gain)_\d+_(weights|means|covariances|parents)",
}


class Manifest(msgspec.Struct):
    """The `kind` of group in a directory, ``store`` or ``model``, and the relative names of its `files`."""

    kind: str = msgspec.field(name="highband")
    files: list[str]


def read_attributes(url: str) -> dict[str, Any]:
    """Return the attributes in the zarr metadata file at `url`, or none if it is missing or malformed."""
    with suppress(ValueError, RecursionError, OSError):
        if paths.exists(url):
            match paths.read_json(url):
                case {"attributes": dict(attributes)}:
                    return attributes
    return {}


def read_manifest(directory: str) -> Manifest | None:
    """Return the manifest of the store or model in `directory`, even a damaged one, or None if there is neither."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(read_attributes(paths.join(directory, MANIFEST_NAME)), Manifest)
    attributes = read_attributes(paths.join(directory, METADATA_NAME))
    kind = attributes.get("highband")
    if not isinstance(kind, str) or kind not in FORMAT_1_ARRAYS:
        return None
    variables = attributes.get("variables")
    if isinstance(variables, dict):  # the manifest itself is damaged
        pattern = "|".join(re.escape(str(name)) for name in variables)
        return Manifest(kind, [*_list_array_files(directory, pattern), MANIFEST_NAME])
    return Manifest(kind, _list_array_files(directory, FORMAT_1_ARRAYS[kind]))


def _list_array_files(directory: str, name_pattern: str) -> list[str]:
    """Return the group's metadata file, and the metadata and chunks of the arrays that match `name_pattern`."""
    key_pattern = re.compile(rf"zarr\.json|({name_pattern})/(zarr\.json|c(/\d+)*)")
    return [name for name in paths.list_files_recursively(directory) if key_pattern.fullmatch(name)]


def write_manifest(directory: str, kind: str, files: Iterable[str]) -> None:
    """Record `files` as highband's. Call it before writing them, so that a killed run leaves none unrecorded."""
    manifest = Manifest(kind, sorted({*files, METADATA_NAME, MANIFEST_NAME}))
    group = {"zarr_format": 3, "node_type": "group", "attributes": manifest}
    paths.write_bytes(paths.join(directory, MANIFEST_NAME), msgspec.json.encode(group))


def get_status(directory: str, kind: str) -> OutputStatus:
    """Return the status of `directory` as the output of a new `kind`. One with only hidden files is `MISSING`."""
    if not paths.is_directory(directory):
        return OutputStatus.FOREIGN if paths.exists(directory) else OutputStatus.MISSING
    if manifest := read_manifest(directory):
        return OutputStatus.STALE if manifest.kind == kind else OutputStatus.OTHER_COMMAND
    is_empty = all(name.startswith(".") for name in paths.list_files_recursively(directory))
    return OutputStatus.MISSING if is_empty else OutputStatus.FOREIGN


def check_replaceable(directory: str, kind: str) -> OutputStatus:
    """Return the status of `directory`. Raise `OverwriteError` or `WriteError` unless a `kind` may be written there."""
    paths.reject_read_only_protocol(directory)
    status = get_status(directory, kind)
    if status.is_protected:
        raise OverwriteError(f"{directory}: exists and is not a highband {kind}: choose another name")
    check_writable(paths.join(directory, METADATA_NAME) if paths.exists(directory) else directory)
    return status


def prepare_directory(directory: str, kind: str, files: list[str]) -> None:
    """Remove highband's files from `directory`, and record the `files` that will follow. Foreign files stay.

    If a foreign file has a name that is needed, raise `OverwriteError` before anything is changed.
    """
    check_replaceable(directory, kind)
    existing = set(paths.list_files_recursively(directory))
    owned = _select_owned_files(directory, existing)
    required = {*files, METADATA_NAME, MANIFEST_NAME}
    required_directories = {parent for name in required for parent in _list_parents(name)}
    for name in sorted(existing - owned):
        if name in required or name in required_directories or not required.isdisjoint(_list_parents(name)):
            raise OverwriteError(f"{paths.join(directory, name)}: {OutputStatus.FOREIGN.value}: move it")
    write_manifest(directory, kind, owned | required)
    _remove_files(directory, owned - {MANIFEST_NAME})
    write_manifest(directory, kind, required)


def remove_group(directory: str) -> None:
    """Remove the files of the store or model in `directory`, and the subdirectories that this leaves empty."""
    owned = _select_owned_files(directory, set(paths.list_files_recursively(directory)))
    _remove_files(directory, owned - {MANIFEST_NAME})
    _remove_files(directory, owned & {MANIFEST_NAME})


def remove_empty_parents(directory: str, names: Iterable[str]) -> None:
    """Remove the empty subdirectories of `directory` that contained the files `names`, deepest first."""
    for parent in sorted({parent for name in names for parent in _list_parents(name)}, reverse=True):
        paths.remove_empty_directory(paths.join(directory, parent))


def _select_owned_files(directory: str, existing: set[str]) -> set[str]:
    """Return those of `existing` that the manifest lists. So it cannot point outside `directory`, or through a link."""
    manifest = read_manifest(directory)
    return existing.intersection(manifest.files) if manifest else set()


def _remove_files(directory: str, names: set[str]) -> None:
    for name in sorted(names, key=lambda name: name != METADATA_NAME):  # the completion marker goes first
        paths.remove_file(paths.join(directory, name))
    remove_empty_parents(directory, names)


def _list_parents(name: str) -> list[str]:
    components = name.split("/")
    return ["/".join(components[:depth]) for depth in range(1, len(components))]
