"""The options of `certainty`."""

from typing import Annotated, Any, Literal

from highband.workflows.options import ComputeOptions, Location, describe_option

type SizeSource = Literal["quick", "full"] | dict[str, Any]


class CertaintyOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `certainty`."""

    source: Annotated[
        Location,
        describe_option(
            "a corpus; or, for one front end's spaces, a store of recipe mfcc or lsf or an xarray selection of one",
            positional=True,
            accepts_objects=True,
        ),
    ]
    test: Annotated[
        Location,
        describe_option("held-out speech", positional=True, flag="--test", accepts_objects=True, metavar="SOURCE"),
    ]
    size: Annotated[
        SizeSource, describe_option("quick or full; in Python or a workflow, also a mapping of the grid's fields")
    ] = "quick"
    report: Annotated[
        Location | None, describe_option("a directory for report.html and certainty.json", metavar="DIR")
    ] = None
    cache: Annotated[
        Location | None,
        describe_option(
            "a directory that caches features and estimates; by default they are deleted when the command succeeds",
            metavar="DIR",
        ),
    ] = None
