"""The options of `prepare`."""

from typing import Annotated, Literal

from highband.workflows.options import RECIPE_HELP, ComputeOptions, Location, RecipeSource, describe_option


class PrepareOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `prepare`."""

    corpus: Annotated[
        Location,
        describe_option("a directory, a list, a manifest or a shard of speech at 16 kHz or more", positional=True),
    ]
    store: Annotated[Location, describe_option("the feature store to write", positional=True)]
    recipe: Annotated[
        RecipeSource,
        describe_option(f"{RECIPE_HELP}; only its front end and telephone channel matter", accepts_objects=True),
    ] = "default"
    split: Annotated[
        Literal["train", "test"], describe_option("the part of a TIMIT directory to read, and the utterances' label")
    ] = "train"
