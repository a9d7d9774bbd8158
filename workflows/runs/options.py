"""The options of `run`."""

from typing import Annotated, Any

from highband.workflows.options import ComputeOptions, Location, describe_option

WorkflowOption = Annotated[
    Location, describe_option("a YAML file, or the example thesis, sweep or adapt", positional=True)
]
OverridesOption = Annotated[
    dict[str, Any] | None,
    describe_option(
        "values for the workflow's variables", flag="--set", accepts_objects=True, action="append", metavar="NAME=VALUE"
    ),
]


class RunOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `run`."""

    workflow: WorkflowOption
    overrides: OverridesOption = None
