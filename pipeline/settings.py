"""The base class and the bounded number types of validated settings."""

from typing import Annotated

import msgspec

MAX_SETTING_VALUE = 10**9  # for fields without a tighter bound; it also rejects NaN and infinity

type PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=MAX_SETTING_VALUE)]
type NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=MAX_SETTING_VALUE)]
type UnitInterval = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A validated, hashable section of a YAML file."""
