"""What stores and models share: a zarr group that xarray opens, a format version, and a completion marker.

The marker is the group's own metadata file, which is written last and removed first.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from highband.pipeline.errors import HighbandError
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.checksums import compute_checksum
from highband.storage.datasets import schema, zarr_io
from highband.storage.outputs import OutputStatus, Provenance, encode_json, manifests
from highband.storage.outputs.manifests import METADATA_NAME

COMMANDS = {"store": "prepare", "model": "train"}  # that write each kind
CHECKSUMMED_ATTRIBUTES = (
    *("recipe", "origin", "variables", "fingerprint", "diagonal", "about"),
    *("files", "hours", "left_out", "failed"),
)
VERIFY_BLOCK_ROWS = 8 * schema.CHUNK_SIZES["frame"]

# What zarr, its codecs and msgspec raise for files that are missing, truncated or malformed.
CORRUPTION_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError),
    *(ArithmeticError, RuntimeError, OSError, MemoryError),
)


class DamagedDatasetError(HighbandError):
    """A store or model cannot be used as it is."""

    def __init__(self, url: str, kind: schema.Kind, problem: str = "is damaged") -> None:
        super().__init__(url, kind, problem)

    def __str__(self) -> str:
        url, kind, problem = self.args
        return f"{url}: {problem}: copy the whole directory again, or {COMMANDS[kind]} it again"


def read_attributes(url: str) -> dict[str, Any]:
    """Return the unvalidated attributes of the store or model at `url`. Anything else has none."""
    stored = manifests.read_attributes(paths.join(url, METADATA_NAME)) if _may_be_directory(url) else {}
    return stored if "highband" in stored else {}


def get_kind(url: str) -> str | None:
    """Return ``store`` or ``model`` if `url` holds one, complete or not, and otherwise None."""
    manifest = manifests.read_manifest(url) if _may_be_directory(url) else None
    return manifest.kind if manifest else None


def _may_be_directory(url: str) -> bool:
    return not paths.is_local(url) or os.path.isdir(url)


def read_validated_attributes(url: str, kind: schema.Kind) -> dict[str, Any]:
    """Return the attributes at `url`. Raise `HighbandError` unless it is a complete `kind` in a supported format."""
    stored = read_attributes(url)
    if stored.get("highband") != kind:
        if get_kind(url) == kind:
            raise DamagedDatasetError(url, kind, "is unfinished or damaged")
        problem = f"is not a highband {kind}" if paths.exists(url) else f"no such {kind}"
        raise HighbandError(f"{url}: {problem}: `highband {COMMANDS[kind]}` makes one")
    version = stored.get("format")
    if type(version) is not int or version < 1:
        raise DamagedDatasetError(url, kind, f"is damaged: `format` must be a positive integer, got {version!r}")
    if version > schema.FORMAT_VERSION:
        raise HighbandError(f"{url}: has format {version}, newer than {schema.FORMAT_VERSION}: upgrade highband")
    if stored.get("complete") is not True:
        raise HighbandError(f"{url}: is unfinished: repeat the command that was writing it")
    return stored


def check_output(url: str, kind: schema.Kind, cache_key: str = "") -> OutputStatus:
    """Decide whether the store or model at `url` may be skipped or written.

    Parameters
    ----------
    url
        Path or URL of the output.
    kind
        ``store`` or ``model``.
    cache_key
        The key that the new output would have. Without one, no output is current.

    Returns
    -------
    OutputStatus
        `MISSING`, `CURRENT` or `STALE`. An unfinished or damaged output is stale, and so is one with an input that
        was unreadable and no longer is.

    Raises
    ------
    OverwriteError
        If `url` holds anything but a `kind` of highband's.
    WriteError
        If the output is not current and cannot be written.
    """
    stored = read_attributes(url)
    recorded = Provenance(cache_key=str(stored.get("origin"))) if stored.get("highband") == kind else None
    status = OutputStatus.from_provenance(Provenance(cache_key=cache_key), recorded)
    has_new_input = status is OutputStatus.CURRENT and any(map(_is_readable, stored.get("unreadable", ())))
    if status is OutputStatus.CURRENT and not has_new_input and _is_intact(url, stored):
        return status
    return manifests.check_replaceable(url, kind)


def _compute_attribute_checksum(stored: Mapping[str, Any]) -> str:
    """Return the checksum of highband's own attributes in `stored`. A user may add others."""
    encoded = msgspec.json.encode([stored.get(key) for key in CHECKSUMMED_ATTRIBUTES], order="sorted")
    return compute_checksum([encoded], "sha256")[:16]


