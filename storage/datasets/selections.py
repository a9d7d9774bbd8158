"""Selections: subsets of a store that a user made with xarray, written as stores of their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
lazy import xarray

from highband.pipeline.dsp.frames import FRAME_RATE
from highband.pipeline.errors import HighbandError
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
from highband.storage.checksums import compute_checksum
from highband.storage.datasets import features, schema
from highband.storage.outputs import compute_cache_key

BLOCK_FRAMES = 8 * features.CHUNK_FRAMES  # in memory at once
DISPLAY_NAME = "the Dataset"


@dataclass(frozen=True, eq=False)
class Selection:
    """The selected frames of a Dataset, and the utterances that they form.

    The values are the Dataset's own, so the user's changes to them apply.
    """

    frames: xarray.Dataset
    utterances: list[features.Utterance]
    recipe: Recipe

    def __str__(self) -> str:
        return DISPLAY_NAME

    @classmethod
    def from_dataset(cls, dataset: xarray.Dataset) -> Selection:
        """Select the frames that remain in `dataset`, an opened store, and whose utterances remain too."""
        recipe = _read_recipe(dataset)
        dataset = _drop_masked_utterances(_add_frame_coordinates(_load_coordinates(dataset)))
        frames = _select_frame_variables(dataset, recipe)
        indices = dataset["frame_utterance"].values
        selected = np.flatnonzero(np.isin(indices, dataset["utterance"].values))
        if not len(selected):
            raise HighbandError(f"{DISPLAY_NAME} has no frames: select at least one")
        utterances = _split_into_utterances(dataset, indices[selected], dataset["time"].values[selected])
        return cls(frames.isel(frame=selected), utterances, recipe)

    @cached_property
    def cache_key(self) -> str:
        """The cache key of the selection's utterances and values."""
        checksum = compute_checksum(values.tobytes() for _, block in self._iter_blocks() for values in block.values())
        return compute_cache_key("features", self.recipe.front_end, self.recipe.channel, self.utterances, checksum)

    def save(self, url: str, work_directory: str) -> None:
        """Write the selection to `url` as a store that workers can read, staging it in `work_directory`."""
        file_count = len({utterance.name for utterance in self.utterances})
        hours = features.compute_hours(self.utterances, self.recipe)
        metadata = features.StoreMetadata(self.recipe, self.cache_key, file_count, hours, left_out={}, failed={})
        with features.create_store(url, work_directory, self.utterances, metadata) as staging:
            for start, variables in self._iter_blocks():
                features.write_frames(staging, start, variables)

    def _iter_blocks(self) -> Iterator[tuple[int, dict[str, Array]]]:
        templates = features.create_empty_variables(self.recipe)
        for start in range(0, self.frames.sizes["frame"], BLOCK_FRAMES):
            block = _compute_locally(self.frames.isel(frame=slice(start, start + BLOCK_FRAMES)))
            variables = {name: block[name].values.astype(template.dtype) for name, template in templates.items()}
            if not all(np.isfinite(values).all() for values in variables.values()):
                raise HighbandError(
                    f"{DISPLAY_NAME} contains NaN: pass drop=True to `where`, or check its store for missing files"
                )
            yield start, variables


def _read_recipe(dataset: xarray.Dataset) -> Recipe:
    try:
        return features.StoreMetadata.from_attributes(dataset.attrs, DISPLAY_NAME).recipe
    except msgspec.ValidationError as error:
        raise HighbandError(
            f"{DISPLAY_NAME} lacks a store's attributes ({error}): use xarray.open_zarr, and keep its attrs"
        ) from error


def _compute_locally[T: (xarray.Dataset, xarray.DataArray)](value: T) -> T:
    """Compute `value` in this process. Reading `values` would use whichever Dask client was created last."""
    return value.compute(scheduler="synchronous")


def _load_coordinates(dataset: xarray.Dataset) -> xarray.Dataset:
    """Load the variables of `dataset` that have at most one dimension, which are small beside the features."""
    labels = {name: variable for name, variable in dataset.variables.items() if variable.chunks and variable.ndim <= 1}
    return dataset.assign(_compute_locally(xarray.Dataset(labels)).variables)


