"""The base of each command's options struct, from which its arguments, its function and its workflow step derive.

An option is one field: its type holds the constraints, and `describe_option` the help text. The command line imports
the structs to parse its arguments, so neither they nor this module may import NumPy.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Annotated, Any, NamedTuple, Self, get_args

import msgspec
from msgspec import Meta

lazy from highband.pipeline.errors import HighbandError
lazy from highband.storage import config, paths

type Location = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*\Z")]  # a path or a URL
type RecipeSource = str | dict[str, Any]  # a name, a YAML file, or such a file's content
type Strength = Annotated[float, Meta(ge=0, le=2)]
type WorkerCount = Annotated[int, Meta(ge=1)]

RECIPE_HELP = (
    "a YAML file, or one of default, low-distortion, bands, bands-tree, mfcc, tree, lsf, delta, dynamic-mfcc,"
    " dynamic-lsf, linear, codebook, demo"
)
STRENGTH_HELP = "the level of the added band, from 0 (none) to 2 (brightest)"
CLIENT_HELP = "a synchronous `distributed.Client` to use instead of `cluster`"


class OptionDescription(NamedTuple):
    """The arguments of `describe_option`."""

    help: str
    is_positional: bool
    flag: str | None
    accepts_objects: bool
    argparse_keywords: dict[str, Any]


def describe_option(
    help: str,
    *,
    positional: bool = False,
    flag: str | None = None,
    accepts_objects: bool = False,
    **argparse_keywords: Any,
) -> OptionDescription:
    """Return the description of a field of `Options`, for use as ``Annotated[type, describe_option(...)]``.

    Parameters
    ----------
    help
        The text for ``--help`` and for the function's docstring.
    positional
        Whether the function takes the option by position, as does the command line unless there is a `flag`.
    flag
        The command line's name for the option. The default is the field's key in a workflow, with hyphens.
    accepts_objects
        Whether the function also accepts Python objects, such as a Dataset, which the command validates itself.
    **argparse_keywords
        Passed to `argparse.ArgumentParser.add_argument`.
    """
    return OptionDescription(help, positional, flag, accepts_objects, argparse_keywords)


class OptionField(NamedTuple):
    """One field of `Options`. `name` is the function's parameter, and `key` the workflow step's."""

    name: str
    key: str
    annotation: Any
    default: Any  # `inspect.Parameter.empty` if the option is required
    description: OptionDescription

    def validate(self, value: Any) -> Any:
        """Return a function's argument `value` as the field's type. Raise `HighbandError` if it is invalid."""
        if self.description.accepts_objects and not isinstance(value, str | os.PathLike | None):
            return value
        try:
            return config.validate_settings(_to_builtins(value), self.annotation, self.name)
        except HighbandError as error:
            raise HighbandError(paths.redact_passwords(f"{error} ({self.name}={value!r})")) from None


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of one command."""

    @classmethod
    def list_fields(cls) -> list[OptionField]:
        """Return the fields, with `cluster` and `workers` last."""
        fields = []
        for field in msgspec.structs.fields(cls):
            annotation, description = get_args(field.type)
            default = inspect.Parameter.empty if field.required else field.default
            fields.append(OptionField(field.name, field.encode_name, annotation, default, description))
        return sorted(fields, key=lambda field: field.name in ComputeOptions.__struct_fields__)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the options for a function's `arguments` by name. Raise `HighbandError` if one is invalid."""
        fields = [field for field in cls.list_fields() if field.name in arguments]
        return cls(**{field.name: field.validate(arguments[field.name]) for field in fields})


class ClusterOptions(Options, frozen=True, kw_only=True):
    """The options of a command that connects to a cluster."""

    cluster: Annotated[
        Location | None,
        describe_option(
            "a cluster file or a scheduler's address; default: ./cluster.yaml if it exists, or else this machine",
            metavar="FILE_OR_ADDRESS",
        ),
    ] = None


class ComputeOptions(ClusterOptions, frozen=True, kw_only=True):
    """The options of a command that computes on a cluster."""

    workers: Annotated[
        WorkerCount | None, describe_option("the number of workers to use; default: one for each core", metavar="N")
    ] = None


def accept_options[R](options_class: type[Options]) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Return a decorator that makes a public function, with one parameter for each field of `options_class`.

    The decorated function receives the validated struct, and also `client` if it has that parameter. Its docstring
    gains a ``Parameters`` section before its ``Returns``.
    """

    def decorate_function(function: Callable[..., R]) -> Callable[..., R]:
        fields = options_class.list_fields()
        declared = inspect.signature(function)
        parameters = [_build_parameter(field) for field in fields]
        help_texts = {field.name: field.description.help for field in fields}
        if client := declared.parameters.get("client"):
            parameters.append(client.replace(kind=inspect.Parameter.KEYWORD_ONLY, default=None))
            help_texts["client"] = CLIENT_HELP
        signature = declared.replace(parameters=parameters)

        @wraps(function, assigned=("__module__", "__name__", "__qualname__"))
        def call_with_options(*arguments: Any, **keywords: Any) -> R:
            given = signature.bind(*arguments, **keywords).arguments
            options = options_class.from_arguments(given)
            return function(options, given.get("client")) if client else function(options)

        summary, heading, remainder = (inspect.getdoc(function) or "").partition("Returns\n-------")
        section = "".join(f"{name}\n    {text}\n" for name, text in help_texts.items())
        call_with_options.__doc__ = f"{summary.rstrip()}\n\nParameters\n----------\n{section}\n{heading}{remainder}"
        call_with_options.__signature__ = signature  # type: ignore[attr-defined]
        return call_with_options

    return decorate_function


def _build_parameter(field: OptionField) -> inspect.Parameter:
    is_positional = field.description.is_positional
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if is_positional else inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field.name, kind, default=field.default, annotation=field.annotation)


def _to_builtins(value: Any) -> Any:
    """Convert paths, NumPy scalars, structs and iterables in `value` to the types that a YAML file holds."""
    if hasattr(value, "protocol"):  # a UPath, which may be remote
        return str(value)
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if isinstance(value, Mapping):
        return {key: _to_builtins(item) for key, item in value.items()}
    return [_to_builtins(item) for item in value] if isinstance(value, Iterable) else value
