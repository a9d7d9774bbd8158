"""The options of `train`."""

from typing import Annotated

import msgspec

from highband.workflows.options import RECIPE_HELP, ComputeOptions, Location, RecipeSource, describe_option

type Seed = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]


class TrainOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `train`."""

    source: Annotated[
        Location,
        describe_option(
            "a corpus or a store; in Python, also an xarray selection of a store's utterances",
            positional=True,
            accepts_objects=True,
        ),
    ]
    model: Annotated[Location, describe_option("where to write the model", positional=True)]
    recipe: Annotated[
        RecipeSource | None, describe_option(f"{RECIPE_HELP}; a store's own is its default", accepts_objects=True)
    ] = None
    seed: Annotated[Seed, describe_option("with the speech and the recipe, it determines the model", metavar="N")] = 0
    start: Annotated[
        Location | None,
        describe_option(
            "a model, such as default, to adapt; with a recipe, a network to continue training", metavar="MODEL"
        ),
    ] = msgspec.field(default=None, name="from")
    held_out: Annotated[
        Location | None,
        describe_option(
            "other speech, on which each tree level's error is measured", accepts_objects=True, metavar="SOURCE"
        ),
    ] = None
    cache: Annotated[
        Location | None,
        describe_option("a directory in which trainings share their features and level 0 mixtures", metavar="DIR"),
    ] = None