def _add_frame_coordinates(dataset: xarray.Dataset) -> xarray.Dataset:
    """Add the coordinates that format 1 lacks. They follow from the lengths, unless frames have been removed."""
    if {"frame_utterance", "time", "utterance"} <= dataset.variables.keys():
        return dataset if "utterance" in dataset.dims else _restore_utterance_dimension(dataset)
    if "length" not in dataset or dataset["length"].values.sum() != dataset.sizes.get("frame"):
        raise HighbandError(
            f"{DISPLAY_NAME} has no `frame_utterance` coordinate: keep its coordinates,"
            " or if its store has format 1, prepare that again"
        )
    labels = features.build_frame_coordinates(dataset["length"].values, 0, dataset.sizes["frame"])
    coordinates = {name: ("frame", values) for name, values in labels.items()}
    return dataset.assign_coords(coordinates | {"utterance": ("utterance", np.arange(dataset.sizes["utterance"]))})


def _restore_utterance_dimension(dataset: xarray.Dataset) -> xarray.Dataset:
    """Restore the ``utterance`` dimension, which selecting a single utterance turns into scalars."""
    scalars = [name for name in ("utterance", "name", "speaker", "split") if name in dataset.coords]
    coordinates = {name: ("utterance", dataset[name].values.reshape(1)) for name in scalars}
    return dataset.drop_vars(scalars).assign_coords(coordinates)


def _drop_masked_utterances(dataset: xarray.Dataset) -> xarray.Dataset:
    """Drop the utterances that `where` masked: it repeats all frames for each utterance, with NaN for those."""
    for variable in dataset.data_vars.values():
        if {"frame", "utterance"} <= set(variable.dims) and variable.sizes["frame"]:
            first_frames = _compute_locally(variable.isel(frame=0)).transpose("utterance", ...)
            return dataset.isel(utterance=first_frames.notnull().values.any(axis=1))
    return dataset


def _select_frame_variables(dataset: xarray.Dataset, recipe: Recipe) -> xarray.Dataset:
    """Return the variables of `dataset` that training reads, with dimensions and columns in a store's order."""
    labels = schema.build_column_coordinates(recipe.front_end)
    variables = {}
    for name, template in features.create_empty_variables(recipe).items():
        dimensions = schema.get_declaration("store", name).dimensions or ()
        columns = {
            dimension: labels[dimension] for dimension in dimensions if dimension in dataset.indexes.keys() & labels
        }
        try:
            variable = dataset[name].sel(columns).variable
            if variable.sizes.get("utterance"):
                variable = variable.isel(utterance=0)
            variable = variable.transpose(*dimensions, ...)
            has_all_columns = variable.shape[1 : len(dimensions)] == template.shape[1:]
        except KeyError, ValueError:
            has_all_columns = False
        if not has_all_columns:
            raise HighbandError(f"{DISPLAY_NAME} lacks some of its `{name}`: select along `utterance` or `frame` only")
        variables[name] = variable
    return xarray.Dataset(variables)


def _split_into_utterances(dataset: xarray.Dataset, indices: Array, times: Array) -> list[features.Utterance]:
    """Return the runs of consecutive frames, given each frame's utterance index and time in seconds.

    Each run is an utterance of its own, since a model's context must not span a gap.
    """
    is_consecutive = (np.diff(indices) == 0) & (np.rint(np.diff(times) * FRAME_RATE) == 1)
    starts = np.r_[0, np.flatnonzero(~is_consecutive) + 1]
    lengths = np.diff(starts, append=len(indices))
    rows_by_index = {index: row for row, index in enumerate(dataset["utterance"].values.tolist())}
    if len(rows_by_index) < dataset.sizes["utterance"]:
        raise HighbandError(
            f"{DISPLAY_NAME} has two utterances with the same `utterance` index: prepare their corpora as one store"
        )
    rows = [rows_by_index[index] for index in indices[starts].tolist()]

    def get_column(name: str) -> list[str]:
        return dataset[name].values[rows].tolist() if name in dataset.variables else [""] * len(rows)

    columns = (get_column("name"), lengths.tolist(), get_column("speaker"), get_column("split"))
    return list(map(features.Utterance, *columns, strict=True))
