"""The argument parser. Each command's arguments derive from its options struct, which validates their values."""

import argparse
from argparse import ArgumentParser
lazy import inspect
lazy from pkgutil import resolve_name
lazy from typing import Any

lazy import msgspec.inspect

import highband
lazy from highband.workflows.options import OptionField, Options

# Each command's options struct within `highband.workflows`, and its summary.
COMMANDS = {
    "demo": ("commands.demo.options:DemoOptions", "prepare, train, extend and evaluate on bundled speech"),
    "extend": ("commands.extend.options:ExtendOptions", "extend a file, a directory, a corpus or a pipe"),
    "prepare": ("commands.prepare.options:PrepareOptions", "turn wideband speech into a feature store"),
    "train": ("commands.train.options:TrainOptions", "train a model, or adapt one"),
    "evaluate": ("commands.evaluate.options:EvaluateOptions", "score models against plain upsampling"),
    "certainty": ("commands.certainty.options:CertaintyOptions", "measure the information shared by the two bands"),
    "info": ("commands.info.options:InfoOptions", "describe a model or a store"),
    "run": ("runs.options:RunOptions", "run a workflow in the foreground"),
    "submit": ("submission.options:SubmitOptions", "submit a workflow to an external scheduler"),
    "status": ("submission.options:StatusOptions", "show a scheduler's jobs"),
    "cancel": ("submission.options:CancelOptions", "stop a job"),
    "approve": ("cluster.options:ApproveOptions", "let commands in this directory use its cluster.yaml"),
}


class _CommandParser(ArgumentParser):
    """The parser of one command, which imports the command's options only if the command is chosen."""

    def __init__(self, command: str, **keywords: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, **keywords)  # the defaults belong to the struct
        self._command = command

    def parse_known_args(self, *arguments: Any, **keywords: Any) -> Any:
        for field in load_options_class(self._command).list_fields():
            _add_argument(self, field)
        self.add_argument("--json", action="store_true", help="print the result as JSON")
        return super().parse_known_args(*arguments, **keywords)


def build_parser() -> ArgumentParser:
    """Return a parser for one command line."""
    root = ArgumentParser(prog="highband", description="Restore the 4-8 kHz band that telephony removes from speech.")
    root.add_argument("--version", action="version", version=f"highband {highband.__version__}")
    subparsers = root.add_subparsers(dest="command", metavar="COMMAND", required=True, parser_class=_CommandParser)
    for command, (_, summary) in COMMANDS.items():
        subparsers.add_parser(command, command=command, help=summary, description=summary)
    return root


def load_options_class(command: str) -> type[Options]:
    """Import and return the options struct of `command`."""
    name, _ = COMMANDS[command]
    options_class: type[Options] = resolve_name(f"highband.workflows.{name}")
    return options_class


def _add_argument(command_parser: ArgumentParser, field: OptionField) -> None:
    description = field.description
    is_required = field.default is inspect.Parameter.empty
    shows_default = not is_required and field.default not in (None, False, (), "default")
    keywords: dict[str, Any] = {"help": description.help + (f"; default: {field.default}" if shows_default else "")}
    if field.annotation is bool:
        keywords["action"] = "store_true"
    elif choices := _list_choices(field.annotation):
        keywords["choices"] = choices
    keywords |= description.argparse_keywords
    if description.is_positional and not description.flag:
        command_parser.add_argument(field.name, nargs=None if is_required else "?", **keywords)
    else:
        flag = description.flag or f"--{field.key.replace('_', '-')}"
        command_parser.add_argument(flag, dest=field.name, required=is_required, **keywords)


def _list_choices(annotation: Any) -> list[str]:
    """Return the values of a `Literal`, which may be optional, or an empty list for any other `annotation`."""
    match msgspec.inspect.type_info(annotation):
        case msgspec.inspect.LiteralType(values) | msgspec.inspect.UnionType(
            (msgspec.inspect.LiteralType(values), msgspec.inspect.NoneType())
        ):
            return [str(value) for value in values]
    return []
