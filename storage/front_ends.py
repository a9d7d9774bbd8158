"""Front ends that other packages provide, through entry points.

A recipe, store or model holds only a front end's name. What that name imports is declared by a package that the
user has installed, so a file can never choose the code that is run.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_args
lazy from importlib import metadata

import msgspec

from highband.pipeline.errors import HighbandError
from highband.pipeline.frontends.base import FrontEnd
from highband.pipeline.recipe import AnyFrontEnd, Recipe
lazy from highband.storage import config

ENTRY_POINT_GROUP = "highband.front_ends"
BUILT_IN_KINDS = [str(front_end.__struct_config__.tag) for front_end in get_args(AnyFrontEnd)]


def convert_recipe(
    content: Mapping[str, Any], source: str, convert: Callable[[Any, type[Recipe]], Recipe] = msgspec.convert
) -> Recipe:
    """Return the recipe that `convert` makes of `content`, with a built-in or plug-in front end.

    Errors name `source`.
    """
    section = content.get("front_end")
    kind = section.get("kind") if isinstance(section, Mapping) else None
    if not isinstance(kind, str) or kind in BUILT_IN_KINDS:
        return convert(content, Recipe)
    converted = convert(content, _define_recipe_class(_load_plugin(kind, source)))
    return Recipe(**msgspec.structs.asdict(converted))


@cache
def get_plugin_version(front_end: type[FrontEnd]) -> str | None:
    """Return the version that the class `front_end` adds to cache keys, or None if it is built in.

    It is the class's ``algorithm_version`` if it declares one, and otherwise the version of its package.
    """
    if front_end.algorithm_version is not None:
        return str(front_end.algorithm_version)
    kind = str(front_end.__struct_config__.tag)
    entry_points = () if kind in BUILT_IN_KINDS else metadata.entry_points(group=ENTRY_POINT_GROUP, name=kind)
    return next((entry_point.dist.version for entry_point in entry_points if entry_point.dist), None)


@cache
def _define_recipe_class(front_end: type[FrontEnd]) -> Any:
    """Return a subclass of `Recipe` whose front end has the type `front_end`, for msgspec to validate against."""
    return msgspec.defstruct("Recipe", [("front_end", front_end)], bases=(Recipe,), kw_only=True)


def _load_plugin(kind: str, source: str) -> type[FrontEnd]:
    """Import the class that an installed package declares under the name `kind`. Errors name `source`."""
    subject = f"{source}: front end `{kind:.80}`"
    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    declared = {entry_point.value: entry_point for entry_point in entry_points if entry_point.name == kind}
    if not declared:
        hint = config.suggest_choice(kind, [*BUILT_IN_KINDS, *entry_points.names])
        raise HighbandError(f"{subject} is unknown: install the package that provides it, or {hint}")
    if len(declared) > 1:
        raise HighbandError(f"{subject} is declared as {' and as '.join(sorted(declared))}: uninstall one")
    (entry_point,) = declared.values()
    try:
        plugin_class = entry_point.load()
    except Exception as error:
        raise HighbandError(f"{subject} cannot be imported from {entry_point.value}: {error!r}") from error
    is_front_end = isinstance(plugin_class, type) and issubclass(plugin_class, FrontEnd)
    if not is_front_end or plugin_class.__struct_config__.tag != kind:
        raise HighbandError(f'{subject} is {entry_point.value}, which must be a subclass of FrontEnd with tag="{kind}"')
    return plugin_class
