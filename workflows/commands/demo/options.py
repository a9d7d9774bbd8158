"""The options of `demo`."""

from typing import Annotated

from highband.workflows.options import ComputeOptions, Location, describe_option


class DemoOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `demo`."""

    output_directory: Annotated[Location, describe_option("the output directory", positional=True, metavar="DIR")] = (
        "highband-demo"
    )
