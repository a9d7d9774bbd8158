"""Conversion between Datasets and the files of a zarr group.

zarr encodes into memory, and `paths` writes the files. So zarr never parses, expands or clears a user's path, and
every file's name is known before it is written.
"""

import math
import warnings
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
lazy import xarray
lazy import zarr
lazy from zarr.abc.store import Store
lazy from zarr.buffer import cpu
lazy from zarr.codecs import Crc32cCodec, ZstdCodec
lazy from zarr.storage import LocalStore, MemoryStore

from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.datasets import schema
from highband.storage.outputs.manifests import METADATA_NAME
lazy from highband.storage.datasets.remote_store import RemoteZarrStore

type FileContents = dict[str, bytes]  # by relative name

UNCOMPRESSED_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def encode_dataset(
    kind: schema.Kind, dataset: xarray.Dataset, deferred_sizes: Mapping[str, int]
) -> tuple[FileContents, list[str]]:
    """Encode `dataset` as a zarr group.

    Parameters
    ----------
    kind
        The schema that declares the variables.
    dataset
        The variables and attributes.
    deferred_sizes
        The final size of each dimension that is empty in `dataset`, and that `encode_rows` will fill.

    Returns
    -------
    files : dict
        The content of each file, by relative name.
    deferred_chunks : list of str
        The relative names of the chunks that are still to be written.
    """
    buffers: dict[str, Any] = {}
    zarr_store = MemoryStore(buffers)
    encoding = {name: _choose_encoding(kind, str(name), variable) for name, variable in dataset.variables.items()}
    dataset.to_zarr(zarr_store, zarr_format=3, consolidated=False, encoding=encoding, write_empty_chunks=True)
    deferred_chunks = []
    for name, variable in dataset.variables.items():
        if not deferred_sizes.keys().isdisjoint(variable.dims):
            array = zarr.open_array(zarr_store, path=str(name), mode="r+", zarr_format=3)
            array.resize(tuple(deferred_sizes.get(str(dimension), size) for dimension, size in variable.sizes.items()))
            deferred_chunks += _list_chunk_names(array)
    with warnings.catch_warnings(action="ignore"):  # not in the zarr 3 standard, but xarray looks for it first
        zarr.consolidate_metadata(zarr_store)
    return _convert_to_bytes(buffers), deferred_chunks


def _choose_encoding(kind: schema.Kind, name: str, variable: xarray.Variable) -> dict[str, Any]:
    """Return the chunks and codecs of the variable `name`. Each chunk ends in a checksum, which zarr verifies."""
    compressors = [ZstdCodec()] if schema.get_declaration(kind, name).is_compressible else []
    chunks = tuple(schema.CHUNK_SIZES.get(str(dimension), max(size, 1)) for dimension, size in variable.sizes.items())
    return {"chunks": chunks, "compressors": (*compressors, Crc32cCodec())}


def _list_chunk_names(array: zarr.Array[Any]) -> list[str]:
    return ["/".join([array.path, "c", *map(str, index)]) for index in product(*map(range, array.cdata_shape))]


def encode_rows(metadata: bytes, start: int, values: Array) -> FileContents:
    """Return the chunks that hold `values` from row `start` on, in the array that has this `metadata`.

    Two writers must not share a chunk, so the rows start on a chunk boundary, and end on one or at the array's end.
    """
    buffers: dict[str, Any] = {METADATA_NAME: cpu.Buffer.from_bytes(metadata)}
    array = zarr.open_array(MemoryStore(buffers), mode="r+", zarr_format=3).with_config({"write_empty_chunks": True})
    stop = start + len(values)
    if start % array.chunks[0] or (stop % array.chunks[0] and stop != array.shape[0]):
        raise ValueError(f"rows must fill whole chunks of {array.chunks[0]}, got {start} to {stop}")
    array[start:stop] = values
    del buffers[METADATA_NAME]
    return _convert_to_bytes(buffers)


def _convert_to_bytes(buffers: Mapping[str, Any]) -> FileContents:
    return {name: buffer.to_bytes() for name, buffer in buffers.items()}


def create_memory_store(files: FileContents) -> Store:
    """Return a read-only zarr store of `files`."""
    return MemoryStore({name: cpu.Buffer.from_bytes(content) for name, content in files.items()}, read_only=True)


def open_array(url: str, name: str) -> zarr.Array[Any]:
    """Open the variable `name` of the group at `url`, from its own metadata and not the consolidated copy."""
    zarr_store = LocalStore(Path(url), read_only=True) if paths.is_local(url) else RemoteZarrStore(url)
    return zarr.open_array(zarr_store, path=name, mode="r", zarr_format=3)


def read_array(url: str, name: str, rows: slice | None = None) -> Array:
    """Return the values of the variable `name` of the group at `url`, or only these `rows`."""
    return np.asarray(open_array(url, name)[... if rows is None else rows])


def read_array_unverified(url: str, name: str) -> Array:
    """Return what `read_array` does, for a caller that verifies a checksum of its own.

    An uncompressed matrix in one chunk is read without importing zarr, which nearly doubles a short command's time.
    """
    metadata = paths.read_json(paths.join(url, name, METADATA_NAME))
    shape = metadata["shape"]
    is_one_matrix = len(shape) == 2 and metadata["chunk_grid"]["configuration"]["chunk_shape"] == shape
    if not is_one_matrix or metadata["codecs"] != UNCOMPRESSED_CODECS or metadata["data_type"] != "float32":
        return read_array(url, name)
    chunk = paths.read_bytes(paths.join(url, name, "c/0/0"))
    return np.frombuffer(chunk, "<f4", math.prod(shape)).reshape(shape).astype(np.float32)
