"""The options of `evaluate`."""

from typing import Annotated, Literal

from highband.workflows.options import STRENGTH_HELP, ComputeOptions, Location, Strength, describe_option

type Locations = Location | tuple[Location, ...]


def _split_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


class EvaluateOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `evaluate`."""

    corpus: Annotated[Location, describe_option("wideband speech", positional=True)]
    model: Annotated[
        Locations,
        describe_option(
            "one or more models: default, low-distortion or a path; without audio, default is scored", action="append"
        ),
    ] = ()
    audio: Annotated[
        Locations,
        describe_option(
            "one or more directories of other systems' outputs, named like the corpus's files",
            action="append",
            metavar="DIR",
        ),
    ] = ()
    condition: Annotated[
        Literal["phone", "g712", "gsm", "lowpass", "narrow"],
        describe_option("the telephone channel, where phone is G.712 with mu-law"),
    ] = "phone"
    metrics: Annotated[
        tuple[Literal["mos", "pesq", "visqol", "stoi", "estoi"], ...] | None,
        describe_option("any of mos,pesq,visqol,stoi,estoi; default: pesq, if it is installed", type=_split_names),
    ] = None
    strength: Annotated[Strength, describe_option(STRENGTH_HELP)] = 1.0
    report: Annotated[
        Location | None, describe_option("a directory for report.html, scores.json and scores.csv", metavar="DIR")
    ] = None
