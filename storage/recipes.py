"""Finding recipes by name or path, and deriving one from another."""

from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec

from highband.pipeline.errors import HighbandError
from highband.pipeline.recipe import Recipe
from highband.storage import config, front_ends, paths

type RecipeLike = Recipe | paths.Location | Mapping[str, Any]

MAX_BASE_DEPTH = 32  # recipes that build on each other
MAX_KEY_DOTS = 3  # in a key, as in ``memory.heads.gain.children``


def list_built_in() -> dict[str, str]:
    """Return the path of each recipe that ships with highband, by name."""
    directory = files("highband.pipeline") / "recipes"
    return {entry.name.removesuffix(".yaml"): str(entry) for entry in sorted(directory.iterdir(), key=str)}


def load_recipe(recipe: RecipeLike, directory: str = ".") -> Recipe:
    """Load and validate a recipe.

    Parameters
    ----------
    recipe
        A built-in recipe's name, the path or URL of a YAML file, or such a file's content. Its ``base`` key names a
        recipe to start from.
    directory
        The directory to which relative paths refer.
    """
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, Mapping):
        return _build_recipe(dict(recipe), "recipe", directory, ())
    return _read_recipe(recipe, directory, ())


def _read_recipe(name: paths.Location, directory: str, dependents: tuple[str, ...]) -> Recipe:
    """Read the recipe `name`. `dependents` are the files whose ``base`` led to it."""
    source = list_built_in().get(str(name)) or paths.make_absolute(name, directory)
    if source in dependents or len(dependents) > MAX_BASE_DEPTH:
        raise HighbandError(f"{source}: `base` forms a cycle, or a chain of more than {MAX_BASE_DEPTH} recipes")
    if not name or not paths.exists(source):
        subject = f"{dependents[-1]}: base `{name}`" if dependents else name
        raise HighbandError(f"{subject}: no such recipe or file: {config.suggest_choice(name, list_built_in())}")
    return _build_recipe(config.read_yaml(source), source, paths.get_parent(source), dependents)


def _build_recipe(content: dict[str, Any], source: str, directory: str, dependents: tuple[str, ...]) -> Recipe:
    base = Recipe()
    if "base" in content:
        base = _read_recipe(str(content.pop("base") or ""), directory, (*dependents, source))
    return apply_changes(base, content, source)


def apply_changes(recipe: Recipe, changes: Mapping[str, Any], source: str = "recipe") -> Recipe:
    """Return `recipe` with `changes` applied. Keys may be dotted, and errors name `source`.

    A section of another `kind` starts from its defaults. A field that is set for a whole tree is set for every
    head, whatever `recipe` overrides for single heads.
    """
    content = msgspec.to_builtins(recipe)
    nested_changes = [_expand_dotted_key(str(key), value) for key, value in changes.items()]
    for change in nested_changes:
        _remove_head_overrides(content["memory"], change.get("memory"))
    for change in nested_changes:
        content = _merge_sections(content, change)
    result = front_ends.convert_recipe(content, source, partial(config.validate_settings, source=source))
    _check_changes_apply(recipe, result, source)
    return result


def _check_changes_apply(before: Recipe, after: Recipe, source: str) -> None:
    """Raise `HighbandError` if `after` changes a section of `before` that its kind of model ignores.

    `Recipe` cannot validate this: a stored one has such sections too, with the defaults of the version that wrote it.
    """
    for section, remedy in after.ignored_sections.items():
        if msgspec.to_builtins(after)[section] != msgspec.to_builtins(before)[section]:
            raise HighbandError(f"{source}: `{section}` {remedy}")


def _expand_dotted_key(key: str, value: Any) -> dict[str, Any]:
    """Return ``{"a": {"b": value}}`` for the `key` ``a.b``."""
    for name in reversed(key.split(".", MAX_KEY_DOTS)):
        value = {name: value}
    return dict(value)


def _remove_head_overrides(memory: dict[str, Any], changed_fields: Any) -> None:
    if isinstance(changed_fields, Mapping):
        for overrides in memory.get("heads", {}).values():
            for field in overrides.keys() & changed_fields.keys():
                del overrides[field]


def _merge_sections(old: Any, new: Any) -> Any:
    if not _is_same_kind(old, new):
        return new
    return {**old, **{key: _merge_sections(old.get(key), value) for key, value in new.items()}}


def _is_same_kind(old: Any, new: Any) -> bool:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return False
    return "kind" not in new or new["kind"] == old.get("kind")
