"""The options of `info`."""

from typing import Annotated

from highband.workflows.options import Location, Options, describe_option


class InfoOptions(Options, frozen=True, kw_only=True):
    """The options of `info`."""

    path: Annotated[Location, describe_option("a model or a store", positional=True, metavar="MODEL_OR_STORE")]
    overfitting: Annotated[
        tuple[Location, ...],
        describe_option(
            "a training store and a test store, on which to measure each level's overfitting ratio",
            nargs=2,
            metavar=("TRAIN_STORE", "TEST_STORE"),
        ),
    ] = ()
    report: Annotated[
        Location | None, describe_option("a directory for report.html, which plots the model's trees", metavar="DIR")
    ] = None
