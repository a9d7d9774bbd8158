"""Training checkpoints: small Datasets, each zipped into one file so that it is written atomically."""

import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
lazy import xarray

from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
from highband.storage import paths
from highband.storage.datasets import groups, schema, zarr_io
from highband.storage.outputs import scratch

KIND: schema.Kind = "checkpoint"


class Checkpoint(NamedTuple):
    """The arguments of `save_checkpoint`. `attributes` also holds ``format`` and ``recipe``."""

    arrays: dict[str, Array]
    attributes: dict[str, Any]


def save_checkpoint(url: str, arrays: Mapping[str, Array], recipe: Recipe, **attributes: Any) -> None:
    """Replace the checkpoint at `url` with `arrays`, `recipe`, and JSON-serializable `attributes`."""
    stored = {"highband": KIND, "format": schema.FORMAT_VERSION, "recipe": recipe, **attributes}
    dataset = schema.build_dataset(KIND, arrays, msgspec.to_builtins(stored, enc_hook=np.generic.item))
    files, _ = zarr_io.encode_dataset(KIND, dataset, {})
    with scratch.create_archive(url) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def load_checkpoint(url: str) -> Checkpoint | None:
    """Return the checkpoint at `url`, or None if it is missing, damaged or of another format: its work is redone."""
    try:
        with paths.open_binary(url) as file, zipfile.ZipFile(file) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        dataset = xarray.open_zarr(zarr_io.create_memory_store(files), chunks=None, mask_and_scale=False).load()
    except (*groups.CORRUPTION_ERRORS, zipfile.BadZipFile, EOFError):
        return None
    if dataset.attrs.get("highband") != KIND or dataset.attrs.get("format") != schema.FORMAT_VERSION:
        return None
    return Checkpoint({str(name): variable.values for name, variable in dataset.variables.items()}, dataset.attrs)
