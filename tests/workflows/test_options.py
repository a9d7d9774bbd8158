"""One options struct defines a command's arguments, its function and its workflow step."""

import inspect
import os
import pickle
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated, get_args

import msgspec
import numpy as np
import pytest

from highband import HighbandError, workflows
from highband.pipeline.simulation.channels import Condition
from highband.workflows.cli import arguments
from highband.workflows.commands.evaluate.options import EvaluateOptions
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.options import RECIPE_HELP, accept_options, describe_option
from highband.workflows.runs import schema

STEP_CLASSES = {step_class.__struct_config__.tag: step_class for step_class in get_args(schema.WorkflowStep)}


class NoisyExtendOptions(ExtendOptions, frozen=True, kw_only=True):
    noise_db: Annotated[Annotated[float, msgspec.Meta(le=0)] | None, describe_option("the noise level")] = None


@accept_options(NoisyExtendOptions)
def echo_options(options):
    """Return the options."""
    return options


def parse_arguments(line):
    return vars(arguments.build_parser().parse_args(line.split()))


@pytest.mark.parametrize("command", arguments.COMMANDS)
def test_cli_function_and_step_share_options(command, capsys):
    function = getattr(workflows, command)
    names = [name for name in inspect.signature(function).parameters if name != "client"]
    fields = {field.name: field for field in arguments.load_options_class(command).list_fields()}
    assert names == list(fields)

    with pytest.raises(SystemExit):
        parse_arguments(f"{command} --help")
    help_text = "".join(capsys.readouterr().out.split())
    assert all("".join(field.description.help.split()) in help_text for field in fields.values())
    if command in STEP_CLASSES:
        assert set(STEP_CLASSES[command].__struct_fields__) - {"name", "sweep"} == set(names)
        assert "workers" in names


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("extend", ["input", "output"]),
        ("prepare", ["corpus", "store"]),
        ("train", ["source", "model"]),
        ("evaluate", ["corpus"]),
        ("certainty", ["source", "test"]),
        ("status", ["job"]),
    ],
)
def test_positional_parameters(command, expected):
    parameters = inspect.signature(getattr(workflows, command)).parameters
    assert [name for name, value in parameters.items() if value.kind is value.POSITIONAL_OR_KEYWORD] == expected
    assert parameters["client"].default is None


def test_interface_specific_names():
    assert parse_arguments("train a b --from default --held-out c") == {
        "command": "train",
        "source": "a",
        "model": "b",
        "start": "default",
        "held_out": "c",
    }
    assert msgspec.convert({"do": "train", "source": "a", "from": "default"}, schema.TrainStep).start == "default"
    assert parse_arguments("certainty a --test b")["test"] == "b"
    assert parse_arguments("evaluate a --model b --model c --metrics pesq,stoi") == {
        "command": "evaluate",
        "corpus": "a",
        "model": ["b", "c"],
        "metrics": ["pesq", "stoi"],
    }


def test_new_field_reaches_signature_and_docstring():
    assert inspect.signature(echo_options).parameters["noise_db"].default is None
    assert "noise_db\n    the noise level" in echo_options.__doc__
    assert echo_options("a", "b", noise_db=-3).noise_db == -3


def test_arguments_are_converted():
    name = os.fsdecode(b"caf\xe9.wav")
    options = echo_options(Path(name), "010", strength=np.float32(0.5), rate=np.int64(48000), bits="24")
    assert (options.input, options.output, options.strength, options.rate, options.bits) == (
        name,
        "010",
        0.5,
        48000,
        24,
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"strength": 3}, r"strength: .*<= 2.*strength=3"),
        ({"strength": float("nan")}, "strength=nan"),
        ({"workers": 0}, r"workers: .*>= 1.*workers=0"),
        ({"format": "flak"}, "did you mean `flac`"),
        ({"model": object()}, "model: Expected `str`"),
    ],
)
def test_invalid_argument_is_named(keywords, message):
    with pytest.raises(HighbandError, match=message):
        echo_options("a", "b", **keywords)


def test_unknown_keyword_is_type_error():
    with pytest.raises(TypeError, match="strenght"):
        workflows.extend("a", "b", strenght=1)


def test_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(workflows.extend)) is workflows.extend


def test_options_do_not_import_numpy():
    script = """import sys
from highband.workflows.cli import arguments
[arguments.load_options_class(command).list_fields() for command in arguments.COMMANDS]
sys.exit("numpy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_help_lists_every_recipe_and_condition():
    recipe_files = {f"{name}.yaml" for name in RECIPE_HELP.partition("one of ")[2].split(", ")}
    assert recipe_files == set(os.listdir(files("highband.pipeline") / "recipes"))
    (condition,) = (field for field in EvaluateOptions.list_fields() if field.name == "condition")
    assert set(get_args(condition.annotation)) == set(get_args(Condition))
