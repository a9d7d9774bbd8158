"""The options of the `thesis` workflow step."""

from typing import Annotated

from highband.workflows.commands.certainty.options import SizeSource
from highband.workflows.options import ComputeOptions, Location, describe_option


class ThesisOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of the `thesis` workflow step."""

    source: Annotated[Location, describe_option("the training corpus")]
    test: Annotated[Location, describe_option("the test corpus")]
    size: Annotated[SizeSource, describe_option("quick, full, or a mapping of the grid's fields")] = "quick"
    report: Annotated[Location, describe_option("a directory for the report and the models")]
    cache: Annotated[Location, describe_option("a directory that caches features, root mixtures and scores")]
