"""Every stored variable, declared once: its dimensions and its description.

Variables are declared for each kind of Dataset: a store, a model or a checkpoint. A name in braces
matches any word, so that one declaration serves every head and level.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
lazy import xarray

from highband.pipeline.frontends.base import FrontEnd
from highband.pipeline.recipe import Recipe
from highband.pipeline.typing import Array
lazy from highband.pipeline.models.network.synthesis import list_parameter_names

type Kind = Literal["store", "model", "checkpoint"]

FORMAT_VERSION = 2
CHUNK_SIZES = {"frame": 16_384, "utterance": 16_384}  # along any other dimension, a variable is one chunk
NETWORK_WEIGHTS_DESCRIPTION = "weights of a network's step; the last row is its bias"


class VariableDeclaration(NamedTuple):
    """One array's declaration. If `dimensions` is None, it may have any number, which are named after it."""

    name: str
    dimensions: tuple[str, ...] | None
    description: str
    units: str = ""
    is_coordinate: bool = False
    is_compressible: bool = True

    @property
    def attributes(self) -> dict[str, str]:
        """The attributes that xarray shows beside the variable."""
        return {"long_name": self.description} | ({"units": self.units} if self.units else {})


def _declare_coordinate(name: str, dimension: str, description: str, units: str = "") -> VariableDeclaration:
    return VariableDeclaration(name, (dimension,), description, units, is_coordinate=True)


COLUMN_COORDINATES = (
    _declare_coordinate("feature", "feature", "name of a narrowband feature"),
    _declare_coordinate("feature_low_hz", "feature", "lower edge of a feature's band, or NaN", "Hz"),
    _declare_coordinate("feature_high_hz", "feature", "upper edge of a feature's band, or NaN", "Hz"),
    _declare_coordinate("target", "target", "name of a highband target"),
    _declare_coordinate("target_low_hz", "target", "lower edge of a target's band, or NaN", "Hz"),
    _declare_coordinate("target_high_hz", "target", "upper edge of a target's band, or NaN", "Hz"),
)

STORE_VARIABLES = (
    # These two barely compress, and are read many times.
    VariableDeclaration(
        "features", ("frame", "feature"), "narrowband features of a 10 ms frame", is_compressible=False
    ),
    VariableDeclaration("targets", ("frame", "target"), "highband targets of a 10 ms frame", is_compressible=False),
    *COLUMN_COORDINATES,
    _declare_coordinate("frame_utterance", "frame", "the utterance that a frame belongs to"),
    _declare_coordinate("time", "frame", "from the start of a frame's utterance", "s"),
    _declare_coordinate("utterance", "utterance", "number of an utterance"),
    _declare_coordinate("name", "utterance", "the corpus's name for an utterance's file"),
    _declare_coordinate("length", "utterance", "frames in an utterance"),
    _declare_coordinate("speaker", "utterance", "who speaks, or empty if that is not known"),
    _declare_coordinate("split", "utterance", "the part of the corpus that an utterance was taken from"),
)


def _declare_level(prefix: str) -> tuple[VariableDeclaration, ...]:
    """Declare one level of a tree: a joint mixture over standardized inputs, then targets."""
    component = f"{prefix}component"
    row = f"{prefix}row"
    column = f"{prefix}column"
    return (
        VariableDeclaration(f"{prefix}weights", (component,), "prior probability of a Gaussian"),
        VariableDeclaration(
            f"{prefix}means", (component, row), "mean of a Gaussian: standardised inputs, then targets"
        ),
        VariableDeclaration(f"{prefix}covariances", (component, row, column), "covariance of a Gaussian"),
        VariableDeclaration(f"{prefix}parents", (component,), "a Gaussian's parent in the level before"),
        VariableDeclaration(
            f"{prefix}flatness", (f"{prefix}parent",), "how evenly a parent's targets were spread, from 0 to 1"
        ),
    )


