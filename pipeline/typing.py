"""The array type of all layers."""

from typing import Any

lazy from numpy.typing import NDArray

type Array = NDArray[Any]
