"""Converting each value to its field's type, and validating the result."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import inspect

from highband.pipeline.errors import HighbandError
from highband.storage.config.parsing import NULL_SPELLINGS, PlainScalar, abbreviate_value

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
INTEGER_PATTERN = re.compile(r"[-+]?\d[\d_]{,99}", re.ASCII)
NUMBER_PATTERN = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
LEADING_ZERO_PATTERN = re.compile(r"[-+]?0\d")


def infer_types(content: Any) -> Any:
    """Infer the type of each `PlainScalar` in `content`, where no field gives one. ``010`` and ``no`` stay text."""
    if isinstance(content, Mapping):
        return {key: infer_types(value) for key, value in content.items()}
    if isinstance(content, list):
        return [infer_types(item) for item in content]
    if not isinstance(content, PlainScalar):
        return content
    if content.lower() in ("true", "false"):
        return BOOLEANS[content.lower()]
    number = None if LEADING_ZERO_PATTERN.match(content) else _parse_number(content)
    return str(content) if number is None else number


def suggest_choice(word: object, valid: Iterable[str]) -> str:
    """Return a hint for an error message: the entry of `valid` that is closest to `word`, or else all of them."""
    choices = sorted(valid)
    matches = difflib.get_close_matches(abbreviate_value(word).lower(), choices, n=1, cutoff=0.4)
    return f"did you mean `{matches[0]}`?" if matches else f"choose from {', '.join(choices)}"


def validate_settings[T](content: Any, settings_type: type[T], source: str) -> T:
    """Return `content` as a validated `settings_type`. Raise `HighbandError`, naming `source`, if it is invalid."""
    try:
        coerced = _coerce_value(content, inspect.type_info(settings_type), "")
        return msgspec.convert(coerced, settings_type, strict=False)
    except msgspec.ValidationError as error:
        raise HighbandError(f"{source}: {str(error).replace('$.', '')}") from error


def _coerce_value(content: Any, expected: inspect.Type, path: str) -> Any:
    """Convert each `PlainScalar` in `content` to the `expected` type. `path` is its dotted key, for errors.

    A misspelt key or choice is found here, since msgspec would not suggest the right one.
    """
    allowed_types = _flatten_union(expected)
    if any(isinstance(allowed, inspect.AnyType) for allowed in allowed_types):
        return infer_types(content)
    if isinstance(content, Mapping):
        return _coerce_mapping(content, allowed_types, path)
    if isinstance(content, list):
        item_types = [allowed.item_type for allowed in allowed_types if isinstance(allowed, inspect.CollectionType)]
        item_type = item_types[0] if item_types else inspect.AnyType()
        return [_coerce_value(item, item_type, f"{path}[{index}]") for index, item in enumerate(content)]
    if isinstance(content, str):
        return _coerce_text(content, allowed_types, path)
    return content


def _flatten_union(expected: inspect.Type) -> list[inspect.Type]:
    if isinstance(expected, inspect.Metadata):
        return _flatten_union(expected.type)
    if isinstance(expected, inspect.UnionType):
        return [allowed for member in expected.types for allowed in _flatten_union(member)]
    return [expected]


def _coerce_text(text: str, allowed_types: list[inspect.Type], path: str) -> Any:
    type_classes = {type(allowed) for allowed in allowed_types}
    choices = {
        str(value): value
        for allowed in allowed_types
        if isinstance(allowed, inspect.LiteralType)
        for value in allowed.values
    }
    if text in choices:
        return choices[text]
    if inspect.StrType in type_classes and not isinstance(text, PlainScalar):
        return text
    if inspect.BoolType in type_classes and text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if type_classes & {inspect.IntType, inspect.FloatType} and (number := _parse_number(text)) is not None:
        return number
    if inspect.StrType in type_classes:
        return str(text)
    if inspect.NoneType in type_classes and text in NULL_SPELLINGS:
        return None
    if choices:
        _check_choice(text, choices, "value", path)
    subject = f"`{abbreviate_value(text)}`{_format_location(path)}"
    if type_classes & {inspect.IntType, inspect.FloatType}:
        raise msgspec.ValidationError(f"{subject} is not a number: write it like 12 or 0.5")
    if any(isinstance(allowed, inspect.CollectionType) for allowed in allowed_types):
        raise msgspec.ValidationError(f"{subject} is not a list: write it like [2, 4]")
    return str(text)


def _parse_number(text: str) -> int | float | None:
    """Return the finite decimal number in `text`, or None. Underscores may group digits."""
    if INTEGER_PATTERN.fullmatch(text):
        return int(text.replace("_", ""))
    if NUMBER_PATTERN.fullmatch(text) and abs(number := float(text.replace("_", ""))) != float("inf"):
        return number
    return None


def _coerce_mapping(content: Mapping[Any, Any], allowed_types: list[inspect.Type], path: str) -> Any:
    structs = [allowed for allowed in allowed_types if isinstance(allowed, inspect.StructType)]
    if not structs:
        mapping_types = inspect.DictType | inspect.FrozenDictType
        value_types = [allowed.value_type for allowed in allowed_types if isinstance(allowed, mapping_types)]
        value_type = value_types[0] if value_types else inspect.AnyType()
        return {key: _coerce_value(value, value_type, _join_key(path, key)) for key, value in content.items()}
    struct = _select_tagged_struct(content, structs, path)
    fields = {field.encode_name: field.type for field in struct.fields}
    if struct.tag_field is not None:
        fields[struct.tag_field] = inspect.StrType()
    for key in content:
        _check_choice(key, fields, "key", path)
    return {key: _coerce_value(value, fields[key], _join_key(path, key)) for key, value in content.items()}


def _select_tagged_struct(
    content: Mapping[Any, Any], structs: list[inspect.StructType], path: str
) -> inspect.StructType:
    """Return the one of `structs` whose tag `content` has."""
    tag = structs[0].tag_field
    if tag is None:
        return structs[0]
    by_tag = {str(struct.tag): struct for struct in structs}
    if tag not in content:
        raise msgspec.ValidationError(f"`{tag}` is missing - at `{path}`: {suggest_choice('', by_tag)}")
    _check_choice(content[tag], by_tag, tag, path)
    return by_tag[content[tag]]


def _check_choice(word: object, valid: Iterable[str], role: str, path: str) -> None:
    choices = list(valid)
    if word not in choices:
        raise msgspec.ValidationError(
            f"unknown {role} `{abbreviate_value(word)}`{_format_location(path)}: {suggest_choice(word, choices)}"
        )


def _join_key(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _format_location(path: str) -> str:
    return f" in `{path}`" if path else ""
