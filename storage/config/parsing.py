"""Parsing YAML into lists, dictionaries and text, within limits far above those of any real settings file."""

from typing import Any, NoReturn

lazy import yaml

from highband.pipeline.errors import HighbandError
from highband.storage import paths

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32  # lists and mappings within each other
MAX_VALUES = 50_000  # with every alias expanded
MAX_DISPLAY_CHARACTERS = 60  # of a value, in a message

NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")
STRING_TAGS = {"!", "tag:yaml.org,2002:str"}
ALLOWED_TAGS = {None, *STRING_TAGS, "tag:yaml.org,2002:int", "tag:yaml.org,2002:float", "tag:yaml.org,2002:bool"}


class PlainScalar(str):
    """A value written without quotes, whose type is not yet known."""

    __slots__ = ()


class _DocumentBuilder:
    """Builds lists, dictionaries and text from a YAML parser's events, within the limits."""

    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, yaml.SafeLoader)
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # each anchor's value, value count and height
        self._value_count = 0
        self._max_depth = 0

    def build_document(self) -> Any:
        """Return the text's one document, or None."""
        content = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if content is not None:
                    self._raise_error(event, "a second document begins: keep one in each file")
                content = self._build_value(event, 0)
        return content

    def _build_value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        if event.tag not in ALLOWED_TAGS:
            self._raise_error(event, f"the tag {event.tag} is not allowed")
        value_count_before = self._value_count
        max_depth_before = self._max_depth
        self._max_depth = depth
        self._check_limits(event, 1, depth)
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._build_mapping(depth + 1)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(depth + 1)
        elif event.style or event.tag in STRING_TAGS:
            value = event.value
        else:
            value = None if event.value in NULL_SPELLINGS else PlainScalar(event.value)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._value_count - value_count_before, self._max_depth - depth)
        self._max_depth = max(self._max_depth, max_depth_before)
        return value

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            self._raise_error(event, f"`*{event.anchor}` names no finished `&{event.anchor}` before it")
        value, value_count, height = self._anchors[event.anchor]
        self._check_limits(event, value_count, depth + height)
        return value

    def _build_sequence(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._build_value(event, depth))
        return items

    def _build_mapping(self, depth: int) -> dict[str, Any]:
        """Build a mapping. A repeated key is an error, where PyYAML would keep the last value."""
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._build_value(event, depth)
            if not isinstance(key, str):
                self._raise_error(event, "a key must be text: put it in quotes")
            if key in mapping:
                self._raise_error(event, f"`{key}` is given twice")
            mapping[str(key)] = self._build_value(next(self._events), depth)
        return self._merge_mappings(mapping.pop("<<", []), event) | mapping

    def _merge_mappings(self, sources: Any, event: Any) -> dict[str, Any]:
        """Merge the `sources` of a ``<<: *anchor`` key. The first mapping takes precedence."""
        merged: dict[str, Any] = {}
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                self._raise_error(event, "`<<` takes a mapping, or a list of them")
            merged = source | merged
        return merged

    def _check_limits(self, event: Any, value_count: int, depth: int) -> None:
        self._value_count += value_count
        self._max_depth = max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            self._raise_error(event, f"it is nested more than {MAX_DEPTH} deep")
        if self._value_count > MAX_VALUES:
            self._raise_error(event, f"it has more than {MAX_VALUES:,} values, counting those of each alias")

    def _raise_error(self, event: Any, problem: str) -> NoReturn:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _parse_yaml(text: str, source: str) -> Any:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        return _DocumentBuilder(text).build_document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise HighbandError(f"{source}, line {line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise HighbandError(f"{source}: holds characters that are not text: save it as UTF-8") from error


def read_yaml(url: str, default: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the mapping in the file `url`, with unquoted values as `PlainScalar`, or `default` if it is empty."""
    content = _parse_yaml(paths.read_text(url, MAX_BYTES), url)
    if content is None:
        content = default
    if not isinstance(content, dict):
        raise HighbandError(f"{url}: holds no settings: write lines of `key: value`")
    return content


def parse_value(text: str) -> Any:
    """Parse `text` from the command line: a list or mapping if it is in brackets or braces, else a `PlainScalar`."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        return _parse_yaml(text, f"`{abbreviate_value(text)}`")
    return PlainScalar(text)


def abbreviate_value(value: object) -> str:
    """Return the start of `value`, on one line, for a message."""
    return " ".join(str(value)[:MAX_DISPLAY_CHARACTERS].splitlines())
