"""A workflow's ``variables``. ``$name`` stands for a value, which stays text until a field gives it a type."""

import os
from collections.abc import Mapping
from string import Template
from typing import Any

from highband.pipeline.errors import HighbandError
from highband.storage import config

MAX_SUBSTITUTED_CHARACTERS = 2_000_000  # over the whole workflow


def substitute_variables(workflow: dict[str, Any], overrides: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return `workflow` without its ``variables``, and with their values substituted. Errors name the file `source`."""
    content = dict(workflow)
    defaults = content.pop("variables", None) or {}
    if not isinstance(defaults, dict):
        raise HighbandError(f"{source}: `variables` must be a mapping of `name: value`, got {defaults!r}")
    values = dict(defaults)
    for name, value in overrides.items():
        if name not in defaults:
            hint = config.suggest_choice(name, defaults) if defaults else "list it under `variables`"
            raise HighbandError(f"{source}: has no variable `{name}`: {hint}")
        values[name] = _parse_override(value, defaults[name])
    return dict(_Substitution(values, source).apply(content))


def _parse_override(value: Any, default: Any) -> Any:
    """Parse text as a list or a mapping only if `default` is one: a directory may be named ``[2024]``."""
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    return config.parse_value(text) if isinstance(default, list | dict) else config.PlainScalar(text)


class _Substitution:
    def __init__(self, values: dict[str, Any], source: str) -> None:
        self._values = values
        self._source = source
        self._character_count = 0

    def apply(self, content: Any) -> Any:
        if isinstance(content, dict):
            return {key: self.apply(value) for key, value in content.items()}
        if isinstance(content, list):
            return [self.apply(value) for value in content]
        if not isinstance(content, str):
            return content
        match = Template.pattern.fullmatch(content)
        if match and (name := match["named"] or match["braced"]):
            return self._get_value(name)
        return type(content)(Template(content).safe_substitute(self))  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> str:
        """Return the variable `name` as part of a longer string. `Template` calls this for each occurrence."""
        value = self._get_value(name)
        if isinstance(value, list | dict):
            raise HighbandError(f"{self._source}: `${name}` within a string must be a scalar, got {value!r}")
        return str(value)

    def _get_value(self, name: str) -> Any:
        value = self._values.get(name)
        if value is None or value == "":
            raise HighbandError(
                f"{self._source}: `${name}` has no value: list it under `variables`, or give --set {name}=VALUE"
            )
        self._character_count += len(str(value))
        if self._character_count > MAX_SUBSTITUTED_CHARACTERS:
            raise HighbandError(
                f"{self._source}: its variables expand to more than {MAX_SUBSTITUTED_CHARACTERS:,} characters"
            )
        return value