MODEL_VARIABLES = (
    *COLUMN_COORDINATES,
    VariableDeclaration("feature_mean", ("feature",), "subtracted from a feature to standardise it"),
    VariableDeclaration("feature_scale", ("feature",), "divides a feature to standardise it"),
    VariableDeclaration("target_mean", ("target",), "subtracted from a target to standardise it"),
    VariableDeclaration("target_scale", ("target",), "divides a target to standardise it"),
    VariableDeclaration("projection", ("stacked", "input"), "from stacked frames to a mixture's inputs"),
    _declare_coordinate("control", "control", "a synthesis parameter: its curve's name, and a frequency in Hz"),
    VariableDeclaration("network_output", ("output_in", "control"), NETWORK_WEIGHTS_DESCRIPTION, is_compressible=False),
    VariableDeclaration(
        "network_{step}", ("{step}_in", "{step}_out"), NETWORK_WEIGHTS_DESCRIPTION, is_compressible=False
    ),
    *_declare_level("{head}_{level}_"),
)

CHECKPOINT_VARIABLES = (
    *_declare_level(""),
    VariableDeclaration("states", ("state", "address"), "where the memberships of a level's states lie"),
    VariableDeclaration("{parameter}", None, "part of an optimiser's state"),
)

VARIABLES: dict[Kind, tuple[VariableDeclaration, ...]] = {
    "store": STORE_VARIABLES,
    "model": MODEL_VARIABLES,
    "checkpoint": CHECKPOINT_VARIABLES,
}


def get_declaration(kind: Kind, name: str, rank: int = 0) -> VariableDeclaration:
    """Return the declaration of the variable `name` in a `kind`, with its dimension names expanded.

    `rank` is the number of dimensions of a variable that declares none.
    """
    for variable in VARIABLES[kind]:
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>\\w+)", variable.name)
        if match := re.fullmatch(pattern, name):
            templates = variable.dimensions or [f"{name}_axis_{axis}" for axis in range(rank)]
            return variable._replace(
                name=name, dimensions=tuple(text.format(**match.groupdict()) for text in templates)
            )
    raise KeyError(f"a {kind} has no variable `{name}`: declare it in schema.py")


def build_dataset(kind: Kind, arrays: Mapping[str, Array], attributes: Mapping[str, Any]) -> xarray.Dataset:
    """Return a Dataset of `arrays` and `attributes`, with the dimensions and descriptions declared for `kind`."""
    variables: dict[str, xarray.Variable] = {}
    coordinates: dict[str, xarray.Variable] = {}
    for name, values in arrays.items():
        declaration = get_declaration(kind, name, np.ndim(values))
        collection = coordinates if declaration.is_coordinate else variables
        collection[name] = xarray.Variable(declaration.dimensions or (), values, declaration.attributes)
    return xarray.Dataset(variables, coordinates, dict(attributes))


def build_column_coordinates(front_end: FrontEnd) -> dict[str, Array]:
    """Return the coordinates along ``feature`` and ``target`` for `front_end`: names, and band edges in Hz."""
    coordinates = {}
    for dimension, columns in {"feature": front_end.feature_columns, "target": front_end.target_columns}.items():
        coordinates[dimension] = build_string_array([column.name for column in columns])
        coordinates[f"{dimension}_low_hz"] = np.array([column.low_hz for column in columns], float)
        coordinates[f"{dimension}_high_hz"] = np.array([column.high_hz for column in columns], float)
    return coordinates


def build_model_coordinates(recipe: Recipe, variable_names: Iterable[str]) -> dict[str, Array]:
    """Return the coordinates along those dimensions that the `variable_names` of a model with `recipe` have."""

    def get_dimensions(name: str) -> set[str]:
        return set(get_declaration("model", name).dimensions or ())

    dimensions = set().union(*map(get_dimensions, variable_names))
    coordinates = build_column_coordinates(recipe.front_end)
    if recipe.network:
        coordinates["control"] = build_string_array(list_parameter_names(recipe.network))
    return {name: values for name, values in coordinates.items() if get_dimensions(name) <= dimensions}


def build_string_array(strings: Sequence[str]) -> Array:
    """Return `strings` as an array that zarr can store. Bytes of a file name that are not UTF-8 become escapes."""
    return np.array([string.encode(errors="backslashreplace").decode() for string in strings], object)