def _is_readable(url: str) -> bool:
    with suppress(OSError, HighbandError):
        return paths.is_file(url) and bool(paths.read_bytes(url, 1))
    return False


def _is_intact(url: str, stored: Mapping[str, Any]) -> bool:
    """Return whether the group at `url` is complete, and its `stored` attributes and chunks match their checksums."""
    is_complete = stored.get("complete") is True and stored.get("format") == schema.FORMAT_VERSION
    if not is_complete or stored.get("seal") != _compute_attribute_checksum(stored):
        return False
    manifest = manifests.read_manifest(url)
    if manifest is None or not set(manifest.files) <= set(paths.list_files_recursively(url)):
        return False
    try:
        for name, shape in stored["variables"].items():
            array = zarr_io.open_array(url, name)
            if list(array.shape) != shape:
                return False
            for row in range(0, shape[0], VERIFY_BLOCK_ROWS):
                array[row : row + VERIFY_BLOCK_ROWS]  # zarr verifies what it reads
    except CORRUPTION_ERRORS:
        return False
    return True


@contextmanager
def create_group(
    url: str,
    kind: schema.Kind,
    work_directory: str,
    arrays: Mapping[str, Array],
    group_attributes: Mapping[str, Any],
    deferred_sizes: Mapping[str, int] = frozendict(),
) -> Iterator[str]:
    """Write a store or model, which replaces `url` if the block succeeds.

    Parameters
    ----------
    url
        Path or URL of the output.
    kind
        ``store`` or ``model``.
    work_directory
        Where a local output is staged. A remote one is written in place, since object storage cannot rename.
    arrays
        The variables, by their names in `schema`.
    group_attributes
        Attributes to store beside the format's own.
    deferred_sizes
        The final size of each dimension that is empty in `arrays`, and that the block fills with `write_rows`.

    Yields
    ------
    str
        The staging directory, for `write_rows`.
    """
    manifests.check_replaceable(url, kind)
    dataset = schema.build_dataset(kind, arrays, {})
    shapes = {
        name: [deferred_sizes.get(str(dimension), size) for dimension, size in variable.sizes.items()]
        for name, variable in dataset.variables.items()
    }
    stored = msgspec.json.decode(encode_json({**group_attributes, "variables": shapes}))
    checksum = _compute_attribute_checksum(stored)
    dataset.attrs = {"highband": kind, "format": schema.FORMAT_VERSION, "complete": True, "seal": checksum, **stored}
    files, deferred_chunks = zarr_io.encode_dataset(kind, dataset, deferred_sizes)
    names = [*files, *deferred_chunks]
    staging = paths.join(work_directory, paths.create_temporary_name()) if paths.is_local(url) else url
    metadata = files.pop(METADATA_NAME)
    try:
        manifests.prepare_directory(staging, kind, names)
        for name, content in files.items():
            paths.write_bytes(paths.join(staging, name), content)
        yield staging
        paths.write_bytes(paths.join(staging, METADATA_NAME), metadata)
    except paths.WriteError as error:  # name the output, and not a chunk in the staging directory
        raise paths.WriteError(url, error.reason, error.code) from error
    if staging != url:
        _move_group(staging, paths.resolve_links(url), kind, names)


def write_rows(staging: str, name: str, start: int, values: Array) -> None:
    """Write `values` to whole chunks of the variable `name`, from row `start` on, in `create_group`'s `staging`."""
    metadata = paths.read_bytes(paths.join(staging, name, METADATA_NAME))
    for chunk_name, content in zarr_io.encode_rows(metadata, start, values).items():
        paths.write_bytes(paths.join(staging, name, chunk_name), content)


def _move_group(staging: str, target: str, kind: schema.Kind, names: list[str]) -> None:
    """Rename `staging` to a new `target` atomically. In an existing one, replace highband's files and keep others."""
    has_foreign_files = bool(set(paths.list_files_recursively(staging)) - {*names, manifests.MANIFEST_NAME})
    if not os.path.lexists(target) and not has_foreign_files:
        with suppress(OSError):  # another file system, or no parent yet
            os.rename(staging, target)
            return
    manifests.prepare_directory(target, kind, names)
    for name in sorted(names, key=lambda name: name == METADATA_NAME):
        paths.create_parent_directory(paths.join(target, name))
        paths.move_file(paths.join(staging, name), paths.join(target, name))
    manifests.remove_group(staging)
