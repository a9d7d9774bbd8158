"""The options of `approve`."""

from typing import Annotated

from highband.workflows.options import Location, Options, describe_option


class ApproveOptions(Options, frozen=True, kw_only=True):
    """The options of `approve`."""

    file: Annotated[Location, describe_option("the cluster file", positional=True)] = "cluster.yaml"
