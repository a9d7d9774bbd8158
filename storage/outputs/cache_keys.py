"""Cache keys, which change when an output would, and identifiers, which never change."""

import dataclasses
import json
import os
from collections.abc import Mapping, Set
from typing import Any, Literal

import msgspec
import numpy as np

from highband.pipeline.frontends.base import FrontEnd
from highband.storage.checksums import compute_checksum
lazy from highband.storage import front_ends

type Algorithm = Literal["features", "training", "extension", "measurement"]

# Increment a version when the same inputs and settings give different numbers; the golden-output tests check this.
# Each stage has its own, so that a change to training does not invalidate an extended archive.
ALGORITHM_VERSIONS = frozendict(features=2, training=2, extension=2, measurement=1)
KEY_DIGITS = 16


def compute_cache_key(algorithm: Algorithm, *inputs: Any) -> str:
    """Return the cache key of what `algorithm` computes from `inputs`.

    Parameters
    ----------
    algorithm
        The stage that computes the output. Its entry in `ALGORITHM_VERSIONS` is part of the key.
    *inputs
        Everything else that determines the output: settings, checksums, and the cache keys of earlier stages.
        They are serialized as JSON, with structs under their stored keys and tuples and dataclasses by position,
        so renaming a class or a field changes no key. A plug-in front end adds its own version.

    Returns
    -------
    str
        16 hexadecimal digits.

    Raises
    ------
    TypeError
        If an input has no serialization.
    """
    return _hash_text(_ENCODER.encode([algorithm, ALGORITHM_VERSIONS[algorithm], inputs]))


def compute_identifier(*parts: str | int | None) -> str:
    """Return 16 hexadecimal digits that identify an input, such as ``(url, channel)``, in every version of highband.

    Identifiers are stored in provenance records and in file names, so their serialization is a stored format: an
    ASCII tuple literal.
    """
    return _hash_text(ascii(parts))


def _hash_text(text: str) -> str:
    return compute_checksum([text.encode("ascii")], "sha256")[:KEY_DIGITS]


def _convert_to_json_type(value: Any) -> Any:
    """Convert the outermost level of `value` to JSON types."""
    match value:
        case msgspec.Struct():
            items = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
            fields = {key: field for key, field in items if field is not msgspec.UNSET}
            version = front_ends.get_plugin_version(type(value)) if isinstance(value, FrontEnd) else None
            return [value.__struct_config__.tag, version, fields]
        case Mapping():
            return dict(value)
        case Set():
            return sorted(value)
        case np.generic() | np.ndarray():
            return value.tolist()
        case os.PathLike():
            return os.fspath(value)
        case _ if dataclasses.is_dataclass(value):
            return [getattr(value, field.name) for field in dataclasses.fields(value)]
    raise TypeError(f"a cache key's inputs must be serializable, got {type(value).__name__}")


# Unlike msgspec, `json` escapes the surrogates of a path that is not UTF-8.
_ENCODER = json.JSONEncoder(sort_keys=True, default=_convert_to_json_type)
